// An AXI4-Lite master for the core's registers. Toggling host_request starts one access, and
// status_response takes the same value when the access completes.
`timescale 1ns / 1ps

module systolix_bench_control (
  input clk, rst,
  input stall_ar, stall_r, stall_aw, stall_w, stall_b, host_lazy,
  input host_request, host_write,
  input [7:0] host_address,
  input [31:0] host_data,
  output reg status_response = 0,
  output reg [31:0] status_data = 0,

  output reg lite_awvalid = 0,
  output reg lite_wvalid = 0,
  output reg lite_bready = 0,
  output reg lite_arvalid = 0,
  output reg lite_rready = 0,
  output [7:0] lite_awaddr, lite_araddr,
  output [31:0] lite_wdata,
  input s_axi_awready, s_axi_wready, s_axi_bvalid, s_axi_arready, s_axi_rvalid,
  input [31:0] s_axi_rdata
);
  reg accepted = 0, aw_pending = 0, w_pending = 0, ar_pending = 0;

  // Invert each payload while its VALID is low, to expose a core that samples it then.
  assign lite_awaddr = lite_awvalid ? host_address : ~host_address;
  assign lite_araddr = lite_arvalid ? host_address : ~host_address;
  assign lite_wdata = lite_wvalid ? host_data : ~host_data;

  always @(posedge clk)
    if (rst) begin
      {aw_pending, w_pending, ar_pending, lite_awvalid, lite_wvalid, lite_arvalid} <= 0;
      {accepted, status_response} <= {2{host_request}};
    end else if (host_request != status_response) begin
      accepted <= host_request;
      if (accepted != host_request)
        {aw_pending, w_pending, ar_pending} <= host_write ? 3'b110 : 3'b001;

      if (s_axi_awready) lite_awvalid <= 0;
      if (s_axi_wready) lite_wvalid <= 0;
      if (s_axi_arready) lite_arvalid <= 0;
      if (aw_pending && !stall_aw) {aw_pending, lite_awvalid} <= 2'b01;
      if (w_pending && !stall_w) {w_pending, lite_wvalid} <= 2'b01;
      if (ar_pending && !stall_ar) {ar_pending, lite_arvalid} <= 2'b01;

      lite_bready <= !stall_b && (s_axi_bvalid || !host_lazy);
      lite_rready <= !stall_r && (s_axi_rvalid || !host_lazy);
      if (s_axi_bvalid && lite_bready || s_axi_rvalid && lite_rready)
        status_response <= host_request;
      if (s_axi_rvalid && lite_rready) status_data <= s_axi_rdata;
    end
endmodule
