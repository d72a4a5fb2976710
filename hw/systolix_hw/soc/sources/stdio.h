/* There is no C library. LiteX's DRAM code prints its progress, which would not fit in the ROM. */
#define printf(...) ((void)0)
