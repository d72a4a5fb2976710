"""A command's console output: results on stdout, and notes and progress on stderr."""

import logging
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from systolix_model.support.names import abbreviate_names
from systolix_model.support.progress import Progress
from systolix_model.support.text import escape_unprintable

from . import progress
from .formatting import format_core, format_on_chip_features

if TYPE_CHECKING:
    from systolix import CoreConfig

_LOGGERS = ("systolix", "systolix_sim", "systolix_hw", "systolix_model")
_UNLIMITED_WIDTH = 1000
_LABEL_WIDTH = 14
_TABLE_WIDTH = 100
_MIN_NAME_WIDTH = 16


class Terminal(logging.Handler):
    """Prints plain text, never rich markup. As a log handler, it prints and collects API notes."""

    def __init__(self, *, results_on_stderr: bool = False) -> None:
        super().__init__(logging.INFO)
        self._results = _make_console(stderr=results_on_stderr)
        self._diagnostics = _make_console(stderr=True)
        self.notes: list[str] = []

    @contextmanager
    def show_progress(self) -> Iterator[Progress]:
        """Display logged notes and progress inside the context. Yields the progress callback."""
        loggers = [logging.getLogger(name) for name in _LOGGERS]
        for logger in loggers:
            logger.setLevel(logging.INFO)
            logger.addHandler(self)
        try:
            with progress.display_progress(self._diagnostics) as report:
                yield report
        finally:
            for logger in loggers:
                logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.print_note(record.getMessage())

    def print_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)
            _print_wrapped(self._diagnostics, Text("note: "), note, style="yellow")

    def print_line(self, line: str) -> None:
        _print_wrapped(self._results, Text(), line)

    def print_field(self, label: str, value: str) -> None:
        """Print an indented `label value` line, which details the preceding result line."""
        _print_wrapped(self._results, _format_label(label), value)

    def print_core(self, config: CoreConfig, mhz: float | None = None) -> None:
        self.print_field("core", format_core(config) + (f", at {mhz:g} MHz" if mhz else ""))
        self.print_field("on-chip", format_on_chip_features(config))

    def print_unwrapped_field(self, label: str, value: str) -> None:
        """Print a field without wrapping, so that a command or path can be pasted."""
        self._results.print(Text.assemble(_format_label(label), escape_unprintable(value)))

    def print_written_paths(self, *paths: Path | None) -> None:
        for path in paths:
            if path and path.exists():
                self.print_unwrapped_field("wrote", str(path))

    def print_legend(self, line: str) -> None:
        _print_wrapped(self._results, Text(), line, style="dim")

    def print_verdict(self, passed: bool, line: str) -> None:
        status = ("PASSED", "bold green") if passed else ("FAILED", "bold red")
        _print_wrapped(self._results, Text.assemble(status, " "), line)

    def print_layer_table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
    ) -> None:
        """Print a table, abbreviating the names in its first column to fit `_TABLE_WIDTH`."""
        cells = list(rows)
        lines_without_names = self._render_table(
            headings, [["", *row[1:]] for row in cells], text_columns, padding=0
        )
        used_width = _get_max_width(lines_without_names) - len(headings[0])
        abbreviations = abbreviate_names(
            (row[0] for row in cells), max(_TABLE_WIDTH - used_width, _MIN_NAME_WIDTH)
        )
        self.print_table(
            headings, ([abbreviations[name], *rest] for name, *rest in cells), text_columns
        )
        if any(
            abbreviation != escape_unprintable(name) for name, abbreviation in abbreviations.items()
        ):
            self.print_legend("Names with … are abbreviated; --json has the full names.")

    def print_table(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
    ) -> None:
        """Print a table whose first `text_columns` columns are left-aligned, and the rest
        right-aligned.

        Cells never wrap. If the table is too wide, the padding is removed, and a first cell that is
        still too long is printed on a separate line above its row.
        """
        cells = [list(map(escape_unprintable, row)) for row in rows]
        lines = self._render_table(headings, cells, text_columns, padding=1)
        if _get_max_width(lines) > min(self._results.width, _TABLE_WIDTH):
            lines = self._render_table(headings, cells, text_columns, padding=0)
        if text_columns and (excess_width := _get_max_width(lines) - self._results.width) > 0:
            max_name_width = max(len(headings[0]), max(len(row[0]) for row in cells) - excess_width)
            split_rows = []
            for name, *rest in cells:
                split_rows += [[name, *rest]] if len(name) <= max_name_width else [[], ["", *rest]]
            name_lines = (Text(row[0]) for row in cells if len(row[0]) > max_name_width)
            lines = self._render_table(headings, split_rows, text_columns, padding=0)
            lines = [line or next(name_lines) for line in lines]
        for line in lines:
            self._results.print(line)

    def _render_table(
        self, headings: Sequence[str], rows: list[list[str]], text_columns: int, *, padding: int
    ) -> list[Text]:
        table = Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, padding, 0, 0)
        )
        for index, heading in enumerate(headings):
            table.add_column(heading, justify="left" if index < text_columns else "right")
        for row in rows:
            table.add_row(*row)
        render_options = self._results.options.update(width=_UNLIMITED_WIDTH)
        lines = [
            Text.assemble(*((segment.text, segment.style or "") for segment in line))
            for line in self._results.render_lines(table, render_options, pad=False)
        ]
        for line in lines:
            line.rstrip()
        return lines


def _get_max_width(lines: list[Text]) -> int:
    return max(line.cell_len for line in lines)


def _format_label(label: str) -> Text:
    return Text(f"  {label}".ljust(_LABEL_WIDTH), "dim")


def _print_wrapped(console: Console, prefix: Text, line: str, style: str | None = None) -> None:
    """Print `prefix` and `line`: word-wrapped with a hanging indent on a TTY, else on one line."""
    lines = [escape_unprintable(line)]
    if console.file.isatty():
        text_width = max(1, console.width - len(prefix))
        lines = textwrap.wrap(lines[0], text_width, break_long_words=False, break_on_hyphens=False)
    console.print(Text.assemble(prefix, f"\n{' ' * len(prefix)}".join(lines)), style=style)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # rich would exit with 1, which here means that a check failed.
        raise BrokenPipeError


def _make_console(*, stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _UNLIMITED_WIDTH
    return _Console(
        file=stream, width=width, markup=False, emoji=False, highlight=False, soft_wrap=True
    )
