"""Measures a core's FPGA resources and maximum frequency with Yosys and nextpnr.

`flow` measures a core, with the `stages` that also build a SoC. Two passes between the tools make
an ECP5 easier to route: `register_packing`, and `placement_constraints` with its `floorplan`.
`timing` checks each route for hold violations and slow clock domain crossings.
"""
