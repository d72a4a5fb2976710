"""Formats benchmark results as Markdown, and writes them into the manual and the README."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from systolix_model.support.files import replace_atomically

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "performance.md"
README = ROOT / "README.md"


@dataclass(frozen=True)
class Block:
    """The text between `<!-- bench: NAME -->` and the next `<!-- end -->`."""

    name: str
    text: str

    def write(self, page=PAGE):
        opening = f"<!-- bench: {self.name} -->\n"
        before, rest = page.read_text().split(opening)
        _write_page(page, f"{before}{opening}{self.text}\n\n{rest[rest.index('<!-- end -->') :]}")


@dataclass(frozen=True)
class Headline:
    """The row of the README's table that begins with `title`."""

    title: str
    systolix_value: str
    comparison: str

    @property
    def text(self):
        return _format_row((self.title, self.systolix_value, self.comparison))

    def write(self, page=README):
        before, rest = page.read_text().split(f"| {self.title} |")
        _write_page(page, before + self.text + rest[rest.index("\n") :])


@dataclass(frozen=True)
class Diagnostic:
    """A result that is printed, to help find slow paths, but not written to the manual."""

    text: str

    def write(self):
        pass


def format_table(heading, rows):
    """`heading` separates its columns with bars."""
    columns = heading.split(" | ")
    return "\n".join([_format_row(columns), "|---" * len(columns) + "|", *map(_format_row, rows)])


def make_machine_block():
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model_name[1] if model_name else platform.machine()
    return Block("machine", f"Times were taken on {psutil.cpu_count()} cores ({processor}).")


def format_duration(seconds):
    return f"{format_number(seconds * 1000)} ms" if seconds < 0.1 else f"{format_number(seconds)} s"


def format_number(value):
    """Two significant digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_megabytes(count):
    return f"{format_number(count / 1e6)} MB"


def _format_row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def _write_page(page, text):
    with replace_atomically(page) as temporary_path:
        temporary_path.write_text(text)
