// A small convolution that is independent of the Systolix core: one multiply per cycle.
//
// It reads its operands from memories with combinational reads, and outputs its results by
// kernel, then row, then column. It rounds to nearest with ties to even, applies ReLU and
// saturates to an unsigned word.

module conv #(
    parameter CHANNELS = 1, ROWS = 8, COLUMNS = 8,
    parameter KERNELS = 1, SIZE = 3, STRIDE = 1, PAD = 1,
    parameter BITS = 8, SUM_BITS = 32
) (
    input clk,
    input rst,

    output [15:0] pixel_address,
    input signed [BITS-1:0] pixel,
    output [15:0] weight_address,
    input signed [BITS-1:0] weight,
    output reg [15:0] kernel,
    input signed [SUM_BITS-1:0] bias,  // of `kernel`
    input [7:0] shift,  // of `kernel`, at least 1

    output reg valid,
    output reg signed [SUM_BITS-1:0] sum,
    output reg [BITS-1:0] out,
    output done
);
  localparam OUT_ROWS = (ROWS + 2 * PAD - SIZE) / STRIDE + 1;
  localparam OUT_COLUMNS = (COLUMNS + 2 * PAD - SIZE) / STRIDE + 1;

  // The output position (y, x), and the tap (c, i, j) within its window.
  reg signed [15:0] y, x, c, i, j;
  wire first_tap = c == 0 && i == 0 && j == 0;
  wire last_j = j == SIZE - 1;
  wire last_i = last_j && i == SIZE - 1;
  wire last_tap = last_i && c == CHANNELS - 1;
  wire last_x = last_tap && x == OUT_COLUMNS - 1;
  wire last_y = last_x && y == OUT_ROWS - 1;
  assign done = kernel == KERNELS;

  wire signed [15:0] row = y * STRIDE + i - PAD;
  wire signed [15:0] column = x * STRIDE + j - PAD;
  wire padding = row < 0 || row >= ROWS || column < 0 || column >= COLUMNS;
  assign pixel_address = (c * ROWS + row) * COLUMNS + column;
  assign weight_address = ((kernel * CHANNELS + c) * SIZE + i) * SIZE + j;

  wire signed [SUM_BITS-1:0] product = padding ? 0 : pixel * weight;
  wire signed [SUM_BITS-1:0] total = (first_tap ? bias : sum) + product;

  // Adding just under a half rounds ties down; adding the lowest kept bit rounds them to even.
  wire signed [SUM_BITS-1:0] rounding_offset = (1 << (shift - 1)) - 1 + total[shift];
  wire signed [SUM_BITS-1:0] rounded = (total + rounding_offset) >>> shift;

  always @(posedge clk)
    if (rst) {kernel, y, x, c, i, j, valid} <= 0;
    else if (done) valid <= 0;
    else begin
      sum <= total;
      out <= rounded < 0 ? 0 : rounded >= 2 ** BITS ? 2 ** BITS - 1 : rounded;
      valid <= last_tap;

      j <= last_j ? 0 : j + 1;
      if (last_j) i <= last_i ? 0 : i + 1;
      if (last_i) c <= last_tap ? 0 : c + 1;
      if (last_tap) x <= last_x ? 0 : x + 1;
      if (last_x) y <= last_y ? 0 : y + 1;
      if (last_y) kernel <= kernel + 1;
    end
endmodule
