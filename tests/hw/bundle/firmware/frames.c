/* Runs the first two batches of input.bin twice, as from a camera: through frames in the device's
 * memory, and then from an external frame and from the program's own buffer. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "board.h"
#include "program.h"

#define POLLS 10000000u
#define MEMORY 0x80000ff0u
#define FRAME_BYTES 4104u
#define EXTERNAL_FRAME 0x7ff0ff00u
#define FRAME(index) (MEMORY + MODEL_MEMORY_BYTES + (index) * FRAME_BYTES)

static const systolix_program *const program = &model_program;
static int32_t batches[2][MODEL_INPUT0_LENGTH];
static FILE *results;

static systolix_result write_frame(const systolix_device *device, uint32_t frame,
                                   const int32_t *values)
{
    const systolix_tensor input = systolix_in_frame(device, program->inputs, 0, frame);
    return systolix_write_tensor(device, &input, values);
}

static systolix_result save_frame(const systolix_device *device, uint32_t frame)
{
    systolix_result result = SYSTOLIX_OK;

    for (size_t i = 0; i < program->output_count && result == SYSTOLIX_OK; i++) {
        const systolix_tensor output = systolix_in_frame(device, program->outputs, i, frame);
        const size_t length = systolix_tensor_length(&output);
        int32_t *values = malloc(length * sizeof *values);
        if ((result = systolix_read_tensor(device, &output, values)) == SYSTOLIX_OK)
            fwrite(values, sizeof *values, length, results);
        free(values);
    }
    return result;
}

static void check_invalid_frames(const systolix_device *device)
{
    const uint32_t beat = MODEL_MEMORY_ALIGNMENT;
    const uint32_t pairs[][2] = {
        {FRAME(0) + 1, 0},    {0, FRAME(0) + 1}, {FRAME(0), FRAME(0) + beat},
        {FRAME(0) - beat, 0}, {0, MEMORY - beat}, {0u - beat, 0},
    };

    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        assert(systolix_start_frames(device, program, pairs[i][0], pairs[i][1]) ==
               SYSTOLIX_ERROR_MEMORY);
    assert(write_frame(device, EXTERNAL_FRAME, batches[0]) == SYSTOLIX_ERROR_MEMORY);
}

static void check_double_buffering(const systolix_device *device)
{
    assert(write_frame(device, FRAME(0), batches[0]) == SYSTOLIX_OK);
    assert(systolix_start_frames(device, program, FRAME(0), FRAME(2)) == SYSTOLIX_OK);
    assert(write_frame(device, FRAME(1), batches[1]) == SYSTOLIX_OK);
    assert(write_frame(device, FRAME(0), batches[1]) == SYSTOLIX_ERROR_BUSY);
    assert(save_frame(device, FRAME(2)) == SYSTOLIX_ERROR_BUSY);
    assert(systolix_start_frames(device, program, FRAME(1), FRAME(3)) == SYSTOLIX_ERROR_BUSY);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_OK);

    assert(systolix_start_frames(device, program, FRAME(1), FRAME(3)) == SYSTOLIX_OK);
    assert(save_frame(device, FRAME(2)) == SYSTOLIX_OK && systolix_read_status(device).busy);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_OK);
    assert(save_frame(device, FRAME(3)) == SYSTOLIX_OK);
}

static void check_external_frame_then_default_buffer(const systolix_device *device)
{
    systolix_device camera = *device;

    camera.memory_address = EXTERNAL_FRAME;
    camera.memory_bytes = systolix_frame_bytes(program, program->inputs);
    camera.memory = board_add_window(EXTERNAL_FRAME, camera.memory_bytes);
    camera.flush = NULL;
    assert(write_frame(&camera, EXTERNAL_FRAME, batches[0]) == SYSTOLIX_OK);
    assert(systolix_start_frames(device, program, EXTERNAL_FRAME, 0) == SYSTOLIX_OK);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_OK && save_frame(device, 0) == SYSTOLIX_OK);

    assert(write_frame(device, 0, batches[1]) == SYSTOLIX_OK);
    assert(systolix_start(device) == SYSTOLIX_OK);
    assert(systolix_wait(device, POLLS) == SYSTOLIX_OK && save_frame(device, 0) == SYSTOLIX_OK);
}

int main(void)
{
    const systolix_device device = board_open(MEMORY, MODEL_MEMORY_BYTES + 4 * FRAME_BYTES);

    results = fopen("output.bin", "wb");
    assert(fread(batches, sizeof batches, 1, fopen("input.bin", "rb")));
    assert(systolix_frame_bytes(program, program->outputs) <= FRAME_BYTES);
    assert(systolix_load(&device, program) == SYSTOLIX_OK);
    check_invalid_frames(&device);
    check_double_buffering(&device);
    check_external_frame_then_default_buffer(&device);
    return fclose(results);
}
