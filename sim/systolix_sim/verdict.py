"""The result of comparing the simulated RTL with the golden model, as `verify` returns it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, SupportsIndex, overload

from systolix_hw.spec.config import CoreConfig
from systolix_model.formats import FloatArray, Format

_AXES = ("plane", "row", "column")


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """One output value that differs. `image` is the sample index and `position` the spatial index.

    `expected` and `actual` are quantized values in `format`.
    """

    layer: str
    image: int
    channel: int
    position: tuple[int, ...]
    expected: int
    actual: int
    format: Format
    zero: int = 0
    gain: float = 1.0
    """With `zero`, the channel's inverse scale and zero point, if its tensor has them."""

    def __str__(self) -> str:
        location = {"layer": self.layer, "sample": self.image, "channel": self.channel}
        location |= zip(_AXES[len(_AXES) - len(self.position) :], self.position, strict=True)
        scale = self.format.scale / self.gain
        return (
            f"{', '.join(f'{axis} {index}' for axis, index in location.items())}: "
            f"expected {self.expected} ({(self.expected - self.zero) * scale:g}), "
            f"the RTL wrote {self.actual} ({(self.actual - self.zero) * scale:g})"
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Verdict:
    """The result of one verification. Truthy only if it passed.

    Counts are totals over all samples (`images`) and programs. Cycles run from start to interrupt.
    """

    name: str
    core: CoreConfig
    simulator: str
    seed: int | None
    """The seed that reproduces the run, or None if it had no random stress."""
    failure: str | None
    """A one-line description of the first failure, or None."""
    images: int
    programs: int
    """How many times the host must start the core for one batch."""
    outputs: int
    """The number of values compared."""
    constant: float | None
    """The expected value, if all outputs have the same one. A pass then proves little."""
    mismatches: int
    first_mismatch: Mismatch | None
    cycles: int
    active_cycles: int
    read_bytes: int
    written_bytes: int
    macs: int
    """The multiply-accumulates of the layers that ran on the core."""
    seconds: float
    values: Mapping[str, FloatArray] = field(repr=False)
    """The network's outputs as the RTL wrote them. Empty if a run did not finish."""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def multipliers(self) -> int:
        return self.core.multipliers

    @property
    def utilisation(self) -> float:
        """Useful MACs divided by the array's peak. Winograd convolution raises it up to 2.25."""
        return self.macs / (self.cycles * self.core.macs_per_cycle) if self.cycles else 0.0

    @property
    def macs_per_multiplier(self) -> float:
        """Useful MACs per multiplier per cycle."""
        return self.utilisation * self.core.macs_per_cycle / self.multipliers

    def check(self) -> None:
        """Raise `AssertionError` with `failure`, unless the verdict passed."""
        __tracebackhide__ = True
        if not self.passed:
            seed = "" if self.seed is None else f" (seed {self.seed})"
            raise AssertionError(f"{self.name}{seed}: {self.failure}")

    def summary(self) -> dict[str, Any]:
        """Return all fields but `values`, and the derived metrics, as JSON-compatible data."""
        derived = ("passed", "multipliers", "utilisation", "macs_per_multiplier")
        summary = {
            name: getattr(self, name) for name in (*derived, *vars(self)) if name != "values"
        }
        summary["core"] = asdict(self.core)
        if mismatch := self.first_mismatch:
            summary["first_mismatch"] = asdict(mismatch) | {"format": str(mismatch.format)}
        return summary


class Verdicts(list[Verdict]):
    """A list that is truthy only if it is non-empty and all verdicts passed. So are slices."""

    def __bool__(self) -> bool:
        return self.passed

    @overload
    def __getitem__(self, index: SupportsIndex) -> Verdict: ...
    @overload
    def __getitem__(self, index: slice) -> Verdicts: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Verdict | Verdicts:
        selection = super().__getitem__(index)
        return Verdicts(selection) if isinstance(selection, list) else selection

    def __add__(self, others: list[Verdict]) -> Verdicts:  # type: ignore[override]
        return Verdicts([*self, *others])

    @property
    def passed(self) -> bool:
        return len(self) > 0 and all(self)

    def check(self) -> None:
        """Raise `AssertionError` if the list is empty, or for the first failed verdict."""
        __tracebackhide__ = True
        if len(self) == 0:
            raise AssertionError("nothing was verified")
        for verdict in self:
            verdict.check()
