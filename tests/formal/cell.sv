// Winograd's inner product for a paired cell: the multiplier's result, minus a0*a1 and w0*w1,
// equals a0*w0 + a1*w1.
module proof (input signed [`BITS-1:0] a0, a1, w0, w1);
  localparam WIDE = 2 * `BITS + 2;  // holds every term below, so that nothing wraps
  wire signed [WIDE-1:0] left, right, product;
  dut dut (.*);

  wire signed [WIDE-1:0] x0 = a0, x1 = a1, v0 = w0, v1 = w1;
  wire signed [WIDE-1:0] dot = x0 * v0 + x1 * v1, correction = x0 * x1 + v0 * v1;
  always @* begin
`ifdef IN_STEPS
    operands_exact: assert (left == x0 + v1 && right == x1 + v0);
    identity: assert ((x0 + v1) * (x1 + v0) - correction == dot);
`else
    identity: assert (product - correction == dot);
`endif
    most_negative: cover (left == -(2 ** `BITS) && right == left);
  end
endmodule
