"""Wraps a correct core in Verilog that corrupts its outputs, to test the benches' checks."""

from dataclasses import replace

from systolix_hw.spec import registers
from systolix_hw.verilog.generated import get_verilog
from systolix_sim.memory import DEFAULT_BASE

_WRAPPER_STATE = f"""
  reg [7:0] fault = 0, last_read = 0;
  reg tick = 0, was_reset = 0, was_irq = 0, was_arready = 0, aw_taken = 0;
  reg ar_waited = 0, b_waited = 0, lite_aw_waited = 0;
  reg [31:0] beats_written = 0;
  always @(posedge clk) begin
    {{tick, was_reset, was_irq, was_arready}} <= {{!tick, rst, true_irq && !rst, m_axi_arready}};
    ar_waited <= m_axi_arvalid && !m_axi_arready;
    b_waited <= s_axi_bvalid && !s_axi_bready;
    lite_aw_waited <= s_axi_awvalid && !s_axi_awready;
    aw_taken <= !rst && (aw_taken || m_axi_awvalid && m_axi_awready) && !true_irq;
    beats_written <= rst ? 0 : beats_written + (m_axi_wvalid && m_axi_wready);
    if (s_axi_arvalid && s_axi_arready) last_read <= s_axi_araddr;
    if (s_axi_awvalid && s_axi_awready && s_axi_awaddr == {registers.BASE.offset})
      fault <= s_axi_wdata[27:20] % FAULTS;
    if (was_reset && rst) fault <= 0;
  end
"""


def get_fault_base(fault_index):
    """Return the base address that activates this fault. Index 0 is `DEFAULT_BASE`."""
    return DEFAULT_BASE + (fault_index << 20)


def wrap_with_faults(design, *faults):
    """Each fault maps output ports to Verilog, in which `true_<port>` is the core's own value."""
    ports = get_verilog(design.core, design.top).ports
    outputs = [port for port in ports if port.direction == "output"]
    connections = "".join(f".{port.name}(true_{port.name}), " for port in outputs)
    lines = [
        "`timescale 1ns / 1ps",
        f"module fault_wrapper({', '.join(port.name for port in ports)});",
        *(f"  {port.direction} [{port.width - 1}:0] {port.name};" for port in ports),
        *(f"  wire [{port.width - 1}:0] true_{port.name};" for port in outputs),
        f"  localparam FAULTS = {len(faults)};",
        _WRAPPER_STATE,
        f"  {design.top} core({connections}.*);",
    ]
    for name in (port.name for port in outputs):
        cases = (
            f"fault == {index} ? ({fault[name]}) : "
            for index, fault in enumerate(faults)
            if name in fault
        )
        lines.append(f"  assign {name} = {''.join(cases)}true_{name};")
    wrapper = "\n".join([*lines, "endmodule\n"]).encode()
    return replace(
        design, top="fault_wrapper", sources={**design.sources, "fault_wrapper.v": wrapper}
    )
