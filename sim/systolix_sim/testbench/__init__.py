"""Code that runs inside the simulator: the Verilog testbench, and the cocotb host model."""
