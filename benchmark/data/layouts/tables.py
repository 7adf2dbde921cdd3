"""Read a table, such as a CSV, that names image or video files and gives their labels."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from lcabench.benchmark.data.listing import is_media, printable
from lcabench.benchmark.errors import InputError

DELIMITERS = ("\t", ";", ",", "|")
LABEL_HEADINGS = re.compile(r"(class|label|category|target|synset)(s|es)?[ _]?(name|id|index)?")
SPLIT_HEADINGS = re.compile(r"(data ?)?(split|set)|subset|partition|usage")
NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-")
MAX_TABLE_BYTES = 2**28
NAMED_COLUMNS = 12


class FileFinder:
    """Finds files by a cell that holds their name or path, in any case and with or without the suffix."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self._by_tail: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_whole: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in files:
            for spelling in (path, path.with_suffix("")):
                parts = _parts(str(spelling.relative_to(root)))
                self._by_whole[parts].append(path)
                for start in range(len(parts)):
                    self._by_tail[parts[start:]].append(path)

    def find(self, cell: str) -> list[Path]:
        parts = _parts(cell)
        if found := self._by_whole.get(parts) or self._by_tail.get(parts):
            return found
        tails = (parts[start:] for start in range(1, len(parts)))  # of a path from another machine
        return next((self._by_whole[tail] for tail in tails if tail in self._by_whole), [])


class TableRow(NamedTuple):
    line: int
    cells: dict[int, str]  # those that are not empty, by column


@dataclass(frozen=True)
class LabelTable:
    path: Path
    headings: dict[int, str]  # empty if the table has none
    rows: list[TableRow]
    file_column: int

    @property
    def split_column(self) -> int | None:
        return next((column for column, name in self.headings.items() if SPLIT_HEADINGS.fullmatch(name.lower())), None)

    @property
    def other_columns(self) -> list[int]:
        columns = self.headings.keys() or {column for row in self.rows for column in row.cells}
        return sorted(columns - {self.file_column, self.split_column})

    def label_column(self, wanted: str | None) -> int | None:
        """It is None for a bare list of files."""
        others = self.other_columns
        if not self.headings or not others:
            return next((column for column in others if column > self.file_column), next(iter(others), None))
        names = {column: self.headings[column].lower() for column in others}
        if wanted:
            chosen = [column for column in others if names[column] == wanted.strip().lower()]
        else:
            chosen = [column for column in others if LABEL_HEADINGS.fullmatch(names[column])] or others
        if len(chosen) != 1:
            columns = ", ".join(self.headings[column] for column in others[:NAMED_COLUMNS])
            raise InputError(f"The labels in {self.path} are unclear. Pass --label-column with one of: {columns}.")
        return chosen[0]


def label_in(cell: str) -> str | None:
    if cell.lower() in NO_LABEL:
        return None
    if whole_number := re.fullmatch(r"(\d+)([.,]0+)?", cell):  # spreadsheets and pandas may write 3 as 3.0
        return str(int(whole_number[1]))
    return cell


def read(path: Path, finder: FileFinder) -> LabelTable | None:
    """The table, or None if it names none of the files."""
    rows = _rows(path)
    if (file_column := _file_column(rows, finder)) is None:
        return None
    rows = [row for row in rows if file_column in row.cells]
    first = next(place for place, row in enumerate(rows) if finder.find(row.cells[file_column]))
    # Titles, headings and rows whose files are missing may all come before the first file that is there.
    above = [row for row in rows[:first] if not is_media(Path(row.cells[file_column]))]
    candidates = [row for row in above if len(row.cells) > 1 or len(rows[first].cells) == 1]
    with_known_heading = [row for row in candidates if any(map(_is_label_heading, row.cells.values()))]
    header = (with_known_heading or sorted(candidates, key=lambda row: -len(row.cells)) or [TableRow(0, {})])[0]
    rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
    if is_media(Path(next(row for row in rows if finder.find(row.cells[file_column])).cells[file_column])):
        rows = [row for row in rows if _names_a_file(row.cells[file_column], finder)]  # not totals or notes
    if header.cells:
        _refuse_overflow(path, header, rows)
    return LabelTable(path, header.cells, rows, file_column)


def _refuse_overflow(path: Path, header: TableRow, rows: list[TableRow]) -> None:
    if overflowing := next((row for row in rows if max(row.cells) > max(header.cells)), None):
        raise InputError(
            f"Line {overflowing.line} of {path} has more cells than there are headings. "
            "Give each column a heading, and put quotes around a label that holds a comma."
        )


def _names_a_file(cell: str, finder: FileFinder) -> bool:
    return is_media(Path(cell)) or bool(finder.find(cell))


def _is_label_heading(cell: str) -> bool:
    return bool(LABEL_HEADINGS.fullmatch(cell.lower()))


def _rows(path: Path) -> list[TableRow]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is larger than {MAX_TABLE_BYTES // 2**20} MB, which is too large for labels.")
    try:
        text = path.read_text("utf-8-sig")
        lines = text.splitlines()
        counts = {delimiter: sum(delimiter in line for line in lines) for delimiter in DELIMITERS}
        delimiter = max(counts, key=counts.__getitem__)
        if 2 * counts[delimiter] < sum(map(bool, lines)):
            # A plain list has a file on each line, and perhaps a label after its suffix.
            text, delimiter = re.sub(r"(?m)(\.\w{3,4}) +(\S+) *$", r"\1\t\2", text), "\t"
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        cleaned = ((reader.line_num, [unicodedata.normalize("NFC", cell.strip()) for cell in row]) for row in reader)
        return [TableRow(line, {column: cell for column, cell in enumerate(row) if cell}) for line, row in cleaned]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{path} is not a table in UTF-8. Save it as CSV UTF-8, or move it away if it holds no labels."
        ) from error


def _file_column(rows: list[TableRow], finder: FileFinder) -> int | None:
    """The column that names the most files. Labels and row numbers can also match files with numbers for names."""
    matches: dict[int, set[str]] = defaultdict(set)
    for row in rows:
        for column, cell in row.cells.items():
            if finder.find(cell):
                matches[column].add(cell)
    top = next((row.cells for row in rows if row.cells), {})

    def fitness(column: int) -> tuple[bool, bool, int]:
        has_suffixes = any(is_media(Path(cell)) for cell in matches[column])
        return has_suffixes, column in top and not _is_label_heading(top[column]), len(matches[column])

    return max(sorted(matches), key=fitness, default=None)


def _parts(path: str) -> tuple[str, ...]:
    return PurePath(printable(path).replace("\\", "/").casefold()).parts
