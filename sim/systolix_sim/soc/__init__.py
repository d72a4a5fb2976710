"""Runs a SoC's firmware under Verilator, with LiteDRAM's model of the board's memory."""
