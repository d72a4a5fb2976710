// Verilator harness that drives a SoC's two clocks and its UART: board SOCKET SYSTEM_HZ CORE_HZ
//
// Time passes only while the host waits for bytes, so every run takes the same cycles. A request
// is an opcode (a letter) and three numbers, each of 64 bits:
//
//     S COUNT 0 0, BYTES          queue bytes for the UART
//     G COUNT CYCLES 0            run until it has sent COUNT bytes; reply with a count and bytes
//     W COUNT BANK OFFSET, BYTES  write to the array that models a DRAM bank
//     R COUNT BANK OFFSET         read from that array
#include <cstdio>
#include <deque>
#include <string>

#include "Vtop.h"
#include "verilated_syms.h"

namespace {

constexpr int RESET_CYCLES = 16;

class Board {
  public:
    std::deque<char> to_uart;
    std::string from_uart;

    Board(double system_hz, double core_hz)
        : system_{top_.system_clock, 0.5 / system_hz}, core_{top_.core_clock, 0.5 / core_hz} {
        top_.serial_source_ready = top_.reset = 1;
        top_.eval();
        for (int index = 0; index < RESET_CYCLES; index++) run_cycle();
        top_.reset = 0;
        from_uart.clear();
    }

    // Advances to the system clock's next rising edge.
    void run_cycle() {
        while (top_.system_clock) toggle_next_clock();
        while (core_.next_edge_time() < system_.next_edge_time()) toggle_next_clock();
        const bool accepted = top_.serial_sink_valid && top_.serial_sink_ready;
        if (top_.serial_source_valid) from_uart += static_cast<char>(top_.serial_source_data);
        toggle_next_clock();
        if (accepted) to_uart.pop_front();
        top_.serial_sink_valid = !to_uart.empty();
        top_.serial_sink_data = to_uart.empty() ? 0 : to_uart.front();
    }

    char* get_bank(uint64_t index) {
        const std::string name = "dram_bank" + std::to_string(index);
        return static_cast<char*>(context_.scopeFind("TOP.soc")->varFind(name.c_str())->datap());
    }

  private:
    struct Clock {
        CData& level;
        double half_period;
        uint64_t edges = 0;
        double next_edge_time() const { return (edges + 1) * half_period; }
    };

    void toggle_next_clock() {
        Clock& clock = core_.next_edge_time() < system_.next_edge_time() ? core_ : system_;
        clock.edges++;
        clock.level ^= 1;
        top_.eval();
    }

    VerilatedContext context_;
    Vtop top_{&context_};
    Clock system_, core_;
};

}  // namespace

int main(int, char** arguments) {
    FILE* requests = fdopen(std::stoi(arguments[1]), "r");
    FILE* responses = fdopen(std::stoi(arguments[1]), "w");
    Board board(std::stod(arguments[2]), std::stod(arguments[3]));

    uint64_t request[4];
    while (fread(request, sizeof request, 1, requests)) {
        auto [opcode, count, argument, offset] = request;
        if (opcode == 'S') {
            while (count--) board.to_uart.push_back(static_cast<char>(fgetc(requests)));
        } else if (opcode == 'G') {
            while (board.from_uart.size() < count && argument--) board.run_cycle();
            count = std::min<uint64_t>(count, board.from_uart.size());
            fwrite(&count, sizeof count, 1, responses);
            fwrite(board.from_uart.data(), 1, count, responses);
            board.from_uart.erase(0, count);
        } else if (opcode == 'W') {
            if (fread(board.get_bank(argument) + offset, 1, count, requests) < count) return 1;
        } else {
            fwrite(board.get_bank(argument) + offset, 1, count, responses);
        }
        fflush(responses);
    }
}
