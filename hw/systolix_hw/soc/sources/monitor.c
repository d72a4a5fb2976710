/* The boot monitor, in ROM. It initializes the DRAM, and then executes commands from the UART.
 * Each consists of little-endian words:
 *
 *     'W' ADDRESS COUNT SUM WORDS...   write to main RAM
 *     'R' ADDRESS COUNT SUM            read from it; the words follow the status
 *     'X' ADDRESS 0 SUM                call the function there, which may print
 *
 * The status is a line that begins with STATUS_MARKER: "ok SUM", "failed", or "damaged" if the
 * command was truncated or corrupt. Each SUM is a checksum of the command so far, and of what was
 * printed or is to be read.
 * The first commands come from the ROM itself, if the model is small enough to be linked in.
 * They share one status.
 */
#include <stdbool.h>

#include <generated/mem.h>
#include <liblitedram/sdram.h>
#include <system.h>

#include "console.h"

#define STATUS_MARKER "\6"
#define TIMEOUT_POLLS (CONFIG_CLOCK_FREQUENCY / 256) /* under a tenth of a second */
#define TEST_WORD_COUNT 32

typedef struct {
    uint32_t opcode, address, count;
} command_header;

/* The boot script, after the ROM's last section: a word count, and then that many command words. */
extern const uint32_t _script[];

static const uint32_t *script = _script + 1;
static uint32_t script_remaining;
static bool is_corrupt;

static uint32_t get_word(void)
{
    uint32_t word = 0;

    if (script_remaining) {
        script_remaining--;
        return *script++;
    }
    for (int shift = 0; shift < 32 && !is_corrupt; shift += 8) {
        const int byte = get_byte(TIMEOUT_POLLS);
        is_corrupt = byte < 0;
        word |= (uint32_t)byte << shift;
    }
    return add_to_checksum(word);
}

static volatile uint32_t *get_pointer(uint32_t address)
{
    return (uint32_t *)(uintptr_t)address;
}

/* Reads and checks a command's header, so that a corrupt address is never written or called. */
static command_header get_command(void)
{
    const bool is_linked_in = script_remaining;

    ctrl_scratch_write(0);
    is_corrupt = false;
    const uint32_t opcode = get_word(), address = get_word(), count = get_word();
    const uint32_t sum = ctrl_scratch_read();
    if (get_word() != sum && !is_linked_in)
        is_corrupt = true;
    return (command_header){opcode, address, count};
}

static bool execute_command(command_header command)
{
    const uint32_t offset = command.address - MAIN_RAM_BASE;
    volatile uint32_t *const words = get_pointer(command.address);

    if (is_corrupt || offset % 4 || offset >= MAIN_RAM_SIZE ||
        command.count > (MAIN_RAM_SIZE - offset) / 4)
        return false;
    switch (command.opcode) {
    case 'W':
        for (uint32_t i = 0; i < command.count && !is_corrupt; i++)
            words[i] = get_word();
        return !is_corrupt;
    case 'R':
        for (uint32_t i = 0; i < command.count; i++)
            add_to_checksum(words[i]);
        return true;
    case 'X':
        flush_cpu_icache();
        return ((int (*)(void))words)() == 0;
    }
    return false;
}

static void send_status(bool ok)
{
    const uint32_t sum = ctrl_scratch_read();

    put_text(ok ? STATUS_MARKER "ok "
                : is_corrupt ? STATUS_MARKER "damaged" : STATUS_MARKER "failed");
    if (ok)
        put_number(sum);
    put_text("\n");
}

static void wait_for_byte(void)
{
    while (uart_rxempty_read())
        ;
}

static void discard_until_idle(void)
{
    while (get_byte(TIMEOUT_POLLS) >= 0)
        ;
}

static void serve_command(void)
{
    wait_for_byte();
    const command_header command = get_command();
    const bool ok = execute_command(command);

    if (is_corrupt)
        discard_until_idle();
    send_status(ok);
    for (uint32_t i = 0; ok && command.opcode == 'R' && i < command.count; i++)
        for (uint32_t word = get_pointer(command.address)[i], shift = 0; shift < 32; shift += 8)
            put_byte((uint8_t)(word >> shift));
}

/* Tests the first 16 words, which erases the host's hash of the loaded package, and then one word
 * for each address line of the first 4 MB. */
static volatile uint32_t *get_test_word(uint32_t i)
{
    return get_pointer(MAIN_RAM_BASE) + (i < 16 ? i : 1u << (i - 12));
}

/* Writes single bytes, as the core does, to test the DRAM's byte masks too. */
static bool test_dram(void)
{
    const uint32_t step = 0x9e3779b9;

    for (uint32_t i = 0, pattern = step; i < TEST_WORD_COUNT; i++, pattern += step)
        for (int byte = 0; byte < 4; byte++)
            ((volatile uint8_t *)get_test_word(i))[byte] = (uint8_t)(pattern >> 8 * byte);
    for (uint32_t i = 0, pattern = step; i < TEST_WORD_COUNT; i++, pattern += step)
        if (*get_test_word(i) != pattern)
            return false;
    return true;
}

/* LiteX's start-up code calls this only on a trap, since no interrupt is enabled. */
void isr(void)
{
    for (;;) {
        put_text("the CPU trapped; reset the board\n");
        send_status(false);
        wait_for_byte();
        discard_until_idle();
    }
}

int main(void)
{
    put_text("Systolix monitor\n");
    while (!sdram_init() || !test_dram()) {
        put_text("the DRAM failed its initialization or test\n");
        send_status(false);
        wait_for_byte();
        discard_until_idle();
    }
    for (script_remaining = _script[0]; script_remaining;)
        execute_command(get_command());
    send_status(true);
    for (;;)
        serve_command();
}
