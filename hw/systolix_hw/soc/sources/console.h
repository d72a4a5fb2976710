/* Polled UART input and output, for the monitor and the application. */
#ifndef CONSOLE_H
#define CONSOLE_H

#include <stdint.h>

#include <generated/csr.h>

/* Returns `word`. The checksum is in the scratch register, so that it also covers what the
 * application prints. */
static inline uint32_t add_to_checksum(uint32_t word)
{
    ctrl_scratch_write(33 * ctrl_scratch_read() + word);
    return word;
}

static inline void put_byte(uint8_t byte)
{
    add_to_checksum(byte);
    while (uart_txfull_read())
        ;
    uart_rxtx_write(byte);
}

static inline void put_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '\n')
            put_byte('\r');
        put_byte((uint8_t)*text);
    }
}

static inline void put_number(uint32_t number)
{
    char digits[11] = {0}, *first = digits + 10;

    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    put_text(first);
}

/* Returns the next byte, or -1 if none arrives within `polls` polls. */
static inline int get_byte(uint32_t polls)
{
    while (uart_rxempty_read())
        if (polls-- == 0)
            return -1;
    const int byte = (int)uart_rxtx_read();
    uart_ev_pending_write(1u << CSR_UART_EV_PENDING_RX_OFFSET);
    return byte;
}

#endif
