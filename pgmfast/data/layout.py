"""Works out from its first lines how a text table is laid out: separator, title, header and decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple

from pgmfast.core.errors import FormatError, listing, warn
from pgmfast.core.labels import Label, Labels
from pgmfast.data.cells import BLANK_WORDS, Spelling, clean
from pgmfast.data.text import PathLike

_SEPARATORS = "\t;,|"  # a tie goes to the one that is rarer inside labels
_SAMPLE_ROWS, _SAMPLE_CELLS, _FEWEST_ROWS = 200, 20_000, 25
_FRACTION = re.compile(r"[+-]?(\d+|\d{1,3}(?:[,.\s]\d{3})+)(?P<mark>[,.])\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,.])\d{3}(\1\d{3})*")  # 1,234 may be a fraction, or may not


@dataclass(frozen=True)
class TextOptions:
    """What the user says about a file. None leaves it to be found."""

    blank_words: frozenset[str] = BLANK_WORDS
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool = True
    empty_rows: str = "auto"


class Row(NamedTuple):
    cells: list[str]
    first_line: int  # counted from 1
    last_line: int

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Layout:
    separator: str
    spelling: Spelling
    n_head_lines: int  # before the first row of data
    header: list[str] | None
    width: int
    columns: dict[int, Label]  # by position; one with no name and no cells is padding, and is left out
    repetitive: frozenset[int]  # the positions of columns that look categorical


def split_rows(text: str, separator: str, path: PathLike, first_line: int = 1) -> Iterator[Row]:
    """Rows with their lines. Python's parser is slow, but forgives more than Arrow's and counts lines."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield Row(cells, line, first_line + reader.line_num - 1)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise FormatError(f"{error}; is a closing quote missing?", path, line) from None


def find_layout(head: str, path: PathLike, options: TextOptions) -> Layout:
    """`head` is the start of the file, up to the end of a line."""
    if "\0" in head:
        raise FormatError("it is not a text table; if it is UTF-16, pass encoding='utf-16-le'", path)
    has_header = options.header
    separator, rows = _choose_separator(head, path, options.separator, has_header)
    if not rows:
        raise FormatError("it holds no table", path)
    start = _header_position(rows) if has_header else 0
    if titles := [row for row in rows[:start] if not row.cells[0].lower().startswith("sep=")]:
        warn(
            f"{path}: the header is on line {rows[start].first_line}; skipped {titles[0].cells[0]!r} above it"
        )
    first, width = rows[start], len(rows[start].cells)
    body = [row.cells for row in rows[start + has_header :]]
    samples = [[cells[j] for cells in body if j < len(cells) and cells[j]] for j in range(width)]
    return Layout(
        separator,
        _spelling(chain(*samples), separator, options),
        n_head_lines=first.last_line if has_header else 0,
        header=first.cells if has_header else None,
        width=width,
        columns=_names(first, samples, path) if has_header else {j: j for j in range(width)},
        repetitive=frozenset(j for j, sample in enumerate(samples) if 2 * len(set(sample)) <= len(sample)),
    )


def _spelling(cells: Iterable[str], separator: str, options: TextOptions) -> Spelling:
    """The decimal mark is the one in numbers that can only be fractions; failing those, the separator's own.

    Where nothing settles it, 1,234 is no number, so that it is never read as the wrong one.
    """
    fractions = (_FRACTION.fullmatch(cell) for cell in set(cells) if not _THOUSANDS.fullmatch(cell))
    marks = {options.decimal} if options.decimal else {match["mark"] for match in fractions if match}
    if marks == {"."} or (not marks and separator == ","):
        return Spelling(options.blank_words, thousands=",")
    return Spelling(options.blank_words, "," in marks or separator == ";", "." if marks == {","} else "")


def _sample(head: str, separator: str, path: PathLike) -> list[Row]:
    rows: list[Row] = []
    n_cells, cleaned = 0, cache(clean)
    for cells, first_line, last_line in split_rows(head, separator, path):
        if any(map(str.strip, cells)):
            rows.append(Row(list(map(cleaned, cells)), first_line, last_line))
            n_cells += len(cells)
        if len(rows) == _SAMPLE_ROWS or (len(rows) >= _FEWEST_ROWS and n_cells > _SAMPLE_CELLS):
            break
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and the rows that have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda entry: (entry[1], entry[0] > 1), default=(0, 0))


def _choose_separator(
    head: str, path: PathLike, given: str | None, has_header: bool
) -> tuple[str, list[Row]]:
    """The separator that cuts the most rows into the same number of cells."""
    best, best_count = given or ",", 0
    best_rows: list[Row] | None = None
    for separator in () if given else filter(head.__contains__, _SEPARATORS):
        try:
            rows = _sample(head, separator, path)
        except FormatError:
            continue
        width, count = _usual_width(rows)
        if width > 1 and count > best_count:
            best, best_count, best_rows = separator, count, rows
    rows = _sample(head, best, path) if best_rows is None else best_rows
    if not given and has_header and best == "," and _is_one_numeric_column(rows):
        return ";", _sample(head, ";", path)
    return best, rows


def _is_one_numeric_column(rows: list[Row]) -> bool:
    """Whether the only commas are decimal ones, under a single name."""
    spelling = Spelling(decimal_comma=True)
    texts = (",".join(row.cells) for row in rows[1:])
    numeric = (spelling.is_blank(text) or spelling.number(text) is not None for text in texts)
    return any(len(row.cells) > 1 for row in rows) and len(rows[0].cells) == 1 and all(numeric)


def _header_position(rows: list[Row]) -> int:
    """Where the header is, below any title. If in doubt it is the first row, and a ragged row is refused."""
    width, _ = _usual_width(rows)
    most_filled = max(row.n_filled for row in rows)
    position = 0
    while position + 1 < len(rows):
        row, below = rows[position : position + 2]
        lone = row.n_filled == 1 and bool(row.cells[0]) and most_filled > 1 and width > 1
        narrow = len(row.cells) != width or row.n_filled < below.n_filled - 1
        set_apart = row.cells[0].startswith("#") or below.first_line > row.last_line + 1
        phrase = " " in row.cells[0] and (len(row.cells) < width or (width == 1 and set_apart))
        suspect = phrase or (narrow and (set_apart or row.n_filled <= width / 2))
        if not (lone or (suspect and _heads(rows[position + 1 :]))):
            break
        position += 1
    return position


def _heads(rows: list[Row]) -> bool:
    """Whether a row of names comes within a few lines: distinct words that do not recur below."""
    width, _ = _usual_width(rows)
    full = [row.cells for row in rows if len(row.cells) == width and row.n_filled > width / 2]
    if len(full) < 3 or len(set(full[0])) < width or any(Spelling().number(c) is not None for c in full[0]):
        return False
    return not any(name == cell for cells in full[1:] for name, cell in zip(full[0], cells))


def _names(header: Row, samples: list[list[str]], path: PathLike) -> dict[int, Label]:
    names: dict[int, Label] = {
        j: name or f"column {j + 1}" for j, name in enumerate(header.cells) if name or samples[j]
    }
    if repeated := Labels(names.values()).repeated():
        raise FormatError(
            f"the header repeats the name {listing(repeated)}; if this row is data, pass header=False",
            path,
            header.first_line,
        )
    return names
