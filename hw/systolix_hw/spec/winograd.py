"""Winograd convolution F(2x2, 3x3): four outputs from 16 products instead of 36, exactly.

Along one axis, four inputs and three weights are each transformed to four elements. The output
transform of their products gives twice each of two outputs, so both axes together give four times
the sums. The elements are ordered so that a kernel with fewer taps can omit the last.
"""

INPUT_TRANSFORM = ((0, 1, 1, 0), (0, -1, 1, 0), (1, 0, -1, 0), (0, 1, 0, -1))
WEIGHT_TRANSFORM = ((1, 1, 1), (1, -1, 1), (2, 0, 0), (0, 0, 2))
OUTPUT_TRANSFORM = ((1, 1), (1, -1), (1, 0), (0, -1))
"""For each element, the sign with which its product is added to each output."""

TRANSFORM_SIZE = 4
KERNEL_SIZE = 3
OUTPUT_SIZE = 2
OUTPUT_COUNT = OUTPUT_SIZE**2
"""Outputs of one 2x2 position. Each has its own bank of accumulators."""
READS_PER_ROW = 2 * TRANSFORM_SIZE
"""Input reads for one row of the input transform: two rows of four pixels."""
BANK_UTILIZATION = 9 / 16
"""The fraction of Winograd passes that update any one accumulator bank."""
EXTRA_SUM_BITS = 2
MAX_WORD_BITS = 13
"""Wider words would give operands that do not fit an 18-bit multiplier."""
