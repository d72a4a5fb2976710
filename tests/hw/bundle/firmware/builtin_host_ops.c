/* Runs the driver's built-in host operations on input.bin and on memory.bin, which has the core's
 * results. Writes memory.bin and result.bin, and prints the classes. */
#include <assert.h>
#include <stdio.h>

#include "program.h"

static uint8_t memory[MODEL_MEMORY_BYTES];
static float input[MODEL_INPUT_LENGTH], result[MODEL_RESULT0_LENGTH];

static uint32_t read_idle_register(void *context, uint32_t offset)
{
    (void)context, (void)offset;
    return 0;
}

int main(void)
{
    const systolix_device device = {
        read_idle_register, NULL, NULL, memory, 0, sizeof memory, NULL, NULL};
    uint32_t classes[MODEL_RESULT0_LENGTH];

    assert(fread(memory, sizeof memory, 1, fopen("memory.bin", "rb")));
    assert(fread(input, sizeof input, 1, fopen("input.bin", "rb")));
    assert(systolix_write_input(&device, &model_model, input) == SYSTOLIX_OK);
    for (size_t i = 0; i < model_model.step_count; i++)
        if (model_model.steps[i].host &&
            systolix_usual_host(NULL, &device, model_model.steps[i].host) != SYSTOLIX_OK)
            printf("step %zu is not built in\n", i);
    if (systolix_read_result(&device, &model_model, 0, result) != SYSTOLIX_OK)
        puts("no result");
    if (systolix_top_class(&device, &model_model, classes) == SYSTOLIX_OK)
        for (uint32_t i = 0; i < model_model.inputs->batch; i++)
            printf("class %u\n", (unsigned)classes[i]);
    fwrite(memory, sizeof memory, 1, fopen("memory.bin", "wb"));
    fwrite(result, sizeof result, 1, fopen("result.bin", "wb"));
    return 0;
}
