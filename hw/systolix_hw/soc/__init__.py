"""A system on chip around the core, built with LiteX: a CPU, the board's DRAM and a UART.

`project` writes the sources. `design` runs LiteX to generate Verilog, `firmware` compiles the C,
and `bitstream` routes the result. `monitor` and `runs` are the host's side of the UART protocol.
`gateware` has the Migen modules.
"""
