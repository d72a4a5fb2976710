// The output transform of the elementwise product of the transformed inputs and weights equals four
// times the direct convolution. The solver expands both sides as polynomials.
`include "matrices.svh"

module proof (input [16*`WIDE-1:0] inputs, input [9*`WIDE-1:0] kernel);
  wire [16*`WIDE-1:0] transformed_inputs, transformed_weights, products;
  wire [4*`WIDE-1:0] outputs, direct;
  transform #(4, 4, `INPUT_TRANSFORM) input_transform (inputs, transformed_inputs);
  transform #(3, 4, `WEIGHT_TRANSFORM) weight_transform (kernel, transformed_weights);
  transform #(4, 2, `OUTPUT_TRANSFORM) output_transform (products, outputs);
  for (genvar n = 0; n < 16; n++)
    assign products[n*`WIDE+:`WIDE] =
      transformed_inputs[n*`WIDE+:`WIDE] * transformed_weights[n*`WIDE+:`WIDE];

  for (genvar n = 0; n < 4; n++) begin : gen_outputs
    reg [`WIDE-1:0] sum;
    always @* begin
      sum = 0;
      for (integer tap = 0; tap < 9; tap++)
        sum = sum + kernel[tap*`WIDE+:`WIDE] * inputs[((n/2+tap/3)*4+n%2+tap%3)*`WIDE+:`WIDE];
    end
    assign direct[n*`WIDE+:`WIDE] = sum + sum + sum + sum;
  end

  always @* begin
    equals_scaled_direct_sums: assert (outputs == direct);
    sums_are_not_all_zero: cover (direct != 0);
  end
endmodule
