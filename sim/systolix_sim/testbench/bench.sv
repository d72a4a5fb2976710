// Testbench top: the core, a memory model, a register master and a protocol monitor.
//
// One build serves both benches. In the fast bench, the clock and memory are modelled here and
// cocotb is idle during a run. With +peer, cocotb drives the clock and cocotbext-axi drives the
// m_axi_* and s_axi_* registers. cocotb writes the host_* registers and reads the status_* wires.
`timescale 1ns / 1ps

module systolix_bench #(parameter BUS_BITS = 128);
  reg clk = 0, rst = 1, peer = 0;
  wire irq;

  initial begin
    peer = $test$plusargs("peer");
    if (!peer) forever begin
      #5 clk = 1;
      #5 clk = 0;
    end
  end

`ifndef VERILATOR
  initial if ($test$plusargs("waves")) begin
    $dumpfile("dump.vcd");
    $dumpvars(0, systolix_bench);
  end
`endif

  // A register access.
  reg host_request = 0, host_write = 0;
  reg [7:0] host_address = 0;
  reg [31:0] host_data = 0;
  wire status_response;
  wire [31:0] status_data;

  // The settings and status of a run.
  reg host_starting = 0, host_lazy = 0, host_hold_responses = 0;
  reg [31:0] host_file_index = 0, host_origin = 0;
  reg [31:0] host_first_address = 0, host_last_address = 0;
  reg [31:0] host_latency = 1, host_seed = 1, host_failing_read = 0, host_failing_write = 0;
  reg [31:0] host_bandwidth = 0;
  reg [39:0] host_stalls = 0;
  reg [7:0] host_stall_span = 0;
  reg [63:0] host_cycle_limit = 0;
  wire status_running, status_interrupt;
  wire [63:0] status_cycles, status_read_beats, status_write_beats, status_transfers;

  // The core's outputs.
  wire m_axi_awid, m_axi_awlock, m_axi_awvalid, m_axi_wlast, m_axi_wvalid, m_axi_bready;
  wire m_axi_arid, m_axi_arlock, m_axi_arvalid, m_axi_rready;
  wire [31:0] m_axi_awaddr, m_axi_araddr, s_axi_rdata;
  wire [7:0] m_axi_awlen, m_axi_arlen;
  wire [3:0] m_axi_awcache, m_axi_arcache;
  wire [2:0] m_axi_awsize, m_axi_awprot, m_axi_arsize, m_axi_arprot;
  wire [1:0] m_axi_awburst, m_axi_arburst, s_axi_bresp, s_axi_rresp;
  wire [BUS_BITS-1:0] m_axi_wdata;
  wire [BUS_BITS/8-1:0] m_axi_wstrb;
  wire s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid;

  // The core's inputs, as cocotbext-axi drives them.
  reg m_axi_awready = 0, m_axi_wready = 0, m_axi_bid = 0, m_axi_bvalid = 0;
  reg m_axi_arready = 0, m_axi_rid = 0, m_axi_rlast = 0, m_axi_rvalid = 0;
  reg [1:0] m_axi_bresp = 0, m_axi_rresp = 0;
  reg [BUS_BITS-1:0] m_axi_rdata = 0;
  reg s_axi_awvalid = 0, s_axi_wvalid = 0, s_axi_bready = 0, s_axi_arvalid = 0, s_axi_rready = 0;
  reg [7:0] s_axi_awaddr = 0, s_axi_araddr = 0;
  reg [3:0] s_axi_wstrb = 0;
  reg [31:0] s_axi_wdata = 0;

  // The core's inputs, as the fast bench drives them: fast_* by memory, lite_* by control.
  wire fast_awready, fast_wready, fast_bid, fast_bvalid;
  wire fast_arready, fast_rid, fast_rlast, fast_rvalid;
  wire [1:0] fast_bresp, fast_rresp;
  wire [BUS_BITS-1:0] fast_rdata;
  wire lite_awvalid, lite_wvalid, lite_bready, lite_arvalid, lite_rready;
  wire [7:0] lite_awaddr, lite_araddr;
  wire [31:0] lite_wdata;

  // The core's inputs, from whichever bench is in use, and inverted during a probe.
  reg probing = 0;
  wire awready, wready, bid, bvalid, arready, rid, rlast, rvalid;
  wire [1:0] bresp, rresp;
  wire [BUS_BITS-1:0] rdata = (peer ? m_axi_rdata : fast_rdata) ^ {BUS_BITS{probing}};
  wire s_awvalid, s_wvalid, s_bready, s_arvalid, s_rready;
  wire [7:0] s_awaddr, s_araddr;
  wire [3:0] s_wstrb;
  wire [31:0] s_wdata;

  assign {awready, wready, bid, bresp, bvalid, arready, rid, rresp, rlast, rvalid} =
    {12{probing}} ^ (peer
      ? {m_axi_awready, m_axi_wready, m_axi_bid, m_axi_bresp, m_axi_bvalid,
         m_axi_arready, m_axi_rid, m_axi_rresp, m_axi_rlast, m_axi_rvalid}
      : {fast_awready, fast_wready, fast_bid, fast_bresp, fast_bvalid,
         fast_arready, fast_rid, fast_rresp, fast_rlast, fast_rvalid});
  assign {s_awaddr, s_awvalid, s_wdata, s_wstrb, s_wvalid, s_bready, s_araddr, s_arvalid, s_rready} =
    {57{probing}} ^ (peer
      ? {s_axi_awaddr, s_axi_awvalid, s_axi_wdata, s_axi_wstrb, s_axi_wvalid, s_axi_bready,
         s_axi_araddr, s_axi_arvalid, s_axi_rready}
      : {lite_awaddr, lite_awvalid, lite_wdata, 4'hf, lite_wvalid, lite_bready,
         lite_araddr, lite_arvalid, lite_rready});

  `CORE core (
    .m_axi_awready(awready), .m_axi_wready(wready),
    .m_axi_bid(bid), .m_axi_bresp(bresp), .m_axi_bvalid(bvalid), .m_axi_arready(arready),
    .m_axi_rid(rid), .m_axi_rdata(rdata), .m_axi_rresp(rresp), .m_axi_rlast(rlast),
    .m_axi_rvalid(rvalid),
    .s_axi_awaddr(s_awaddr), .s_axi_awprot(3'd0), .s_axi_awvalid(s_awvalid),
    .s_axi_wdata(s_wdata), .s_axi_wstrb(s_wstrb), .s_axi_wvalid(s_wvalid), .s_axi_bready(s_bready),
    .s_axi_araddr(s_araddr), .s_axi_arprot(3'd0), .s_axi_arvalid(s_arvalid),
    .s_axi_rready(s_rready), .*
  );

  wire started;
  wire stall_ar, stall_r, stall_aw, stall_w, stall_b;
  systolix_bench_stalls stalls (.*);
  systolix_bench_memory #(BUS_BITS) memory (.enable(status_running && !peer), .*);
  systolix_bench_control control (.*);
  systolix_bench_monitor #(BUS_BITS) monitor (.*);

  // The probe detects combinational paths from an input to an output. Every 17th cycle, between
  // two clock edges, it inverts every input and checks that no output changes.
  function [BUS_BITS*9/8+159:0] sample_outputs(input unused);
    sample_outputs = {
      m_axi_awid, m_axi_awaddr, m_axi_awlen, m_axi_awsize, m_axi_awburst, m_axi_awlock,
      m_axi_awcache, m_axi_awprot, m_axi_awvalid, m_axi_wdata, m_axi_wstrb, m_axi_wlast,
      m_axi_wvalid, m_axi_bready, m_axi_arid, m_axi_araddr, m_axi_arlen, m_axi_arsize,
      m_axi_arburst, m_axi_arlock, m_axi_arcache, m_axi_arprot, m_axi_arvalid, m_axi_rready,
      s_axi_awready, s_axi_wready, s_axi_bresp, s_axi_bvalid,
      s_axi_arready, s_axi_rdata, s_axi_rresp, s_axi_rvalid, irq
    };
  endfunction

  reg [BUS_BITS*9/8+159:0] before_probe;
  initial if ($test$plusargs("probe")) begin
    #2;
    forever begin
      #169 before_probe = sample_outputs(0);
      probing = 1;
      #1 if (sample_outputs(0) !== before_probe)
        monitor.fail("an output follows an input with no register between");
      probing = 0;
    end
  end
endmodule
