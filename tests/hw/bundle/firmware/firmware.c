/* Checks the driver's error results, then runs every batch of input.bin into output.bin. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "board.h"
#include "program.h"

#define POLLS 10000000u

static int32_t input[MODEL_INPUT0_LENGTH];

static void check_invalid_setups(const systolix_device *device)
{
    systolix_program wrong_core = model_program;
    systolix_device small = *device, misaligned = *device, high = *device;

    wrong_core.fingerprint++;
    small.memory_bytes--;
    misaligned.memory_address++;
    high.memory_address = 0u - MODEL_MEMORY_ALIGNMENT;
    assert(systolix_load(device, &wrong_core) == SYSTOLIX_ERROR_WRONG_CORE);
    assert(systolix_load(&small, &model_program) == SYSTOLIX_ERROR_MEMORY);
    assert(systolix_load(&misaligned, &model_program) == SYSTOLIX_ERROR_MEMORY);
    assert(systolix_load(&high, &model_program) == SYSTOLIX_ERROR_MEMORY);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_ERROR_IDLE);

    input[1] = 1 << (model_program.inputs[0].bits - model_program.inputs[0].is_signed);
    assert(systolix_write_tensor(device, model_program.inputs, input) == SYSTOLIX_ERROR_RANGE);
}

static void check_abort(const systolix_device *device)
{
    assert(systolix_start(device) == SYSTOLIX_OK);
    assert(systolix_wait(device, 20) == SYSTOLIX_ERROR_TIMEOUT);
    assert(systolix_start(device) == SYSTOLIX_ERROR_BUSY);
    assert(systolix_load(device, &model_program) == SYSTOLIX_ERROR_BUSY);
    assert(systolix_read_tensor(device, model_program.inputs, input) == SYSTOLIX_ERROR_BUSY);
    systolix_abort(device);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_ERROR_FAULT);
    assert(systolix_read_status(device).fault == SYSTOLIX_FAULT_ABORTED);
}

static void check_mmio_access(void)
{
    uint32_t registers[8] = {0};

    systolix_mmio_write(registers, SYSTOLIX_BASE, 7);
    assert(registers[SYSTOLIX_BASE / 4] == 7 && systolix_mmio_read(registers, SYSTOLIX_BASE) == 7);
}

static void run_batch(const systolix_device *device, FILE *results)
{
    board_take_counters();
    assert(systolix_write_tensor(device, model_program.inputs, input) == SYSTOLIX_OK);
    assert(systolix_start(device) == SYSTOLIX_OK);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_OK);
    assert(!systolix_read_status(device).done && !board_get_irq());

    const systolix_counters counters = systolix_read_counters(device);
    const systolix_counters expected = board_take_counters();
    assert(counters.read_beats == expected.read_beats);
    assert(counters.write_beats == expected.write_beats);
    assert(0 < counters.active_cycles && counters.active_cycles < counters.cycles);

    for (size_t i = 0; i < model_program.output_count; i++) {
        const size_t length = systolix_tensor_length(&model_program.outputs[i]);
        int32_t *values = malloc(length * sizeof *values);
        assert(systolix_read_tensor(device, &model_program.outputs[i], values) == SYSTOLIX_OK);
        fwrite(values, sizeof *values, length, results);
        free(values);
    }
}

int main(void)
{
    const systolix_device device = board_open(0x80000ff0u, MODEL_MEMORY_BYTES);
    FILE *samples = fopen("input.bin", "rb"), *results = fopen("output.bin", "wb");

    check_mmio_access();
    check_invalid_setups(&device);
    assert(systolix_load(&device, &model_program) == SYSTOLIX_OK);
    check_abort(&device);
    while (fread(input, sizeof input, 1, samples))
        run_batch(&device, results);
    fputs(model_program.outputs[0].name, stdout);
    return fclose(results);
}
