"""`CoreConfig`, the parameters that are fixed when a core's Verilog is generated.

The RTL and the compiler both take the sizes of the core's units from its properties.
"""

import zlib
from dataclasses import astuple, dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, get_args

from systolix_model.formats import MAX_BITS, MIN_BITS
from systolix_model.ops.precision import select_precision
from systolix_model.support.errors import SystolixError

from . import isa, winograd
from .sizes import (
    AccumulatorSize,
    ActivationSize,
    ArraySize,
    BusSize,
    Im2colTileSize,
    LaneSize,
    WeightSize,
    get_word_bytes,
)

CellType = Literal["paired", "plain"]

MAX_ARRAY_SIDE = 64
MAX_ACCUMULATOR_BITS = 56
MAX_BUFFER_WORDS = 1 << isa.BUFFER_ADDRESS_BITS - 1

_AUTO: Any = None
"""The default of a parameter that `_resolve_defaults` derives from the other parameters."""
_FULL_ARRAY_MACS = 256
_FULL_BUFFER_BYTES = 96 * 1024
_MAX_WEIGHT_TILES = 1024
_BLOCK_RAM_DEPTH = 512


@dataclass(frozen=True, kw_only=True)
class CoreConfig:
    """The parameters of a core. Layers, formats and weights are run-time data."""

    rows: int = 16
    """Products summed in each column, each cycle."""
    columns: int = 16
    """Output channels computed at once."""
    cell: CellType = "paired"
    """Paired cells do two MACs with each multiplier, plain cells one."""
    filtering: bool = _AUTO
    """Whether to support Winograd convolution. By default, arrays of 256 MACs or more do."""
    activation_bits: int = 8
    weight_bits: int = 8
    accumulator_bits: int = 32
    lanes: int = _AUTO
    """Sums requantized and stored each cycle. By default, the maximum that the core allows."""
    bus_bits: int = 128
    input_words: int = 16384
    """Activation buffer words for input tiles that are loaded from memory."""
    scratch_words: int = _AUTO
    """Activation buffer words for the scratchpad, which keeps tensors on chip. May be 0."""
    weight_tiles: int = _AUTO
    """Tiles of `rows` by `columns` weights that the weight buffer holds."""
    patch_pixels: int = 256
    """The maximum number of output pixels in an im2col tile."""
    accumulator_depth: int = 512
    """Sums in each column and bank: an output tile's pixels times its column tiles."""

    def __post_init__(self) -> None:
        if self.cell not in get_args(CellType):
            raise SystolixError(f"core: cell is 'paired' or 'plain', not {self.cell!r}")
        object.__setattr__(self, "cell", str(self.cell))
        self._check_parameter("rows", range(2, MAX_ARRAY_SIDE + 1))
        self._check_parameter("columns", range(1, MAX_ARRAY_SIDE + 1))
        self._check_parameter("activation_bits", range(MIN_BITS, MAX_BITS + 1))
        self._check_parameter("weight_bits", range(MIN_BITS, MAX_BITS + 1))
        product_bits = self.activation_bits + self.weight_bits
        self._check_parameter("accumulator_bits", range(product_bits, MAX_ACCUMULATOR_BITS + 1))
        self._check_parameter("bus_bits", (32, 64, 128))
        self._check_parameter("input_words", _list_powers_of_two(256, MAX_BUFFER_WORDS))
        self._check_parameter("patch_pixels", _list_powers_of_two(4, 1 << isa.COUNT_BITS))
        self._check_parameter("accumulator_depth", _list_powers_of_two(4, 1 << isa.COUNT_BITS))
        if self.cell == "paired" and self.rows % 2:
            raise SystolixError(f"core: paired cells need an even number of rows, not {self.rows}")

        self._resolve_defaults()
        self._check_parameter("lanes", (1, 2, 4, 8))
        self._check_parameter("scratch_words", range(MAX_BUFFER_WORDS + 1))
        self._check_parameter("weight_tiles", range(4, _MAX_WEIGHT_TILES + 1))
        if self.columns % self.lanes:
            raise SystolixError(f"core: lanes ({self.lanes}) must divide columns ({self.columns})")
        if self.lanes > self.rows:
            raise SystolixError(f"core: lanes ({self.lanes}) must not exceed rows ({self.rows})")
        if self.lanes * MAX_BITS > self.bus_bits:
            raise SystolixError(
                f"core: a {self.bus_bits}-bit bus carries at most "
                f"{self.bus_bits // MAX_BITS} lanes, not {self.lanes}"
            )

    def _resolve_defaults(self) -> None:
        """Resolve `_AUTO` values. Small arrays target small FPGAs, so get smaller buffers."""
        size_ratio = min(self.macs_per_cycle / _FULL_ARRAY_MACS, 1)
        filtering = size_ratio == 1 if self.filtering is _AUTO else self.filtering
        if filtering not in (True, False):
            raise SystolixError(f"core: filtering is true or false, not {filtering!r}")
        object.__setattr__(self, "filtering", bool(filtering))
        max_lanes = min(self.rows, self.bus_bits // MAX_BITS)
        buffer_words = int(size_ratio * _FULL_BUFFER_BYTES) // self.activation_bytes // 1024 * 1024
        winograd_weight_rows = _BLOCK_RAM_DEPTH * winograd.KERNEL_SIZE**2
        defaults = {
            "lanes": next(
                count for count in (8, 4, 2, 1) if count <= max_lanes and self.columns % count == 0
            ),
            "scratch_words": max(0, buffer_words - self.input_words),
            "weight_tiles": min(winograd_weight_rows // self.rows, _MAX_WEIGHT_TILES)
            if self.has_winograd
            else 256,
        }
        for name, value in defaults.items():
            if getattr(self, name) is _AUTO:
                object.__setattr__(self, name, value)

    def _check_parameter(self, name: str, allowed: range | tuple[int, ...]) -> None:
        """Raise unless the parameter `name` is an integer in `allowed`, and store it as an int."""
        value = getattr(self, name)
        if not is_integer(value) or int(value) not in allowed:
            is_range = isinstance(allowed, range)
            expected = f"{allowed[0]} to {allowed[-1]}" if is_range else f"one of {allowed}"
            hint = "; write it as a number, without quotes" if isinstance(value, str) else ""
            raise SystolixError(f"core: {name} must be {expected}, not {value!r}{hint}")
        # A numpy integer would overflow in a shift, and change the fingerprint by its repr.
        object.__setattr__(self, name, int(value))

    @cached_property
    def has_winograd(self) -> bool:
        """Whether Winograd hardware is built. It needs `filtering` and narrow enough words."""
        widest = max(self.activation_bits, self.weight_bits)
        return self.filtering and widest <= winograd.MAX_WORD_BITS

    @cached_property
    def bus(self) -> BusSize:
        return BusSize(self.bus_bits)

    @cached_property
    def activations(self) -> ActivationSize:
        return ActivationSize(
            min_words=self.input_words + self.scratch_words,
            word_bits=self.activation_bits,
            beat_words=self.bus_bytes // self.activation_bytes,
            fetch_words=self.rows,
        )

    @cached_property
    def im2col_tile(self) -> Im2colTileSize:
        return Im2colTileSize(
            positions=self.patch_pixels,
            words=self.rows,
            depthwise_words=self.depthwise_channels,
            word_bits=self.array.activation_bits,
            has_winograd=self.has_winograd,
        )

    @cached_property
    def weights(self) -> WeightSize:
        return WeightSize(
            rows=self.weight_tiles * self.rows,
            columns=self.columns,
            word_bits=self.weight_bits,
            has_winograd=self.has_winograd,
        )

    @cached_property
    def array(self) -> ArraySize:
        # Either operand may be unsigned. A Winograd-transformed operand is a sum of four
        # activations or of nine weights.
        activation, weight = (1 << self.activation_bits) - 1, (1 << self.weight_bits) - 1
        return ArraySize(
            rows=self.rows,
            columns=self.columns,
            paired=self.cell == "paired",
            max_activation=4 * activation if self.has_winograd else activation,
            max_weight=9 << self.weight_bits - 1 if self.has_winograd else weight,
            sum_bits=self.accumulator_bits,
        )

    @cached_property
    def accumulators(self) -> AccumulatorSize:
        return AccumulatorSize(
            bits=self.accumulator_bits,
            depth=self.accumulator_depth,
            banks=winograd.OUTPUT_COUNT if self.has_winograd else 2,
            columns=self.columns,
            depthwise_columns=self.depthwise_channels,
            lanes=self.lanes,
            digit_bits=self.weight_bits,
            compared_bits=self.activation_bits + 1,
        )

    @cached_property
    def lane(self) -> LaneSize:
        return LaneSize(self.accumulator_bits, select_precision(self.activation_bits))

    @property
    def macs_per_cycle(self) -> int:
        return self.rows * self.columns

    @property
    def multipliers(self) -> int:
        if self.cell == "plain":
            return self.macs_per_cycle
        return self.rows // 2 * (self.columns + 1)

    @cached_property
    def depthwise_channels(self) -> int:
        """The maximum channel count of a depthwise pass, in whole groups of `lanes`."""
        return min(self.rows, self.columns) // self.lanes * self.lanes

    @property
    def bus_bytes(self) -> int:
        return self.bus_bits // 8

    @cached_property
    def activation_bytes(self) -> int:
        return get_word_bytes(self.activation_bits)

    @property
    def weight_bytes(self) -> int:
        return get_word_bytes(self.weight_bits)

    @cached_property
    def weight_row_bytes(self) -> int:
        """The size in memory of one row of weights, padded to whole beats."""
        return self.bus.count_beats(self.weights.row_bytes) * self.bus_bytes

    @cached_property
    def constant_group_bytes(self) -> int:
        """The size in memory of the constants of `lanes` channels, padded to whole beats."""
        return self.bus.count_beats(self.lanes * self.lane.constant_bytes) * self.bus_bytes

    @property
    def fingerprint(self) -> int:
        """A CRC-32 of the ISA version and the parameters. A program's header must match it."""
        return zlib.crc32(repr((isa.VERSION, *astuple(self))).encode())


def is_integer(value: object) -> bool:
    """Return whether `value` is a Python or numpy integer, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def _list_powers_of_two(minimum: int, maximum: int) -> tuple[int, ...]:
    return tuple(
        1 << exponent for exponent in range(minimum.bit_length() - 1, maximum.bit_length())
    )
