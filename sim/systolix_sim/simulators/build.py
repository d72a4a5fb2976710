"""The inputs and result of a testbench build, common to Verilator and Icarus."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..design import Design

BENCH_TOP = "systolix_bench"
_TESTBENCH_DIRECTORY = Path(__file__).parents[1] / "testbench"


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    waves: bool = False
    coverage: bool = False
    install: bool = True


@dataclass(frozen=True, kw_only=True)
class Build:
    """The command and environment that start a built testbench."""

    version: str
    command: tuple[str | Path, ...]
    heartbeat_cycles: int
    """The number of cycles simulated in about one second."""
    environment: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, Path] = field(default_factory=dict)
    """The symbolic links to create in its working directory: targets by name."""


def collect_sources(design: Design, *suffixes: str) -> dict[str, bytes]:
    """Read the testbench files with `suffixes` and the design's files, by relative build path."""
    bench = (
        path for suffix in suffixes for path in sorted(_TESTBENCH_DIRECTORY.glob(f"*{suffix}"))
    )
    sources = {f"bench/{path.name}": path.read_bytes() for path in bench}
    return sources | {f"rtl/{name}": text for name, text in design.sources.items()}
