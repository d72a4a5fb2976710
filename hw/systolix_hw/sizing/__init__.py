"""Core selection: presets and core files, FPGA resource estimates, and the search for cores."""
