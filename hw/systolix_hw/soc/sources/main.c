/* The application, which runs from DRAM. The monitor calls main() once for each sample, after the
 * sample's bytes have been written to memory. Static variables keep their values between calls.
 * The stack is small: it is the rest of the SRAM, whose size is in soc.py.
 */
#include <generated/mem.h>

#include "console.h"
#include "program.h"

extern uint8_t _model_memory[];

static systolix_device core = {
    .read_register = systolix_mmio_read,
    .write_register = systolix_mmio_write,
    .context = (void *)SYSTOLIX_REGISTERS_BASE,
    .memory = _model_memory,
    .memory_bytes = NET_MEMORY_BYTES,
};

/* Computes the host nodes between two programs. Add any that program.h leaves to the host. */
static systolix_result do_work(const systolix_host_work *work)
{
    return systolix_usual_host(NULL, &core, work);
}

/* Polls without accessing DRAM, since each CPU read would interrupt the core's write bursts. */
static systolix_result wait_for_core(void)
{
    while (*(volatile uint32_t *)(SYSTOLIX_REGISTERS_BASE + SYSTOLIX_STATUS) & SYSTOLIX_STATUS_BUSY)
        ;
    return systolix_wait(&core, 1);
}

static systolix_result run_model(uint32_t *cycles)
{
    systolix_result result = SYSTOLIX_OK;

    for (size_t i = 0; i < net_model.input_count && result == SYSTOLIX_OK; i++)
        result = systolix_end_write(&core, &net_model.inputs[i]);
    for (size_t i = 0; i < net_model.step_count && net_model.steps[i].program; i++) {
        const systolix_step *step = &net_model.steps[i];
        if (result == SYSTOLIX_OK && i > 0 && step->host)
            result = do_work(step->host);
        if (result == SYSTOLIX_OK)
            result = systolix_start_step(&core, step);
        if (result == SYSTOLIX_OK)
            result = wait_for_core();
        *cycles += systolix_read_counters(&core).cycles;
    }
    return result;
}

/* Returns the cycles of the system clock, modulo 2^32. */
static uint32_t read_timer(void)
{
    timer0_uptime_latch_write(1);
    return (uint32_t)timer0_uptime_cycles_read();
}

static void print_field(const char *name, uint32_t value)
{
    put_text(name);
    put_text(": ");
    put_number(value);
    put_text("\n");
}

int main(void)
{
    static bool is_loaded;
    uint32_t cycles = 0, top_class;

    core.memory_address = (uint32_t)core.memory;
    systolix_result result = is_loaded ? SYSTOLIX_OK : systolix_load_model(&core, &net_model);
    is_loaded = result == SYSTOLIX_OK;

    const uint32_t start = read_timer();
    if (result != SYSTOLIX_OK || (result = run_model(&cycles)) != SYSTOLIX_OK) {
        if (result == SYSTOLIX_ERROR_WRONG_CORE)
            put_text("the board has another core; load this project's bitstream\n");
        if (result == SYSTOLIX_ERROR_HOST)
            put_text("do_work() does not compute some of the model's host nodes\n");
        print_field("systolix_result", result);
        print_field("systolix_fault", systolix_read_status(&core).fault);
        return 1;
    }
    const bool has_class = systolix_top_class(&core, &net_model, &top_class) == SYSTOLIX_OK;
    const uint32_t elapsed = read_timer() - start;

    print_field("cycles", cycles);
    print_field("microseconds", (uint32_t)((uint64_t)elapsed * 1000000 / CONFIG_CLOCK_FREQUENCY));
    if (has_class)
        print_field("class", top_class);
#if NET_CLASSES
    static float probabilities[NET_CLASSES];
    if (net_model.results->softmax &&
        systolix_read_result(&core, &net_model, 0, probabilities) == SYSTOLIX_OK)
        print_field("percent", (uint32_t)(100 * probabilities[top_class] + 0.5f));
#endif
    return 0;
}
