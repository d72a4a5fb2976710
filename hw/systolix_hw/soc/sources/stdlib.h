/* There is no C library. LiteX's DRAM code includes this for NULL. */
#include <stddef.h>
