// Drives `conv` from the directory `vectors`, and dumps its results with $fwrite and $writememh.

module conv_tb;
  `include "vectors/layer.vh"

  reg [INPUT_BITS-1:0] pixels[0:INPUT_SIZE-1];
  reg [WEIGHTS_BITS-1:0] weights[0:WEIGHTS_SIZE-1];
  reg [BIAS_BITS-1:0] biases[0:BIAS_SIZE-1];
  reg [SHIFT_BITS-1:0] shifts[0:SHIFT_SIZE-1];
  reg [OUTPUT_BITS-1:0] outputs[0:OUTPUT_SIZE-1];

  reg clk = 0, rst = 1;
  wire [15:0] pixel_address, weight_address, kernel;
  wire signed [SUMS_BITS-1:0] sum;
  wire [OUTPUT_BITS-1:0] out;
  wire valid, done;

  conv #(
      .CHANNELS(INPUT_CHANNELS), .ROWS(INPUT_ROWS), .COLUMNS(INPUT_COLUMNS),
      .KERNELS(OUTPUT_CHANNELS), .SIZE(KERNEL_ROWS), .STRIDE(STRIDE_ROWS), .PAD(PAD_BEFORE_ROWS),
      .BITS(INPUT_BITS), .SUM_BITS(SUMS_BITS)
  ) dut (
      .clk(clk), .rst(rst),
      .pixel_address(pixel_address), .pixel(pixels[pixel_address]),
      .weight_address(weight_address), .weight(weights[weight_address]),
      .kernel(kernel), .bias(biases[kernel]), .shift(shifts[kernel]),
      .valid(valid), .sum(sum), .out(out), .done(done)
  );

  integer sums_file, count = 0;

  initial begin
    $readmemh("vectors/input.hex", pixels);
    $readmemh("vectors/weights.hex", weights);
    $readmemh("vectors/bias.hex", biases);
    $readmemh("vectors/shift.hex", shifts);
    sums_file = $fopen("sums.txt", "w");
    @(negedge clk) rst = 0;
    wait (done);
    repeat (2) @(posedge clk);
    $writememh("output.hex", outputs);
    $fclose(sums_file);
    $finish;
  end

  always #5 clk = !clk;

  always @(posedge clk)
    if (valid) begin
      outputs[count] <= out;
      $fwrite(sums_file, "%d\n", sum);
      count <= count + 1;
    end
endmodule
