"""Exported files: the bundle (a core's Verilog and C driver) and compiled programs."""
