// Invariant of AxiWritePort: its count of outstanding bursts is correct.
reg [7:0] addresses = 0, bursts = 0;  // fully transferred, with no response yet
always @(posedge clk) begin
  addresses <= rst ? 0 : addresses + (aw_valid && aw_ready) - b_valid;
  bursts <= rst ? 0 : bursts + (w_valid && w_ready && w_last) - b_valid;
end
wire [8:0] in_flight = outstanding + burst_started - writer_response;

always @* begin
  // An AXI rule for the memory.
  if (b_valid) response_follows_burst: assume (addresses != 0 && bursts != 0);

  count_is_correct: assert (in_flight == addresses + aw_valid && in_flight == bursts + sending);
  count_fits: assert (outstanding <= `OUTSTANDING_BURSTS && in_flight <= `OUTSTANDING_BURSTS);
end
