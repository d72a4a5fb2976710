// Generates pseudo-random stalls for the five AXI channels. The generator is reseeded at each
// start, so that host_seed gives the same stalls regardless of earlier runs.
`timescale 1ns / 1ps

module systolix_bench_stalls (
  input clk, started,
  input [31:0] host_seed,
  input [39:0] host_stalls,     // each channel's stall probability, in 256ths
  input [7:0] host_stall_span,  // a draw lasts for up to this many further cycles
  output stall_ar, stall_r, stall_aw, stall_w, stall_b
);
  reg [63:0] random = 1;
  reg [7:0] remaining = 0;
  reg [4:0] stalled = 0;
  integer channel;
  assign {stall_b, stall_w, stall_aw, stall_r, stall_ar} = stalled;

  always @(posedge clk)
    if (started || host_stalls == 0) begin
      random = {host_seed, ~host_seed};
      remaining <= 0;
      stalled <= 0;
    end else if (remaining != 0) begin
      remaining <= remaining - 1;
    end else begin
      // Marsaglia's xorshift. $urandom would differ between simulators.
      random = random ^ random << 13;
      random = random ^ random >> 7;
      random = random ^ random << 17;
      for (channel = 0; channel < 5; channel = channel + 1)
        stalled[channel] <= random[8*channel+:8] < host_stalls[8*channel+:8];
      remaining <= random[63:48] % (host_stall_span + 1);
    end
endmodule
