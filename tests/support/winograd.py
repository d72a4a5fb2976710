"""The order in which the core reads a 4x4 Winograd input window, for the tests and proofs."""

from systolix_hw.spec.winograd import INPUT_TRANSFORM

COLUMN_ORDER = (0, 2, 1, 3)


def get_read_order(winograd_row):
    """Return the (row, column) of each read, and whether the second row is subtracted."""
    factors = INPUT_TRANSFORM[winograd_row]
    first, second = sorted(
        (n for n, factor in enumerate(factors) if factor), key=lambda n: -factors[n]
    )
    return [(row, column) for column in COLUMN_ORDER for row in (first, second)], -1 in factors
