"""Binary fixed-point formats, with the rounding and overflow modes that convert values to them."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..support.arguments import validate_fields
from ..support.errors import SystolixError

if TYPE_CHECKING:
    from fxpmath import Fxp

MIN_BITS = 2
MAX_BITS = 16
MAX_FRAC = 400
"""Far beyond float32's range, yet the product of two scales still fits a float64."""
_MAX_FLOAT32_FRAC = 100

Array = NDArray[Any]
IntArray = NDArray[np.signedinteger]
FloatArray = NDArray[np.floating]
IntegralArray = NDArray[Any]
"""Integer values, in an integer dtype or, where that is exact and faster, a float dtype."""

_FXP_NOTATION = re.compile(r"fxp-(?P<sign>[su])(?P<bits>\d{1,9})/(?P<frac>[+-]?\d{1,9})")
_Q_NOTATION = re.compile(
    r"(?P<sign>[suq]|uq|qu)(?P<integer_bits>-?\d{1,9})(\.(?P<frac>[+-]?\d{1,9}))?"
)


class _ParsableEnum(StrEnum):
    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(str(text).strip().lower())
        except ValueError:
            kind = cls.__name__.lower()
            raise SystolixError(f"{kind} is one of {', '.join(cls)}, not {text!r}") from None


class Rounding(_ParsableEnum):
    """Rounding modes, named as in fxpmath. `AROUND` is round to nearest, ties to even."""

    TRUNC = "trunc"
    FLOOR = "floor"
    CEIL = "ceil"
    AROUND = "around"
    NEAREST_POSINF = "nearest_posinf"
    NEAREST_AWAY = "nearest_away"
    NEAREST_ZERO = "nearest_zero"
    NEAREST_NEGINF = "nearest_neginf"

    @classmethod
    def _missing_(cls, value: object) -> Rounding | None:
        return cls.TRUNC if value == "fix" else None


class Overflow(_ParsableEnum):
    SATURATE = "saturate"
    WRAP = "wrap"


@dataclass(frozen=True, kw_only=True)
class Format:
    """A fixed-point format: a quantized integer `q` of `bits` bits represents `q * 2**-frac`."""

    signed: bool
    bits: int
    frac: int

    def __post_init__(self) -> None:
        validate_fields(self)
        if not MIN_BITS <= self.bits <= MAX_BITS:
            raise SystolixError(f"a format has {MIN_BITS} to {MAX_BITS} bits, not {self.bits}")
        if abs(self.frac) > MAX_FRAC:
            raise SystolixError(
                f"a format has {-MAX_FRAC} to {MAX_FRAC} fraction bits, not {self.frac}"
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read fxpmath's notations: `fxp-s8/4`, `Q4.4` (which counts the sign), `UQ4.4`."""
        # fxpmath's own parser ignores trailing text, and so would read "Q4,4" as Q4.0.
        normalized = str(text).strip().lower()
        if match := _FXP_NOTATION.fullmatch(normalized):
            return cls(
                signed=match["sign"] == "s", bits=int(match["bits"]), frac=int(match["frac"])
            )
        if match := _Q_NOTATION.fullmatch(normalized):
            frac = int(match["frac"] or 0)
            return cls(
                signed="u" not in match["sign"], bits=int(match["integer_bits"]) + frac, frac=frac
            )
        raise SystolixError(f"{text!r} is not a format: write one like fxp-s8/4, fxp-u8/4 or Q4.4")

    def __str__(self) -> str:
        return f"fxp-{'s' if self.signed else 'u'}{self.bits}/{self.frac}"

    @property
    def quant_min(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def quant_max(self) -> int:
        return (1 << self.bits - self.signed) - 1

    @property
    def scale(self) -> float:
        """The value of one least significant bit."""
        return 2.0**-self.frac

    @property
    def min_value(self) -> float:
        return self.quant_min * self.scale

    @property
    def max_value(self) -> float:
        return self.quant_max * self.scale

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest signed integer type that holds `quant_min` to `quant_max`."""
        return np.min_scalar_type(-self.quant_max - 1)

    def apply_overflow(
        self, integers: IntegralArray, overflow: Overflow = Overflow.SATURATE
    ) -> IntArray:
        """Saturate or wrap `integers` of any magnitude to the format's range."""
        if overflow == Overflow.WRAP:
            integers = integers % (1 << self.bits)
            integers = np.where(integers > self.quant_max, integers - (1 << self.bits), integers)
        quantized_values: IntArray = np.empty_like(integers, self.dtype)
        np.clip(integers, self.quant_min, self.quant_max, out=quantized_values, casting="unsafe")
        return quantized_values

    def encode(self, values: ArrayLike) -> IntArray:
        """Quantize `values`: round to nearest with ties to even, then saturate."""
        float_values = np.asarray(values)
        with np.errstate(over="ignore"):
            scaled_values = np.multiply(
                float_values, 2.0**self.frac, dtype=self._get_float_dtype(float_values.dtype)
            )
        return self.apply_overflow(np.rint(scaled_values))

    def decode(self, quantized_values: ArrayLike) -> FloatArray:
        """Dequantize exactly, to float32, or to float64 if `frac` is too extreme for float32."""
        dtype = self._get_float_dtype(np.dtype("f4"))
        return np.asarray(np.multiply(np.asarray(quantized_values), self.scale, dtype=dtype))

    def to_fxp(self, quantized_values: ArrayLike) -> Fxp:
        from fxpmath import Fxp

        raw = np.asarray(quantized_values, np.int64)
        return Fxp(raw, signed=self.signed, n_word=self.bits, n_frac=self.frac, raw=True)

    def _get_float_dtype(self, input_dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.result_type(
            input_dtype, np.float32 if abs(self.frac) <= _MAX_FLOAT32_FRAC else np.float64
        )
