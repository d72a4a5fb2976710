"""Finds or installs the simulators, builds a design with the testbench, and runs it."""
