"""Integer and `range` arithmetic for tiling and memory layout."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from math import prod
from operator import mul

from systolix_model.ops.window import Shape


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def split_range(whole: range, part_size: int) -> list[range]:
    """Split `whole` into consecutive ranges of `part_size`. The last may be shorter."""
    return [whole[start : start + part_size] for start in range(0, len(whole), part_size)]


@lru_cache(maxsize=1024)
def compute_strides(shape: Shape) -> Shape:
    """The stride of each axis of a dense row-major array, in elements."""
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dot_product(left: Iterable[int], right: Iterable[int]) -> int:
    return sum(map(mul, left, right, strict=True))


def split_evenly(whole: range, max_size: int, unit: int = 1) -> list[range]:
    """Split `whole` into the fewest parts of at most `max_size`.

    Parts start at multiples of `unit`, and their sizes differ by at most one `unit`.
    """
    unit_count, part_count = ceil_div(len(whole), unit), ceil_div(len(whole), max_size)
    edges = (unit * ceil_div(index * unit_count, part_count) for index in range(part_count + 1))
    return [whole[start:stop] for start, stop in pairwise(edges)]


def iter_even_sizes(size: int, max_size: int) -> Iterator[int]:
    """Yield part sizes that divide `size` about evenly, from `max_size` down.

    Each is at most 3/4 of the previous one, so their number is logarithmic in `max_size`.
    """
    while max_size:
        part_size = ceil_div(size, ceil_div(size, max_size))
        yield part_size
        max_size = part_size * 3 // 4


def intersect_ranges(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def merge_ranges(first: range, second: range) -> range:
    """The smallest range that contains both. An empty range is ignored."""
    return (
        range(min(first.start, second.start), max(first.stop, second.stop))
        if first and second
        else first or second
    )


def find_indices_within(coordinates: range, bounds: range) -> range:
    """The indices `i` for which `coordinates[i]` lies in `bounds`."""
    first = ceil_div(bounds.start - coordinates.start, coordinates.step)
    end = ceil_div(bounds.stop - coordinates.start, coordinates.step)
    return range(max(first, 0), max(min(end, len(coordinates)), 0))


def to_slice(part: range, origin: int = 0) -> slice:
    """The slice that selects `part` from an array whose first index is `origin`."""
    return slice(part.start - origin, part.stop - origin)


def format_range(indices: range) -> str:
    """A non-empty range in slice notation, such as `1:8:2`."""
    return f"{indices.start}:{indices[-1] + 1}" + (f":{indices.step}" if indices.step > 1 else "")


def format_box(box: Iterable[range]) -> str:
    return f"[{', '.join(map(format_range, box))}]"
