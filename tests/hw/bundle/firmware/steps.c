/* Takes every batch of input.bin through a model whose host nodes are all Softsign.
 * Inputs and outputs are moved in place. output.bin gets the bytes of each output. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "board.h"
#include "program.h"

#define POLLS 10000000u

static systolix_result compute_softsign(void *context, const systolix_device *device,
                                const systolix_host_work *work)
{
    const size_t length = systolix_tensor_length(work->inputs);
    float *values = malloc(length * sizeof *values);
    systolix_result result = systolix_read_reals(device, work->inputs, values);

    fprintf(context, "step %zu reads %s\n", work->step, work->inputs->name);
    for (size_t i = 0; i < length; i++)
        values[i] /= 1 + (values[i] < 0 ? -values[i] : values[i]);
    if (result == SYSTOLIX_OK && work->output_count)
        result = systolix_write_reals(device, work->outputs, values);
    free(values);
    return result;
}

static bool read_batch(const systolix_device *device, FILE *samples)
{
    const systolix_tensor *input = model_model.inputs;
    uint8_t *bytes;

    assert(systolix_begin_write(device, input, &bytes) == SYSTOLIX_OK);
    return fread(bytes, systolix_tensor_bytes(input), 1, samples) &&
           systolix_end_write(device, input) == SYSTOLIX_OK;
}

int main(void)
{
    const systolix_device device = board_open(0x80000ff0u, MODEL_MEMORY_BYTES);
    systolix_device small = device;
    FILE *samples = fopen("input.bin", "rb"), *results = fopen("output.bin", "wb");

    small.memory_bytes--;
    assert(systolix_load_model(&small, &model_model) == SYSTOLIX_ERROR_MEMORY);
    assert(systolix_load_model(&device, &model_model) == SYSTOLIX_OK);
    assert(systolix_run(&device, &model_model, NULL, NULL, POLLS) == SYSTOLIX_ERROR_HOST);
    while (read_batch(&device, samples)) {
        assert(systolix_run(&device, &model_model, compute_softsign, stdout, POLLS) == SYSTOLIX_OK);
        for (size_t i = 0; i < model_model.output_count; i++) {
            const uint8_t *bytes;
            assert(systolix_begin_read(&device, &model_model.outputs[i], &bytes) == SYSTOLIX_OK);
            fwrite(bytes, systolix_tensor_bytes(&model_model.outputs[i]), 1, results);
        }
    }
    return fclose(results);
}
