// Compares the rounder with exact wide arithmetic, for every sum, shift and configuration.
//
// The test defines the widths, the latency, each field's bit range in `output_config`, and the
// compiler's `round_up` table for each rounding mode.
module proof (
  input clk, rst,
  input [127:0] output_config,
  input signed [`SUM_BITS-1:0] sum,
  input [`SHIFT_BITS-1:0] shift
);
  wire [`INNER_BITS-1:0] result;
  dut dut (.rounded(result), .*);

  wire [15:0] round_up = output_config[`ROUND_UP];
  wire signed [`INNER_BITS-1:0] low = output_config[`LOW], high = output_config[`HIGH];

  // The exact value, sum * 2^(SHIFT_OFFSET - shift), with FRACTION_BITS fractional bits.
  localparam FRACTION_BITS = 1 << `SHIFT_BITS, INTEGER_BITS = `SUM_BITS + `SHIFT_OFFSET + 1;
  localparam [FRACTION_BITS-1:0] HALF = 1 << FRACTION_BITS - 1;
  wire signed [INTEGER_BITS+FRACTION_BITS-1:0] exact =
    sum <<< `SHIFT_OFFSET + FRACTION_BITS >>> shift;
  wire signed [INTEGER_BITS-1:0] floor = exact >>> FRACTION_BITS;
  wire [FRACTION_BITS-1:0] fraction = exact[FRACTION_BITS-1:0];

  wire sticky = fraction != 0 && fraction != HALF;
  wire up = round_up[{exact < 0, floor[0], fraction >= HALF, sticky}];
  wire signed [INTEGER_BITS-1:0] rounded = floor + up;
  wire above = output_config[`CLAMP_HIGH] && rounded > high,
    below = output_config[`CLAMP_LOW] && rounded < low;
  wire [`INNER_BITS-1:0] expected = above ? high : below ? low : rounded;

  // A value that overflows on a side with no clamp keeps its low bits only, for a format that
  // wraps.
  wire overflows = floor != $signed(floor[`INNER_BITS-1:0]);
  wire wraps = overflows && !(floor < 0 ? output_config[`CLAMP_LOW] : output_config[`CLAMP_HIGH]);
  wire [`INNER_BITS-1:0] checked_bits = {!wraps, {`INNER_BITS - 1{1'b1}}};

  // Each of the model's tables gives the rounding of its name.
  wire signed [INTEGER_BITS-1:0] ceiling = floor + (fraction != 0);
  wire signed [INTEGER_BITS-1:0] toward_zero = exact < 0 ? ceiling : floor;
  wire signed [INTEGER_BITS-1:0] away_from_zero = exact < 0 ? floor : ceiling;
  wire signed [INTEGER_BITS-1:0] even = floor[0] ? ceiling : floor;
  wire signed [INTEGER_BITS-1:0] nearest = fraction < HALF ? floor : ceiling;
  wire tie = fraction == HALF;
  always @* begin
    if (round_up == `FLOOR) floor_table: assert (rounded == floor);
    if (round_up == `CEIL) ceil_table: assert (rounded == ceiling);
    if (round_up == `TRUNC) trunc_table: assert (rounded == toward_zero);
    if (round_up == `AROUND) around_table: assert (rounded == (tie ? even : nearest));
    if (round_up == `NEAREST_POSINF) posinf_table: assert (rounded == (tie ? ceiling : nearest));
    if (round_up == `NEAREST_NEGINF) neginf_table: assert (rounded == (tie ? floor : nearest));
    if (round_up == `NEAREST_AWAY) away_table: assert (rounded == (tie ? away_from_zero : nearest));
    if (round_up == `NEAREST_ZERO) zero_table: assert (rounded == (tie ? toward_zero : nearest));
  end

  // A sum enters in every cycle. Its result is checked if `output_config` has since been stable.
  reg [127:0] previous_config;
  reg [`LATENCY-1:0] was_stable = 0;
  wire [`LATENCY:0] stable = {was_stable, output_config == previous_config};
  wire result_valid = &stable;
  always @(posedge clk) begin
    previous_config <= output_config;
    was_stable <= stable;
    if (result_valid) begin
      equals_specification:
        assert (!((result ^ $past(expected, `LATENCY)) & $past(checked_bits, `LATENCY)));
      tie_rounded_up: cover ($past(tie && up && !above && !below, `LATENCY) && round_up == `AROUND);
      saturated_high: cover ($past(above && overflows, `LATENCY));
      saturated_low: cover ($past(below && overflows, `LATENCY));
      wrapped: cover ($past(wraps, `LATENCY));
    end
  end
endmodule
