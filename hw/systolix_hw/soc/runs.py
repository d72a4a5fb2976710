"""Runs samples on a real or simulated board, and compares its outputs with the golden model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from systolix_model import golden
from systolix_model.formats import FloatArray
from systolix_model.graph.fixed import FixedNetwork
from systolix_model.support.progress import Progress

from .monitor import BoardError, Monitor
from .package import Package


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The firmware's report for one sample."""

    cycles: int
    """Core cycles, summed over all programs."""
    microseconds: int | None
    """The time from the sample being in memory to the top class, including the CPU's work."""
    top_class: int | None
    percent: int | None
    """The probability of `top_class`, if the model ends in a Softmax."""
    lines: tuple[str, ...]
    """Every line that the firmware printed."""


@dataclass(frozen=True, kw_only=True)
class Answers:
    """False if the board failed, or an output or class differed from the golden model's."""

    answers: tuple[Answer, ...]
    failure: str | None
    core_mhz: float

    @property
    def passed(self) -> bool:
        return self.failure is None

    def __bool__(self) -> bool:
        return self.passed

    @property
    def cycles(self) -> int | None:
        """The mean core cycles per sample."""
        return round(np.mean([answer.cycles for answer in self.answers])) if self.answers else None

    @property
    def per_second(self) -> float | None:
        return self.core_mhz * 1e6 / self.cycles if self.cycles else None


def run_samples(
    monitor: Monitor,
    package: Package,
    fixed: FixedNetwork,
    batches: Iterable[FloatArray],
    progress: Progress,
    *,
    from_reset: bool = False,
) -> Answers:
    """Load `package` unless the board has it, then run samples until the first failure.

    With `from_reset`, first wait for the monitor to boot.
    """
    answers: list[Answer] = []
    failure, stage = None, "before the first sample"
    try:
        if from_reset:
            monitor.wait_for_start(package.description.patience_seconds)
        if (
            monitor.read_memory(package.description.ram_address, len(package.load_marker))
            != package.load_marker
        ):
            for address, data in package.iter_load_writes():
                monitor.write_memory(address, data)
        for sample in (batch_sample for batch in batches for batch_sample in batch):
            stage = f"sample {len(answers)}"
            progress("Running samples", len(answers), None)
            answers.append(_run_sample(monitor, package, fixed, sample[None]))
    except BoardError as error:
        failure = f"{stage}: {error}"
    core_mhz = package.description.core_hz / 1e6
    return Answers(answers=tuple(answers), failure=failure, core_mhz=core_mhz)


def _run_sample(monitor: Monitor, package: Package, fixed: FixedNetwork, x: FloatArray) -> Answer:
    tensors = golden.run(fixed, x)
    input_writes = list(package.iter_input_writes(tensors))
    lines = monitor.call_function(
        package.entry_address, input_writes, package.description.patience_seconds
    )
    report = {
        name: int(value) for name, value in re.findall(r"(?m)^(\w+): (\d+)$", "\n".join(lines))
    }
    if "cycles" not in report:
        raise BoardError("the firmware did not print its cycles")

    for name, buffer in package.description.outputs.items():
        quantized_values = buffer.unpack_values(
            monitor.read_memory(package.get_address(buffer.offset), buffer.size)
        )
        if mismatch_count := np.count_nonzero(quantized_values.ravel() != tensors[name].ravel()):
            raise BoardError(
                f"{mismatch_count:,} of the {quantized_values.size:,} values "
                f"of {name!r} are not the golden model's"
            )
    scores, top_class = tensors[fixed.network.outputs[0]].ravel(), report.get("class")
    if top_class is not None and top_class not in np.flatnonzero(scores == scores.max()):
        raise BoardError(f"the class is {top_class}, and the golden model's is {scores.argmax()}")
    return Answer(
        cycles=report["cycles"],
        microseconds=report.get("microseconds"),
        top_class=top_class,
        percent=report.get("percent"),
        lines=tuple(lines),
    )
