#!/bin/sh
# Check conv.v against Systolix's vectors. Run it in a copy of this directory, with Icarus on PATH.
set -e

python3 make_layer.py
systolix vectors weights.npy --bias bias.npy --layout pytorch --stride 2 --pad 1 \
    --input input.npy -o vectors

iverilog -o conv_tb.vvp conv_tb.v conv.v
vvp conv_tb.vvp

systolix check vectors sums.txt --against sums
systolix check vectors output.hex
