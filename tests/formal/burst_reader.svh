// Invariants of each BurstReader.
localparam ACCEPT = 0, SPLIT = 1, REQUEST = 2;
wire [4:0] burst_end = span_first[3:0] + memory_bursts_payload_len;

always @* begin
  // True of every compiled program, whose memory lies below the top of the address space.
  if (spans_valid) span_is_ascending: assume (spans_payload_first <= spans_payload_last);

  reader_state: assert (fsm_state <= REQUEST && memory_bursts_valid == (fsm_state == REQUEST));
  if (fsm_state != ACCEPT) span_is_nonempty: assert (span_first <= span_last);
  if (fsm_state == REQUEST) begin
    last_burst_is_correct: assert (is_last_burst == (span_first >> 4 == span_last >> 4));
    read_stays_in_group: assert (burst_end < 16);
  end
end
