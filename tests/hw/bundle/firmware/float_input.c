/* `firmware BITS SIGNED FRAC` writes the floats of input.bin to a tensor, and prints its quantized
 * values. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "systolix_driver.h"

#define LENGTH 2000

int main(int argc, char **argv)
{
    static uint8_t memory[2 * LENGTH];
    static float values[LENGTH];
    static int32_t quantized_values[LENGTH];
    uint32_t registers[16] = {0};
    const systolix_device device = {
        systolix_mmio_read, systolix_mmio_write, registers, memory, 0, sizeof memory, NULL, NULL};
    const uint8_t bits = (uint8_t)atoi(argv[1]), word_bytes = bits > 8 ? 2 : 1;
    const systolix_tensor tensor = {
        "x", 0, 2, 5, LENGTH / 10, 5, word_bytes, bits, atoi(argv[2]), atoi(argv[3]), 0};

    assert(argc == 4 && fread(values, sizeof values, 1, fopen("input.bin", "rb")));
    assert(systolix_write_reals(&device, &tensor, values) == SYSTOLIX_OK);
    assert(systolix_end_write(&device, &tensor) == SYSTOLIX_OK);
    assert(systolix_read_tensor(&device, &tensor, quantized_values) == SYSTOLIX_OK);
    for (size_t i = 0; i < LENGTH; i++)
        printf("%ld\n", (long)quantized_values[i]);

    values[LENGTH - 1] = NAN;
    assert(systolix_write_reals(&device, &tensor, values) == SYSTOLIX_ERROR_RANGE);
    memory[LENGTH * word_bytes - 1] = 0x7f;
    assert(systolix_end_write(&device, &tensor) == (bits % 8 ? SYSTOLIX_ERROR_RANGE : SYSTOLIX_OK));
    return 0;
}
