/* A simulated board: the Verilated core, and a memory that it shares with the firmware. */
#include "systolix_driver.h"

#ifdef __cplusplus
extern "C" {
#endif

systolix_device board_open(uint32_t memory_address, size_t memory_bytes);

/* Adds an uncached memory region, at an address outside the device's memory. */
uint8_t *board_add_window(uint32_t address, size_t bytes);

/* Returns the beats that the memory counted since the last call. The cycle counts are zero. */
systolix_counters board_take_counters(void);

bool board_get_irq(void);

#ifdef __cplusplus
}
#endif
