/* There is no C library. The compiler's own runtime has these. */
#include <stddef.h>

void *memcpy(void *target, const void *source, size_t bytes);
void *memset(void *target, int value, size_t bytes);
