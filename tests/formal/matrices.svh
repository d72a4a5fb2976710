// Arithmetic with the matrices of spec/winograd.py, whose coefficients are -1, 0, 1 and 2. The test
// defines each matrix as a number, with a hexadecimal digit for each coefficient, the first lowest.
// A matrix M is OUTPUT_SIZE by INPUT_SIZE. Words are WIDE bits, in row-major order.
//
// z3 is too slow to reassociate a sum of more than three words. So a design is checked against
// M X M' in two stages: its column sums equal M X, and its outputs equal those sums times M'.

// M x, for a vector x.
module multiply #(parameter INPUT_SIZE = 1, OUTPUT_SIZE = 1, parameter [63:0] MATRIX = 0) (
  input [INPUT_SIZE*`WIDE-1:0] vector, output [OUTPUT_SIZE*`WIDE-1:0] transformed
);
  for (genvar element = 0; element < OUTPUT_SIZE; element++) begin : gen_elements
    reg [`WIDE-1:0] total, word;
    always @* begin
      total = 0;
      for (integer n = 0; n < INPUT_SIZE; n++) begin
        word = vector[n*`WIDE+:`WIDE];
        case (MATRIX[4*(element*INPUT_SIZE+n)+:4])
          1: total = total + word;
          2: total = total + word + word;
          15: total = total - word;
        endcase
      end
    end
    assign transformed[element*`WIDE+:`WIDE] = total;
  end
endmodule

// M X, for a square matrix X.
module transform_columns #(parameter INPUT_SIZE = 1, OUTPUT_SIZE = 1, parameter [63:0] MATRIX = 0) (
  input [INPUT_SIZE*INPUT_SIZE*`WIDE-1:0] matrix_in,
  output [OUTPUT_SIZE*INPUT_SIZE*`WIDE-1:0] column_sums
);
  for (genvar n = 0; n < INPUT_SIZE; n++) begin : gen_columns
    wire [INPUT_SIZE*`WIDE-1:0] column;
    wire [OUTPUT_SIZE*`WIDE-1:0] transformed;
    for (genvar row = 0; row < INPUT_SIZE; row++)
      assign column[row*`WIDE+:`WIDE] = matrix_in[(row*INPUT_SIZE+n)*`WIDE+:`WIDE];
    multiply #(INPUT_SIZE, OUTPUT_SIZE, MATRIX) column_product (column, transformed);
    for (genvar row = 0; row < OUTPUT_SIZE; row++)
      assign column_sums[(row*INPUT_SIZE+n)*`WIDE+:`WIDE] = transformed[row*`WIDE+:`WIDE];
  end
endmodule

// M X M'.
module transform #(parameter INPUT_SIZE = 1, OUTPUT_SIZE = 1, parameter [63:0] MATRIX = 0) (
  input [INPUT_SIZE*INPUT_SIZE*`WIDE-1:0] matrix_in,
  output [OUTPUT_SIZE*OUTPUT_SIZE*`WIDE-1:0] transformed
);
  wire [OUTPUT_SIZE*INPUT_SIZE*`WIDE-1:0] column_sums;
  transform_columns #(INPUT_SIZE, OUTPUT_SIZE, MATRIX) column_stage (matrix_in, column_sums);
  for (genvar row = 0; row < OUTPUT_SIZE; row++) begin : gen_rows
    multiply #(INPUT_SIZE, OUTPUT_SIZE, MATRIX) row_stage (
      column_sums[row*INPUT_SIZE*`WIDE+:INPUT_SIZE*`WIDE],
      transformed[row*OUTPUT_SIZE*`WIDE+:OUTPUT_SIZE*`WIDE]);
  end
endmodule
