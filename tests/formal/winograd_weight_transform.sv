// Any 3x3 kernel gives each of its 16 transformed elements, proved in two stages (see
// matrices.svh).
//
// The harness replaces the weight buffer: it zeroes the taps whose coefficient is zero, and drives
// `coefficients`.
`include "matrices.svh"

module proof (input clk);
  localparam [47:0] MATRIX = `WEIGHT_TRANSFORM;
  localparam TAPS = 9, SUM_BITS = `BITS + 2;
  (* anyconst *) reg [TAPS*`BITS-1:0] kernel;

  function uses_tap(input [1:0] element, tap);
    uses_tap = MATRIX[12*element+4*tap+:4] != 0;
  endfunction
  function has_factor(input [1:0] element, input [3:0] factor);
    has_factor = MATRIX[12*element+:4] == factor || MATRIX[12*element+4+:4] == factor
      || MATRIX[12*element+8+:4] == factor;
  endfunction

  reg [7:0] input_cycle = 0;
  always @(posedge clk) input_cycle <= input_cycle + 1;
  wire [TAPS*`BITS-1:0] taps;
  for (genvar n = 0; n < TAPS; n++)
    assign taps[n*`BITS+:`BITS] =
      uses_tap(input_cycle[3:2], n / 3) && uses_tap(input_cycle[1:0], n % 3)
        ? kernel[n*`BITS+:`BITS] : 0;
  wire [1:0] negates_middle = {has_factor(input_cycle[1:0], -1), has_factor(input_cycle[3:2], -1)};
  wire [1:0] doubles = {has_factor(input_cycle[1:0], 2), has_factor(input_cycle[3:2], 2)};
  wire signed [`OUTPUT_BITS-1:0] actual;
  dut dut (.clk, .taps, .coefficients({1'b0, doubles, negates_middle}),
    .transformed(actual));

  // The design's column sums, delayed to the cycle of their element. It applies doubling last.
  (* hierconn *) wire [SUM_BITS-1:0] \dut.column0_0 , \dut.column0_1 , \dut.column0_2 ;
  reg [`COLUMN_LEAD*3*SUM_BITS-1:0] sums;
  always @(posedge clk)
    sums <= {\dut.column0_2 , \dut.column0_1 , \dut.column0_0 , sums} >> 3 * SUM_BITS;

  wire [7:0] output_cycle = input_cycle - `LATENCY;
  wire [1:0] element_row = output_cycle[3:2], element_column = output_cycle[1:0];
  wire [TAPS*`WIDE-1:0] matrix_in;
  wire [12*`WIDE-1:0] expected;
  wire [3*`WIDE-1:0] row_values;
  wire [4*`WIDE-1:0] transformed;
  wire [2:0] exact;
  for (genvar n = 0; n < TAPS; n++)
    assign matrix_in[n*`WIDE+:`WIDE] = $signed(kernel[n*`BITS+:`BITS]);
  transform_columns #(3, 4, MATRIX) column_stage (matrix_in, expected);
  multiply #(3, 4, MATRIX) row_stage (row_values, transformed);
  for (genvar n = 0; n < 3; n++) begin : gen_columns
    wire [`WIDE-1:0] sum = $signed(sums[n*SUM_BITS+:SUM_BITS]) <<< has_factor(element_row, 2);
    assign row_values[n*`WIDE+:`WIDE] = sum;
    assign exact[n] =
      !uses_tap(element_column, n) || sum == expected[(3*element_row+n)*`WIDE+:`WIDE];
  end

  always @* if (output_cycle < 16) begin
    columns_are_exact: assert (&exact);
    element_is_exact: assert (actual == $signed(transformed[element_column*`WIDE+:`WIDE]));
    most_negative: cover (actual == -TAPS * 2 ** (`BITS - 1));
  end
endmodule
