"""The counts that `scoreboard` accumulates while it compares the RTL with the golden model."""

from collections import Counter
from dataclasses import dataclass, field

from systolix_model.formats import FloatArray

from .verdict import Mismatch


@dataclass(kw_only=True, eq=False)
class RunStatistics:
    """Totals over consecutive samples. `merge` appends those of the following shard."""

    sample_count: int = 0
    output_count: int = 0
    mismatch_count: int = 0
    simulated_cycles: int = 0
    deployed_counts: Counter[str] = field(default_factory=Counter)
    """The run, cycle and byte counts of the deployed programs, excluding debug programs."""
    extremes: set[float] = field(default_factory=set)
    """Minima and maxima of expected tensors, collected until two values differ."""
    first_mismatch: Mismatch | None = None
    only_in_deployed: bool = False
    """Whether the first mismatch is absent from the debug program, which writes every layer."""
    run_failure: str | None = None
    values: list[dict[str, FloatArray]] = field(default_factory=list)
    """The network's outputs, for each group of samples."""

    def merge_statistics(self, later: RunStatistics) -> None:
        self.sample_count += later.sample_count
        self.output_count += later.output_count
        self.mismatch_count += later.mismatch_count
        self.simulated_cycles += later.simulated_cycles
        self.deployed_counts += later.deployed_counts
        self.extremes |= later.extremes
        self.values += later.values
        self.run_failure = later.run_failure
        if not self.first_mismatch:
            self.first_mismatch = later.first_mismatch
            self.only_in_deployed = later.only_in_deployed

    @property
    def constant(self) -> float | None:
        """The value of every expected output, or None if they differ or there is only one."""
        return min(self.extremes) if len(self.extremes) == 1 and self.output_count > 1 else None

    @property
    def failure(self) -> str | None:
        if self.first_mismatch:
            count = f"{self.mismatch_count:,} of {self.output_count:,}"
            hint = "; it was right with every layer written" if self.only_in_deployed else ""
            return f"{count} outputs differ, first at {self.first_mismatch}{hint}"
        if not self.run_failure and not self.deployed_counts["runs"]:
            return "nothing ran on the core: every layer runs on the host"
        return self.run_failure
