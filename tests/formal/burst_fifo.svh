// Invariants of the write buffer's burst FIFO: each burst stays within an aligned group of 16
// beats. The RAM is uninitialized, so this also proves that only words written since reset leave.
localparam WIDTH = $bits({o_payload_burst_len, o_payload_burst_first});
function in_group(input [WIDTH-1:0] burst);
  in_group = burst[3:0] + burst[WIDTH-1-:4] < 16;
endfunction

reg wrapped = 0;
always @(posedge clk) wrapped <= !rst && (wrapped || i_valid && &write_pointer);

// The solver tracks one arbitrary entry and assumes that the others are valid. That is sound, since
// the first invalid word to leave comes from some entry, and far faster than checking all at once.
(* anyconst *) reg [$bits(write_pointer)-1:0] tracked_index;

always @* begin
  if (not_empty && read_pointer != tracked_index)
    others_in_group: assume (in_group(storage[read_pointer]));
  if (wrapped || tracked_index < write_pointer)
    stored_in_group: assert (in_group(storage[tracked_index]));

  read_follows_write: assert (wrapped || read_pointer + not_empty < write_pointer + 1);
  next_pointer_is_correct: assert (next_read_pointer == read_pointer + 1'b1);
  if (read_valid) fetched_in_group: assert (in_group(storage_read_data));
  if (o_valid) output_in_group: assert (in_group({o_payload_burst_len, o_payload_burst_first}));
end
