// The firmware sees memory through a cache that only `flush` and `invalidate` keep coherent.
#include "board.h"

#include <cstring>
#include <deque>
#include <vector>

#include "Vvision.h"

namespace {

struct Burst {
    uint32_t address;
    int beats;
};

Vvision *core;
std::vector<uint8_t> memory, cache, window;
uint32_t origin, window_origin;
std::deque<Burst> reads, writes;
int responses;
systolix_counters traffic;

constexpr size_t BEAT_BYTES = sizeof core->m_axi_rdata;

uint8_t *get_beat(const Burst &burst)
{
    const bool in_window = burst.address - window_origin < window.size();
    const size_t offset = burst.address - (in_window ? window_origin : origin);
    return &(in_window ? window : memory).at(offset + BEAT_BYTES - 1) - (BEAT_BYTES - 1);
}

// Returns whether the burst at the front has ended.
bool advance_burst(std::deque<Burst> &bursts)
{
    bursts.front().address += BEAT_BYTES;
    if (--bursts.front().beats) return false;
    bursts.pop_front();
    return true;
}

void step_clock()
{
    core->m_axi_arready = core->m_axi_awready = 1;
    core->m_axi_wready = !writes.empty();
    core->m_axi_bvalid = responses > 0;
    core->m_axi_rvalid = !reads.empty();
    if (!reads.empty()) {
        std::memcpy(&core->m_axi_rdata, get_beat(reads.front()), BEAT_BYTES);
        core->m_axi_rlast = reads.front().beats == 1;
    }
    core->clk = 0;
    core->eval();

    if (core->m_axi_rvalid && core->m_axi_rready) {
        traffic.read_beats++;
        advance_burst(reads);
    }
    if (core->m_axi_bvalid && core->m_axi_bready) responses--;
    if (core->m_axi_wvalid && core->m_axi_wready) {
        const auto *data = reinterpret_cast<const uint8_t *>(&core->m_axi_wdata);
        for (size_t lane = 0; lane < BEAT_BYTES; lane++)
            if (core->m_axi_wstrb >> lane & 1) get_beat(writes.front())[lane] = data[lane];
        traffic.write_beats++;
        responses += advance_burst(writes);
    }
    if (core->m_axi_arvalid) reads.push_back({core->m_axi_araddr, core->m_axi_arlen + 1});
    if (core->m_axi_awvalid) writes.push_back({core->m_axi_awaddr, core->m_axi_awlen + 1});
    core->clk = 1;
    core->eval();
}

uint32_t read_register(void *, uint32_t offset)
{
    core->s_axi_araddr = offset;
    for (core->s_axi_arvalid = 1; core->s_axi_arvalid;) {
        const bool stalled = !core->s_axi_arready;
        step_clock();
        core->s_axi_arvalid = stalled;
    }
    while (!core->s_axi_rvalid) step_clock();
    const uint32_t value = core->s_axi_rdata;
    step_clock();
    return value;
}

void write_register(void *, uint32_t offset, uint32_t value)
{
    core->s_axi_awaddr = offset;
    core->s_axi_wdata = value;
    core->s_axi_awvalid = core->s_axi_wvalid = 1;
    while (core->s_axi_awvalid || core->s_axi_wvalid) {
        const bool address_stalled = !core->s_axi_awready, data_stalled = !core->s_axi_wready;
        step_clock();
        core->s_axi_awvalid &= address_stalled;
        core->s_axi_wvalid &= data_stalled;
    }
    while (!core->s_axi_bvalid) step_clock();
    step_clock();
}

void flush(void *, void *start, size_t bytes)
{
    std::memcpy(&memory[static_cast<uint8_t *>(start) - cache.data()], start, bytes);
}

void invalidate(void *, void *start, size_t bytes)
{
    std::memcpy(start, &memory[static_cast<uint8_t *>(start) - cache.data()], bytes);
}

}  // namespace

systolix_device board_open(uint32_t memory_address, size_t memory_bytes)
{
    origin = memory_address;
    memory.assign(memory_bytes, 0xa5);
    cache.assign(memory_bytes, 0x5a);
    core = new Vvision;
    core->s_axi_wstrb = 0xf;
    core->s_axi_bready = core->s_axi_rready = core->rst = 1;
    for (int cycle = 0; cycle < 4; cycle++) step_clock();
    core->rst = 0;
    return {read_register, write_register, nullptr, cache.data(), origin, memory_bytes, flush, invalidate};
}

uint8_t *board_add_window(uint32_t address, size_t bytes)
{
    window_origin = address;
    window.assign(bytes, 0x3c);
    return window.data();
}

systolix_counters board_take_counters(void)
{
    const systolix_counters counters = traffic;
    traffic = {};
    return counters;
}

bool board_get_irq(void) { return core->irq; }
