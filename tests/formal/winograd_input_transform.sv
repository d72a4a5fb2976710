// Any 4x4 input window, read in the address generator's order, gives each row of its transform.
// Words that follow with `winograd` low pass unchanged. Each row has its own instance of the
// design, and is proved in two stages (see matrices.svh).
//
// The test defines READS: a hexadecimal digit for each row and read, the index of the input read.
`include "matrices.svh"

module proof (input clk, any_subtracts, input signed [`BITS-1:0] direct_word);
  localparam [127:0] READS = `READS;
  localparam [63:0] MATRIX = `INPUT_TRANSFORM;
  localparam [31:0] ELEMENT_OF_READ = `ELEMENT_OF_READ;
  localparam [15:0] SUBTRACTS = `SUBTRACTS;
  localparam READ_COUNT = 8, NO_ELEMENT = 15;
  (* anyconst *) reg [16*`BITS-1:0] inputs;

  wire [16*`WIDE-1:0] matrix_in, expected;
  for (genvar n = 0; n < 16; n++)
    assign matrix_in[n*`WIDE+:`WIDE] = $signed(inputs[n*`BITS+:`BITS]);
  transform_columns #(4, 4, MATRIX) column_stage (matrix_in, expected);

  reg [7:0] cycle = 0;
  reg [`LATENCY*`BITS-1:0] direct_words;
  always @(posedge clk)
    {cycle, direct_words} <= {cycle + 8'd1, direct_word, direct_words[`LATENCY*`BITS-1:`BITS]};
  wire winograd = cycle < READ_COUNT;
  wire [7:0] sum_cycle = cycle - 1, output_cycle = cycle - `LATENCY;
  wire has_column = sum_cycle < READ_COUNT && sum_cycle[0];
  wire [1:0] column = READS[sum_cycle[2:0]*4+:2];
  wire [3:0] winograd_column = ELEMENT_OF_READ[output_cycle[2:0]*4+:4];

  wire [3:0] column_exact, exact, unchanged, is_minimum;
  for (genvar row = 0; row < 4; row++) begin : gen_rows
    wire [3:0] read = READS[(row*READ_COUNT+cycle[2:0])*4+:4];
    wire signed [`BITS+1:0] transformed;
    dut dut (
      .clk, .transformed, .words(winograd ? inputs[read*`BITS+:`BITS] : direct_word),
      .control({winograd ? SUBTRACTS[row*4] : any_subtracts, cycle[2:0], winograd})
    );
    (* hierconn *) wire signed [`BITS:0] \dut.column0 ;
    wire signed [`WIDE-1:0] sum = \dut.column0 ;
    reg [4*`WIDE-1:0] sums;
    always @(posedge clk) if (has_column) sums[column*`WIDE+:`WIDE] <= sum;
    wire [4*`WIDE-1:0] row_values;
    multiply #(4, 4, MATRIX) row_stage (sums, row_values);

    assign column_exact[row] = sum == expected[(row*4+column)*`WIDE+:`WIDE];
    assign exact[row] = transformed == $signed(row_values[winograd_column[1:0]*`WIDE+:`WIDE]);
    assign unchanged[row] = transformed == $signed(direct_words[`BITS-1:0]);
    assign is_minimum[row] = transformed == -(2 ** (`BITS + 1));
  end

  always @* begin
    if (has_column) columns_are_exact: assert (&column_exact);
    if (output_cycle < READ_COUNT && winograd_column != NO_ELEMENT) begin
      element_is_exact: assert (&exact);
      most_negative: cover (|is_minimum);
    end
    if (cycle >= READ_COUNT + `LATENCY) bypass_is_exact: assert (&unchanged);
  end
endmodule
