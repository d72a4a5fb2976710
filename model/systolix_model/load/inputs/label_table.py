"""A text table of labels, matched to image files through the column that holds their names."""

import csv
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

from ...support.errors import SystolixError, wrap_read_errors
from .sources import IMAGE_SUFFIXES

LABEL_HEADINGS = frozenset({"label", "labels", "class", "class_id", "target", "category", "y"})
FILE_HEADINGS = frozenset({"file", "filename", "file_name", "name", "path", "image", "image_id"})
"""These only break a tie between columns that match the same number of files."""
DELIMITERS = ",;\t| "

PathParts = tuple[str, ...]


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def parse_label(self, column: int) -> int:
        text = self.get_cell(column)
        if (label := _parse_class_number(text)) is None:
            raise SystolixError(
                f"line {self.line_number}: the label {text!r} is not a class number"
            )
        return label


@dataclass(frozen=True)
class LabelTable:
    rows: list[Row]
    columns: list[int]
    """The indices of the columns that are not empty."""
    headings: dict[int, str]
    """By column index. Empty unless a row has one of `LABEL_HEADINGS`."""
    label_column: int | None
    """`None` if no heading identifies it; there are then at most two columns."""

    @classmethod
    def from_file(cls, path: Path) -> LabelTable:
        with wrap_read_errors(path, "a UTF-8 table of labels"):
            rows = _split_rows(path.read_text(encoding="utf-8-sig").splitlines())
        headings: dict[int, str] = {}
        label_columns: list[int] = []
        for index, row in enumerate(rows):
            names = ["_".join(cell.lower().split()) for cell in row.cells]
            if label_columns := [
                position for position, name in enumerate(names) if name in LABEL_HEADINGS
            ]:
                headings, rows = dict(enumerate(names)), rows[index + 1 :]
                break
        if len(label_columns) > 1:
            raise SystolixError("several columns could be the labels; keep one, headed 'label'")
        # A column counts even if only its heading is filled: its file names are then missing.
        cells = [*headings.items(), *(pair for row in rows for pair in enumerate(row.cells))]
        columns = sorted({column for column, cell in cells if cell})
        if not headings and rows and set(map(_parse_class_number, rows[0].cells)) == {None}:
            rows = rows[1:]
        if not rows:
            raise SystolixError("it holds no labels")
        if not headings and len(columns) > 2:
            raise SystolixError("it has several columns; head that of the class numbers 'label'")
        return cls(rows, columns, headings, next(iter(label_columns), None))

    def get_labels_of_array(self) -> list[int]:
        """Return the labels in row order, unless a column shows that this could be wrong."""
        if any(map(self._has_image_names, self.columns)):
            raise SystolixError(
                "it labels image files by name, and the samples of an array have no names; "
                "give the images, or only the labels, in the order of the array"
            )
        label_column = self.columns[-1] if self.label_column is None else self.label_column
        for column in sorted(set(self.columns) - {label_column}):
            numbers = [_parse_class_number(row.get_cell(column)) for row in self.rows]
            if self.label_column is None and None not in numbers and len({*numbers}) < len(numbers):
                raise SystolixError("either column could be the labels; head the right one 'label'")
            indices = list(range(len(numbers)) if 0 in numbers else range(1, len(numbers) + 1))
            if numbers != indices and set(numbers) == set(indices):
                raise SystolixError(
                    f"column {column + 1} numbers the samples out of order; sort the rows by it, "
                    "or remove it if they are already in the order of the array"
                )
        return [row.parse_label(label_column) for row in self.rows]

    def match_labels(self, files: Sequence[Path]) -> list[int]:
        """Return the label of each file. Only a table of one column is read in row order."""
        candidates = [column for column in self.columns if column != self.label_column]
        if not candidates or (self.label_column is None and len(candidates) == 1):
            return [row.parse_label(self.columns[0]) for row in self.rows]
        # A row number can equal a stem, as 7 does for 7.png, so columns of whole names come first.
        candidates = [
            column_index for column_index in candidates if self._has_image_names(column_index)
        ] or candidates
        indexes = {column: _NameIndex(self.rows, column) for column in candidates}
        names = [_list_suffixes(file.absolute()) for file in files]
        stems = [_list_suffixes(file.absolute().with_suffix("")) for file in files]
        keys = [name + stem for name, stem in zip(names, stems, strict=True)]
        ranks = {
            column: (
                sum(bool(index.find_rows(name)) for name in names),
                self.headings.get(column) in FILE_HEADINGS and any(map(index.find_rows, keys)),
                sum(bool(index.find_rows(key)) for key in keys),
            )
            for column, index in indexes.items()
        }
        best_rank = max(ranks.values())
        if not any(best_rank):
            raise SystolixError(
                f"it has no label for {files[0]}, as no column holds the images' file names; "
                "add one, or give only the labels, in the order of the files"
            )
        best = [column for column in candidates if ranks[column] == best_rank]
        results = []
        for column in best if self.headings else best[:1]:
            label_column = self.label_column
            if label_column is None:
                (label_column,) = set(self.columns) - {column}
            matches = [indexes[column].find_rows(key) for key in keys]
            results.append(_resolve_labels(files, matches, label_column))
        if any(result != results[0] for result in results):
            numbers = " and ".join(str(column + 1) for column in best)
            raise SystolixError(
                f"columns {numbers} both match the file names but give different labels; "
                "head only the right one 'file'"
            )
        return results[0]

    def _has_image_names(self, column: int) -> bool:
        suffixes = tuple(IMAGE_SUFFIXES)
        count = sum(row.get_cell(column).lower().endswith(suffixes) for row in self.rows)
        return 2 * count > len(self.rows)


class _NameIndex:
    """The rows of a table by the path in one column, and by each shorter suffix of that path."""

    def __init__(self, rows: list[Row], column: int) -> None:
        self._by_path: dict[PathParts, list[Row]] = {}
        self._by_suffix: dict[PathParts, list[Row]] = {}
        for row in rows:
            # A Windows path takes either kind of slash.
            for index, key in enumerate(_list_suffixes(PureWindowsPath(row.get_cell(column)))):
                (self._by_suffix if index else self._by_path).setdefault(key, []).append(row)

    def find_rows(self, keys: list[PathParts]) -> list[Row]:
        tables = (self._by_path, self._by_suffix)
        return next((table[key] for table in tables for key in keys if key in table), [])


def _list_suffixes(path: PurePath) -> list[PathParts]:
    """Longest first, in NFC: macOS may store in NFD a name that was typed in NFC."""
    parts = tuple(unicodedata.normalize("NFC", part) for part in path.parts)
    return [parts[start:] for start in range(len(parts))]


def _resolve_labels(files: Sequence[Path], matches: list[list[Row]], column: int) -> list[int]:
    """Require that the rows of each file agree, and that no row matches two files."""
    labels = []
    file_by_line: dict[int, Path] = {}
    for file, rows in zip(files, matches, strict=True):
        if not rows:
            raise SystolixError(f"it has no label for {file}")
        line, label = rows[0].line_number, rows[0].parse_label(column)
        if other := next((row for row in rows if row.parse_label(column) != label), None):
            raise SystolixError(f"lines {line} and {other.line_number} disagree on {file}")
        if (other_file := file_by_line.setdefault(line, file)) != file:
            raise SystolixError(f"line {line} could mean {other_file} or {file}")
        labels.append(label)
    return labels


def _split_rows(lines: list[str]) -> list[Row]:
    """Return the rows, without blank rows and comments."""
    lines_by_number = {
        line_number: line.strip(" ")
        for line_number, line in enumerate(lines, 1)
        if not line.startswith("#")
    }
    nonempty_lines = [line for line in lines_by_number.values() if line]
    common_delimiters = (
        delimiter
        for delimiter in DELIMITERS
        if 2 * sum(delimiter in line for line in nonempty_lines) > len(nonempty_lines)
    )
    table = csv.reader(
        lines_by_number.values(), delimiter=next(common_delimiters, ","), skipinitialspace=True
    )
    line_numbers = list(lines_by_number)
    rows = (
        Row(line_numbers[table.line_num - 1], [cell.strip() for cell in cells]) for cells in table
    )
    return [row for row in rows if any(row.cells)]


def _parse_class_number(text: str) -> int | None:
    """Also as `7.0` or `7e+00`, which pandas and numpy write. `7.000` may mean thousands."""
    try:
        number = float(text)
    except ValueError:
        return None
    is_class = 0 <= number < 1 << 31 and number.is_integer() and not text.endswith(".000")
    return int(number) if is_class and "_" not in text else None
