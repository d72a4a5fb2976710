/* A mock of LiteX's headers, so that the monitor runs as a native program.
 *
 * The test drives time over stdin, in pairs of bytes: (1, BYTE) is a byte on the UART, either
 * way, and (0, 0) is one empty poll, which is echoed. With WORKING_DRAM set to 0,
 * the DRAM does not start.
 */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define CONFIG_CLOCK_FREQUENCY 1024
#define CSR_UART_EV_PENDING_RX_OFFSET 1
#define MAIN_RAM_BASE 0x40000000u
#define MAIN_RAM_SIZE 0x400000u

const uint32_t _script[] = {0, 0};
static uint32_t scratch;
static int pending_byte = -1;

#define ctrl_scratch_read() scratch
#define ctrl_scratch_write(value) (scratch = (value))
#define flush_cpu_icache()
#define uart_txfull_read() 0
#define uart_rxtx_write(byte) (putchar(1), putchar(byte))
#define uart_rxtx_read() pending_byte
#define uart_ev_pending_write(event) (pending_byte = -1)

static int uart_rxempty_read(void)
{
    unsigned char pair[2];

    if (pending_byte >= 0)
        return 0;
    if (!fread(pair, sizeof pair, 1, stdin))
        exit(0);
    if (pair[0])
        pending_byte = pair[1];
    else
        fwrite(pair, sizeof pair, 1, stdout), fflush(stdout);
    return !pair[0];
}

static int sdram_init(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    const int access = PROT_READ | PROT_WRITE;

    mmap((void *)MAIN_RAM_BASE, MAIN_RAM_SIZE, access, flags, -1, 0);
    return atoi(getenv("WORKING_DRAM"));
}
