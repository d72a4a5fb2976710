"""Generic building blocks of the RTL, independent of convolution."""
