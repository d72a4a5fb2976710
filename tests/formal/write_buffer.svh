// Invariant of WriteBuffer: the burst that is being collected ends at the latest beat.
reg in_chunk = 0;
reg [31:0] last_address;
always @(posedge clk) begin
  if (beats_valid)
    {in_chunk, last_address} <= {!beats_payload_ends_chunk, 32'(beats_payload_address)};
  if (rst) in_chunk <= 0;
end
wire [4:0] burst_end = burst_first[3:0] + burst_len;

always @* begin
  // True of every compiled program, which calls pixels contiguous only if they are.
  if (beats_valid && in_chunk)
    chunk_is_consecutive: assume (beats_payload_address == last_address + 1);

  if (!first_beat)
    burst_is_open: assert (in_chunk && burst_end == last_address[3:0] && burst_end < 15);
end
