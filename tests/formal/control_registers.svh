// Invariant of ControlRegisters: the engines are reset only while no burst is outstanding.
reg was_reset = 1;
always @(posedge clk) was_reset <= rst;

always @* if (idle) idle_implies_bus_idle: assert (stop && (bus_idle || was_reset));
