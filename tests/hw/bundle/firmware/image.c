/* Writes the image to linked.bin. */
#include <stdio.h>

#include "program.h"

int main(void)
{
    return !fwrite(model_program.image, model_program.image_bytes, 1, fopen("linked.bin", "wb"));
}
