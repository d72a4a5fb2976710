// The AXI rules at the ports of the whole core. Every input is unconstrained, reset included,
// except for the assumptions in the .svh files. Their assertions are the invariants that induction
// needs.
module proof (
  input clk, rst,
  input m_axi_awready, m_axi_wready, m_axi_bid, m_axi_bvalid,
  input m_axi_arready, m_axi_rid, m_axi_rlast, m_axi_rvalid,
  input [1:0] m_axi_bresp, m_axi_rresp,
  input [`BUS_BITS-1:0] m_axi_rdata,
  input s_axi_awvalid, s_axi_wvalid, s_axi_bready, s_axi_arvalid, s_axi_rready,
  input [7:0] s_axi_awaddr, s_axi_araddr,
  input [2:0] s_axi_awprot, s_axi_arprot,
  input [3:0] s_axi_wstrb,
  input [31:0] s_axi_wdata
);
  wire m_axi_awid, m_axi_awlock, m_axi_awvalid, m_axi_wlast, m_axi_wvalid, m_axi_bready;
  wire m_axi_arid, m_axi_arlock, m_axi_arvalid, m_axi_rready;
  wire [31:0] m_axi_awaddr, m_axi_araddr, s_axi_rdata;
  wire [7:0] m_axi_awlen, m_axi_arlen;
  wire [3:0] m_axi_awcache, m_axi_arcache;
  wire [2:0] m_axi_awsize, m_axi_awprot, m_axi_arsize, m_axi_arprot;
  wire [1:0] m_axi_awburst, m_axi_arburst, s_axi_bresp, s_axi_rresp;
  wire [`BUS_BITS-1:0] m_axi_wdata;
  wire [`BUS_BITS/8-1:0] m_axi_wstrb;
  wire s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid, irq;
  dut dut (.*);

  page_checker ar_page (m_axi_arvalid, m_axi_araddr, m_axi_arlen, m_axi_arsize);
  page_checker aw_page (m_axi_awvalid, m_axi_awaddr, m_axi_awlen, m_axi_awsize);

  handshake_checker #(54) ar (clk, rst, m_axi_arvalid, m_axi_arready, {
    m_axi_arid, m_axi_araddr, m_axi_arlen, m_axi_arsize, m_axi_arburst, m_axi_arlock,
    m_axi_arcache, m_axi_arprot});
  handshake_checker #(54) aw (clk, rst, m_axi_awvalid, m_axi_awready, {
    m_axi_awid, m_axi_awaddr, m_axi_awlen, m_axi_awsize, m_axi_awburst, m_axi_awlock,
    m_axi_awcache, m_axi_awprot});
  handshake_checker #(`BUS_BITS * 9 / 8 + 1) w (
    clk, rst, m_axi_wvalid, m_axi_wready, {m_axi_wdata, m_axi_wstrb, m_axi_wlast});
  handshake_checker #(2) lite_b (clk, rst, s_axi_bvalid, s_axi_bready, s_axi_bresp);
  handshake_checker #(34) lite_r (clk, rst, s_axi_rvalid, s_axi_rready, {s_axi_rdata, s_axi_rresp});
endmodule

module page_checker (input valid, input [31:0] address, input [7:0] len, input [2:0] size);
  wire [16:0] end_offset = address[11:0] + (len + 17'd1 << size);
  always @* if (valid) begin
    stays_in_page: assert (end_offset <= 4096);
    ends_with_page: cover (end_offset == 4096 && len != 0);
  end
endmodule

module handshake_checker #(parameter WIDTH = 1) (
  input clk, rst, valid, ready, input [WIDTH-1:0] payload);
  reg stalled = 0, was_reset = 0;
  reg [WIDTH-1:0] previous_payload;
  always @(posedge clk)
    {stalled, was_reset, previous_payload} <= {valid && !ready && !rst, rst, payload};

  always @* begin
    if (was_reset) low_in_reset: assert (!valid);
    if (stalled) begin
      valid_holds: assert (valid);
      payload_holds: assert (payload == previous_payload);
      accepted_after_stall: cover (ready);
    end
  end
endmodule
