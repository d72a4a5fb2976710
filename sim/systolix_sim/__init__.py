"""Simulation testbenches that compare the core's Verilog with the golden model."""
