// The benchmark memory: host_latency cycles from address to first data and from last data to
// response, then one beat a cycle, with many bursts outstanding.
//
// Reads and writes share one channel of host_bandwidth, on which every beat costs its full width.
// A read beat is charged before RVALID rises, and a write beat before the next one is accepted.
// Arbitration between them is round-robin. Unused bandwidth does not accumulate.
//
// The contents are a file, so one build serves every size and nothing is loaded or dumped.
// A read samples its data when the address is accepted, and a write is committed when its response
// is accepted: a core that reads back without waiting for the response gets the old bytes.
`timescale 1ns / 1ps

module systolix_bench_memory #(parameter BUS_BITS = 128) (
  input clk, rst, enable,
  input stall_ar, stall_r, stall_aw, stall_w, stall_b,
  input host_lazy,            // READY waits for VALID, and AWREADY for write data
  input host_hold_responses,
  input [31:0] host_file_index, host_latency,
  input [31:0] host_bandwidth,  // per cycle, in units of 1/65,536 byte
  input [31:0] host_origin,   // the address of the file's first byte
  input [31:0] host_failing_read, host_failing_write,  // the beat that fails, counted from one

  input m_axi_awid, m_axi_awvalid, m_axi_wvalid, m_axi_bready,
  input m_axi_arid, m_axi_arvalid, m_axi_rready,
  input [31:0] m_axi_awaddr, m_axi_araddr,
  input [7:0] m_axi_awlen, m_axi_arlen,
  input [BUS_BITS-1:0] m_axi_wdata,
  input [BUS_BITS/8-1:0] m_axi_wstrb,
  output reg fast_awready = 0,
  output reg fast_wready = 0,
  output reg fast_bid = 0,
  output reg fast_bvalid = 0,
  output reg fast_arready = 0,
  output reg fast_rid = 0,
  output reg fast_rlast = 0,
  output reg fast_rvalid = 0,
  output reg [1:0] fast_bresp = 0,
  output reg [1:0] fast_rresp = 0,
  output reg [BUS_BITS-1:0] fast_rdata = 0
);
  localparam BYTES = BUS_BITS / 8, DEPTH = 4096, MAX_BURST_BEATS = 256, BEAT_COST = BYTES * 65536;
  localparam [1:0] OKAY = 0, SLVERR = 2;

  // Queues. Each count is of entries since the run began; modulo DEPTH it is an index.
  reg [BUS_BITS+1:0] read_beat[0:DEPTH-1];  // ID, last, data
  reg [63:0] read_ready_cycle[0:DEPTH-1];
  reg [31:0] reads_queued, reads_sent;

  reg [BUS_BITS-1:0] write_data[0:DEPTH-1];
  reg [BYTES-1:0] write_strobe[0:DEPTH-1];
  reg [31:0] writes_accepted, writes_transferred, writes_matched, writes_committed;

  reg burst_id[0:DEPTH-1];
  reg [31:0] burst_address[0:DEPTH-1], burst_beats[0:DEPTH-1];
  reg [63:0] response_cycle[0:DEPTH-1];
  reg [31:0] bursts_accepted, bursts_complete, bursts_committed;

  reg [31:0] backlog;  // cost still to transfer; the channel is free below host_bandwidth
  reg last_was_read;

  reg [63:0] cycle = 0;
  reg [8*32-1:0] file_name;
  reg [BUS_BITS-1:0] word;
  integer file = 0, status, beat, lane;

  task queue_read_burst;
    begin
      status = $fseek(file, m_axi_araddr - host_origin, 0);
      for (beat = 0; beat <= m_axi_arlen; beat = beat + 1) begin
        status = $fscanf(file, "%u", word);
        read_beat[reads_queued%DEPTH] = {m_axi_arid, beat == m_axi_arlen, word};
        read_ready_cycle[reads_queued%DEPTH] = cycle + host_latency - 1;
        reads_queued = reads_queued + 1;
      end
    end
  endtask

  task commit_burst(input [31:0] address, input [31:0] beats);
    reg [BUS_BITS-1:0] new_data;
    reg [BYTES-1:0] strobe;
    begin
      status = $fseek(file, address - host_origin, 0);
      for (beat = 0; beat < beats; beat = beat + 1) begin
        status = $fscanf(file, "%u", word);
        new_data = write_data[(writes_committed+beat)%DEPTH];
        strobe = write_strobe[(writes_committed+beat)%DEPTH];
        for (lane = 0; lane < BYTES; lane = lane + 1)
          if (strobe[lane]) word[8*lane+:8] = new_data[8*lane+:8];
        write_data[(writes_committed+beat)%DEPTH] = word;
      end
      status = $fseek(file, address - host_origin, 0);
      for (beat = 0; beat < beats; beat = beat + 1)
        $fwrite(file, "%u", write_data[(writes_committed+beat)%DEPTH]);
      writes_committed = writes_committed + beats;
    end
  endtask

  task serve_reads;
    begin
      if (m_axi_arvalid && fast_arready) queue_read_burst;
      fast_arready <= !stall_ar && reads_queued - reads_sent <= DEPTH - MAX_BURST_BEATS
        && (!host_lazy || m_axi_arvalid && !fast_arready);

      if (!fast_rvalid || m_axi_rready) begin
        if (reads_sent != reads_queued && read_ready_cycle[reads_sent%DEPTH] <= cycle && !stall_r
            && backlog < host_bandwidth) begin
          backlog = backlog + BEAT_COST;
          last_was_read = 1;
          {fast_rvalid, fast_rid, fast_rlast, fast_rdata} <= {1'b1, read_beat[reads_sent%DEPTH]};
          reads_sent = reads_sent + 1;
          fast_rresp <= reads_sent == host_failing_read ? SLVERR : OKAY;
        end else if (fast_rvalid) begin
          // Corrupt the payload while RVALID is low, to expose a core that samples it then.
          {fast_rvalid, fast_rlast, fast_rresp, fast_rdata} <=
            {1'b0, !fast_rlast, SLVERR, ~fast_rdata};
        end
      end
    end
  endtask

  task accept_writes;
    begin
      if (m_axi_awvalid && fast_awready) begin
        burst_id[bursts_accepted%DEPTH] = m_axi_awid;
        burst_address[bursts_accepted%DEPTH] = m_axi_awaddr;
        burst_beats[bursts_accepted%DEPTH] = m_axi_awlen + 1;
        bursts_accepted = bursts_accepted + 1;
      end
      if (m_axi_wvalid && fast_wready) begin
        write_data[writes_accepted%DEPTH] = m_axi_wdata;
        write_strobe[writes_accepted%DEPTH] = m_axi_wstrb;
        writes_accepted = writes_accepted + 1;
      end
    end
  endtask

  task transfer_write;
    if (writes_transferred != writes_accepted && backlog < host_bandwidth) begin
      backlog = backlog + BEAT_COST;
      last_was_read = 0;
      writes_transferred = writes_transferred + 1;
    end
  endtask

  task send_write_responses;
    begin
      if (bursts_complete != bursts_accepted
          && writes_transferred - writes_matched >= burst_beats[bursts_complete%DEPTH]) begin
        writes_matched = writes_matched + burst_beats[bursts_complete%DEPTH];
        response_cycle[bursts_complete%DEPTH] = cycle + host_latency - 1;
        bursts_complete = bursts_complete + 1;
      end
      fast_awready <= !stall_aw && bursts_accepted - bursts_committed < DEPTH && (!host_lazy
        || m_axi_awvalid && !fast_awready && (m_axi_wvalid || writes_accepted != writes_matched));
      fast_wready <= !stall_w && writes_transferred == writes_accepted
        && writes_accepted - writes_committed < DEPTH
        && (!host_lazy || m_axi_wvalid && !fast_wready);

      if (fast_bvalid && m_axi_bready) begin
        commit_burst(burst_address[bursts_committed%DEPTH], burst_beats[bursts_committed%DEPTH]);
        bursts_committed = bursts_committed + 1;
        {fast_bvalid, fast_bresp} <= {1'b0, SLVERR};
      end
      if ((!fast_bvalid || m_axi_bready) && bursts_committed != bursts_complete
          && response_cycle[bursts_committed%DEPTH] <= cycle
          && !stall_b && !host_hold_responses) begin
        {fast_bvalid, fast_bid} <= {1'b1, burst_id[bursts_committed%DEPTH]};
        fast_bresp <= host_failing_write > writes_committed
          && host_failing_write <= writes_committed + burst_beats[bursts_committed%DEPTH]
          ? SLVERR : OKAY;
      end
    end
  endtask

  always @(posedge clk)
    if (enable && !rst) begin
      if (file == 0) begin
        $sformat(file_name, "memory%0d.bin", host_file_index);
        file = $fopen(file_name, "r+b");
        if (file == 0) $fatal(1, "cannot open %0s", file_name);
      end
      cycle = cycle + 1;
      accept_writes;
      if (last_was_read) transfer_write;
      serve_reads;
      transfer_write;
      send_write_responses;
      backlog = backlog > host_bandwidth ? backlog - host_bandwidth : 0;
    end else begin
      if (file != 0) $fclose(file);
      file = 0;
      {reads_queued, reads_sent} = 0;
      {writes_accepted, writes_transferred, writes_matched, writes_committed} = 0;
      {bursts_accepted, bursts_complete, bursts_committed, backlog, last_was_read} = 0;
      {fast_awready, fast_wready, fast_bvalid, fast_arready, fast_rvalid} <= 0;
    end
endmodule
