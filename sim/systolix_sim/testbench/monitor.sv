// Monitors both ports in either bench: times each run, counts its beats and checks the AXI rules.
// The first violation ends the run, and its message stays in `violation` until the host clears it.
`timescale 1ns / 1ps

module systolix_bench_monitor #(parameter BUS_BITS = 128) (
  input clk, rst, irq,
  input host_starting,                 // the next register write is the start
  input [31:0] host_first_address, host_last_address,  // the program's memory, inclusive
  input [63:0] host_cycle_limit,
  output reg started = 0,
  output reg status_running = 0,
  output reg status_interrupt = 0,
  output reg [63:0] status_cycles = 0,
  output reg [63:0] status_read_beats = 0,
  output reg [63:0] status_write_beats = 0,
  output reg [63:0] status_transfers = 0,

  input m_axi_awid, m_axi_awlock, m_axi_awvalid, awready, m_axi_wlast, m_axi_wvalid, wready,
  input m_axi_arid, m_axi_arlock, m_axi_arvalid, arready,
  input bvalid, m_axi_bready, rvalid, rlast, m_axi_rready,
  input [31:0] m_axi_awaddr, m_axi_araddr,
  input [7:0] m_axi_awlen, m_axi_arlen,
  input [3:0] m_axi_awcache, m_axi_arcache,
  input [2:0] m_axi_awsize, m_axi_awprot, m_axi_arsize, m_axi_arprot,
  input [1:0] m_axi_awburst, m_axi_arburst,
  input [BUS_BITS-1:0] m_axi_wdata,
  input [BUS_BITS/8-1:0] m_axi_wstrb,

  input s_awvalid, s_axi_awready, s_wvalid, s_axi_wready, s_axi_bvalid, s_bready,
  input s_arvalid, s_axi_arready, s_axi_rvalid, s_rready,
  input [1:0] s_axi_bresp, s_axi_rresp,
  input [31:0] s_axi_rdata
);
  localparam BYTES = BUS_BITS / 8, DEPTH = 4096, INCR = 1;

  reg [8*64-1:0] violation = 0;
  reg run_failed = 0;  // by a violation or the cycle limit; later violations are ignored

  task fail(input [8*64-1:0] rule);
    begin
      if (!run_failed && violation == 0) violation = rule;
      run_failed = 1;
    end
  endtask

  systolix_bench_channel #("m_axi AR", 54) ar (clk, rst, m_axi_arvalid, arready, {
    m_axi_arid, m_axi_araddr, m_axi_arlen, m_axi_arsize, m_axi_arburst, m_axi_arlock,
    m_axi_arcache, m_axi_arprot});
  systolix_bench_channel #("m_axi AW", 54) aw (clk, rst, m_axi_awvalid, awready, {
    m_axi_awid, m_axi_awaddr, m_axi_awlen, m_axi_awsize, m_axi_awburst, m_axi_awlock,
    m_axi_awcache, m_axi_awprot});
  systolix_bench_channel #("m_axi W", BUS_BITS + BYTES + 1) w (
    clk, rst, m_axi_wvalid, wready, {m_axi_wdata, m_axi_wstrb, m_axi_wlast});
  systolix_bench_channel #("s_axi B", 2) lite_b (clk, rst, s_axi_bvalid, s_bready, s_axi_bresp);
  systolix_bench_channel #("s_axi R", 34) lite_r (
    clk, rst, s_axi_rvalid, s_rready, {s_axi_rdata, s_axi_rresp});

  task check_burst(input [31:0] address, input [7:0] len, input [2:0] size, input [1:0] kind);
    reg [32:0] last;
    begin
      last = address + (len + 1) * BYTES - 1;
      if (kind != INCR || 1 << size != BYTES || address % BYTES != 0)
        fail("a burst is not incrementing, full-width and aligned");
      if (address >> 12 != last >> 12) fail("a burst crosses a 4 KB boundary");
      if (address < host_first_address || last > host_last_address)
        fail("a burst leaves the program's memory");
    end
  endtask

  // Write data may come before its address, so the two are paired from queues of burst lengths.
  reg [31:0] aw_burst_beats[0:DEPTH-1], w_burst_beats[0:DEPTH-1];
  reg [31:0] aw_count, w_count, paired_count, w_beat_count, b_count, outstanding_reads;

  task check_memory_port;
    begin
      if (!status_running && (m_axi_arvalid || m_axi_awvalid || m_axi_wvalid))
        fail("the core uses the bus outside a run");
      if (m_axi_arvalid && arready) begin
        check_burst(m_axi_araddr, m_axi_arlen, m_axi_arsize, m_axi_arburst);
        outstanding_reads = outstanding_reads + 1;
      end
      if (m_axi_awvalid && awready) begin
        check_burst(m_axi_awaddr, m_axi_awlen, m_axi_awsize, m_axi_awburst);
        aw_burst_beats[aw_count%DEPTH] = m_axi_awlen + 1;
        aw_count = aw_count + 1;
      end
      if (m_axi_wvalid && wready) begin
        status_write_beats <= status_write_beats + 1;
        w_beat_count = w_beat_count + 1;
        if (m_axi_wlast) begin
          w_burst_beats[w_count%DEPTH] = w_beat_count;
          w_count = w_count + 1;
          w_beat_count = 0;
        end
      end
      if (paired_count != aw_count) begin
        if (paired_count != w_count
            ? w_burst_beats[paired_count%DEPTH] != aw_burst_beats[paired_count%DEPTH]
            : w_beat_count >= aw_burst_beats[paired_count%DEPTH])
          fail("WLAST is not on the last beat of its burst");
        if (paired_count != w_count) paired_count = paired_count + 1;
      end
      if (bvalid && m_axi_bready) b_count = b_count + 1;
      if (rvalid && m_axi_rready) begin
        status_read_beats <= status_read_beats + 1;
        outstanding_reads = outstanding_reads - rlast;
      end
      if (rvalid && m_axi_rready || m_axi_wvalid && wready || bvalid && m_axi_bready)
        status_transfers <= status_transfers + 1;
    end
  endtask

  reg [31:0] lite_addresses, lite_words, lite_reads;  // accepted, and awaiting a response
  reg lite_written;

  task check_register_port;
    begin
      if (s_axi_bvalid && (lite_addresses == 0 || lite_words == 0))
        fail("s_axi B: a response comes before its address and data");
      if (s_axi_rvalid && lite_reads == 0) fail("s_axi R: data comes before its address");
      if (s_axi_bvalid && s_axi_bresp != 0 || s_axi_rvalid && s_axi_rresp != 0)
        fail("s_axi: a register access is answered with an error");
      lite_addresses = lite_addresses + (s_awvalid && s_axi_awready) - (s_axi_bvalid && s_bready);
      lite_words = lite_words + (s_wvalid && s_axi_wready) - (s_axi_bvalid && s_bready);
      lite_reads = lite_reads + (s_arvalid && s_axi_arready) - (s_axi_rvalid && s_rready);
      lite_written = (s_awvalid && s_axi_awready || s_wvalid && s_axi_wready)
        && lite_addresses != 0 && lite_words != 0;
    end
  endtask

  reg previous_irq = 0;

  task track_run;
    begin
      started <= host_starting && lite_written;
      previous_irq <= irq;
      if (host_starting && lite_written) begin
        {status_running, status_interrupt} <= 2'b10;
        {status_cycles, status_read_beats, status_write_beats} <= 0;
      end else if (status_running) begin
        status_cycles <= status_cycles + 1;
        if (status_cycles + 1 >= host_cycle_limit) run_failed = 1;
      end
      if (irq && !previous_irq && !run_failed) begin
        {status_running, status_interrupt} <= 2'b01;
        if (!status_running) fail("the interrupt rises outside a run");
        if (outstanding_reads != 0 || b_count != aw_count || b_count != w_count || w_beat_count != 0
            || m_axi_arvalid || m_axi_awvalid || m_axi_wvalid || rvalid || bvalid)
          fail("the interrupt rises while a burst is unfinished");
      end
      if (run_failed) status_running <= 0;
    end
  endtask

  always @(posedge clk)
    if (rst) begin
      {aw_count, w_count, paired_count, w_beat_count, b_count, outstanding_reads} = 0;
      {lite_addresses, lite_words, lite_reads, run_failed} = 0;
      {started, status_running, status_interrupt, previous_irq} <= 0;
    end else begin
      if (^{irq, m_axi_rready, m_axi_bready, s_axi_awready, s_axi_wready, s_axi_arready} === 1'bx)
        fail("the interrupt or a READY is X");
      check_memory_port;
      check_register_port;
      track_run;
    end
endmodule

// Checks the VALID/READY handshake rules for the source of one channel.
module systolix_bench_channel #(parameter NAME = "", WIDTH = 1) (
  input clk, rst, valid, ready,
  input [WIDTH-1:0] payload
);
  reg was_stalled = 0, was_reset = 0;
  reg [WIDTH-1:0] previous_payload;

  always @(posedge clk) begin
    // The reset is synchronous, so it takes one edge to act.
    if (was_reset && valid !== 0) systolix_bench.monitor.fail({NAME, ": VALID is not low in reset"});
    if (!rst && (valid !== 0 || was_stalled)) begin
      if (valid === 0) systolix_bench.monitor.fail({NAME, ": VALID falls before READY"});
      else if (^{valid, payload} === 1'bx)
        systolix_bench.monitor.fail({NAME, ": VALID or its payload is X"});
      else if (was_stalled && payload != previous_payload)
        systolix_bench.monitor.fail({NAME, ": the payload changes before READY"});
      previous_payload <= payload;
    end
    was_stalled <= !rst && valid && !ready;
    was_reset <= rst;
  end
endmodule
