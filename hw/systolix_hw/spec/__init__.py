"""What the RTL, the compiler and the estimates agree on. No HDL."""
