"""`make coverage`: measures the checks' coverage of the core's Verilog with Verilator."""

import re
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import click

from mutation.stimulus import CHECKS, CORE
from systolix_sim.bench import Bench
from systolix_sim.design import Design

MIN_LINE_COVERAGE = 0.95
KINDS = ("line", "branch", "toggle")


@dataclass(frozen=True)
class CoveragePoint:
    kind: str
    module: str
    line: int
    description: str
    reached: bool


def measure_coverage():
    design = Design.generated(CORE)
    (verilog,) = design.sources.values()
    with tempfile.TemporaryDirectory() as directory:
        counts = Path(directory) / "coverage.dat"
        with Bench(design, coverage=counts) as bench:
            for check in CHECKS.values():
                check(bench)
        return list(read_points(counts.read_text(), verilog.decode().split("\n")))


def read_points(counts, source):
    for keys, count in re.findall(r"^C '(.*)' (\d+)$", counts, re.MULTILINE):
        fields = dict(entry.split("\2", 1) for entry in keys.split("\1")[1:])
        kind, module = fields["page"].removeprefix("v_").split("/")
        line = int(fields["l"])
        description = f"{fields['o']}: {source[line - 1].strip()}"
        yield CoveragePoint(kind, module, line, description, int(count) > 0)


def count_covered(points, kind):
    reached = [point.reached for point in points if point.kind == kind]
    return sum(reached), len(reached)


def _format_row(title, points):
    counts = (count_covered(points, kind) for kind in KINDS)
    cells = (
        f"{reached}/{total} {reached / total:6.1%}" if total else "" for reached, total in counts
    )
    return f"{title:48}" + "".join(f"{cell:>22}" for cell in cells)


@click.command(help=__doc__)
@click.option("--missed", type=click.Choice(KINDS), help="List the points of a kind not reached.")
def main(missed):
    points = measure_coverage()
    by_module = defaultdict(list)
    for point in points:
        by_module[point.module].append(point)
        if point.kind == missed and not point.reached:
            click.echo(f"{point.module}:{point.line}: {point.description}")
    click.echo(" " * 48 + "".join(f"{kind:>22}" for kind in KINDS))
    for title, group in (*sorted(by_module.items()), ("all", points)):
        click.echo(_format_row(title, group))
    reached, lines = count_covered(points, "line")
    sys.exit(reached < MIN_LINE_COVERAGE * lines)


if __name__ == "__main__":
    main()
