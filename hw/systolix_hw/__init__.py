"""The core: its configuration, instruction set, RTL and compiler."""
