"""CSV and TSV files, in blocks. The text is cut between rows, and Arrow parses the parts on our threads."""

from __future__ import annotations

import csv
import io
import re
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pgmfast.core.errors import FormatError, warn
from pgmfast.core.labels import Labels
from pgmfast.core.parallel import parallel_map
from pgmfast.core.progress import Progress
from pgmfast.data.cells import clean
from pgmfast.data.factorize import Factorized, concatenate, factorize
from pgmfast.data.frames import Frame
from pgmfast.data.layout import Row, TextOptions, find_layout, split_rows
from pgmfast.data.text import PathLike, open_bytes, utf8_chunks

CHUNK_BYTES = 2**20
BLOCK_BYTES = 2**26
MAX_ROW_BYTES = 2**26
SAMPLE_LINES, SAMPLE_BYTES = 1000, 2**20  # of very long lines, fewer are enough

_LINE_END = re.compile(rb"\r\n?|\n")


class Segment(NamedTuple):
    """Whole rows, as UTF-8."""

    text: memoryview
    first_line: int


class Part(NamedTuple):
    """A parsed segment."""

    start: int  # its first line
    columns: list[Any]
    n_rows: int
    n_empty_rows: int  # which were left out


class DelimitedFile:
    def __init__(self, path: PathLike, options: TextOptions):
        self.path, self.options = path, options
        self.layout = find_layout(self._head().decode(), path, options)
        self.names = Labels(self.layout.columns.values())

    def read(self, positions: Sequence[int]) -> Frame:
        frames = []
        with Progress("Reading", unit="row") as progress:
            for frame in self.frames(positions):
                frames.append(frame)
                progress.advance(frame.n_rows)
        columns = [concatenate(parts) for parts in zip(*(frame.columns for frame in frames))]
        return replace(frames[0], columns=columns, n_rows=sum(map(len, frames)))

    def frames(self, positions: Sequence[int]) -> Iterator[Frame]:
        """At least one block of these columns. Where the blocks end does not depend on the columns."""
        segment_bytes = min(max(2 * CHUNK_BYTES, self.layout.width * CHUNK_BYTES // 8), BLOCK_BYTES // 2)
        names, places = Labels(self.names[j] for j in positions), list(self.layout.columns)
        lock, n_dropped = threading.Lock(), 0

        def parse_next(_: int) -> Part | None:
            with lock:  # one thread reads while the others parse
                segment = next(segments, None)
            return segment and self._parse([places[j] for j in positions], segment)

        with closing(self._segments(segment_bytes)) as segments:
            while parts := list(filter(None, parallel_map(parse_next, range(BLOCK_BYTES // segment_bytes)))):
                _, columns, n_rows, n_empty = zip(*sorted(parts, key=lambda part: part.start))
                n_dropped += sum(n_empty)
                joined = list(map(concatenate, zip(*columns)))
                yield Frame(names, joined, sum(n_rows), spelling=self.layout.spelling)
        if n_dropped and self.options.empty_rows == "auto":
            warn(f"{self.path}: skipped {n_dropped} empty rows; pass empty_rows='keep' if they are blanks")

    def _chunks(self) -> Generator[bytes, None, None]:
        with open_bytes(self.path) as file:
            yield from utf8_chunks(file, self.path, self.options.encoding, CHUNK_BYTES)

    def _head(self) -> bytes:
        """The first lines."""
        head, n_lines = bytearray(), 0
        with closing(self._chunks()) as chunks:
            for chunk in chunks:
                n_wanted = SAMPLE_LINES if len(head) < SAMPLE_BYTES else SAMPLE_LINES // 20
                ends = [match.end() for match in islice(_LINE_END.finditer(chunk), SAMPLE_LINES)]
                n_lines += len(ends)
                if ends and (n_lines >= n_wanted or len(head) > MAX_ROW_BYTES):
                    return bytes(head + chunk[: ends[-1]])
                head += chunk
                if not ends and len(head) > MAX_ROW_BYTES:
                    self._check_row_size(len(head) - _line_start(bytes(head), len(head)), n_lines + 1)
        return bytes(head)

    def _segments(self, size: int) -> Generator[Segment, None, None]:
        """The rows after the header, in runs of about `size` bytes. There is at least one."""
        separator, line = self.layout.separator.encode(), self.layout.n_head_lines + 1
        with closing(self._chunks()) as chunks:
            waiting = [_after_lines(chunks, self.layout.n_head_lines)]
            for chunk in chunks:
                waiting.append(chunk)
                if sum(map(len, waiting)) >= size:
                    text = b"".join(waiting)
                    end = _last_row_end(text, separator)
                    yield Segment(memoryview(text)[:end], line)
                    line += _count_lines(text, end)
                    waiting = [text[end:]]
                    self._check_row_size(len(text) - end, line)
        text = b"".join(waiting)
        if (quote := _open_quote(text, len(text), separator)) is not None:
            raise FormatError("a quote is never closed", self.path, line + _count_lines(text, quote))
        ends_in_blanks = self.layout.width == 1 and self.options.empty_rows == "keep"
        yield Segment(memoryview(text if ends_in_blanks else text.rstrip(b"\r\n")), line)

    def _check_row_size(self, n_bytes: int, line: int) -> None:
        if n_bytes > MAX_ROW_BYTES:
            raise FormatError("a row is longer than 64 MB; is a closing quote missing?", self.path, line)

    def _parse(self, places: Sequence[int], segment: Segment) -> Part:
        try:
            table = self._read(segment.text, max(2**18, self.layout.width * 2**12))
        except pa.ArrowInvalid:
            text = self._tidied(segment)
            table = self._read(text, len(text) + 1)
        self._check_padding(table, segment)
        kept = self._without_empty_rows(table)
        columns = [factorize(kept[j], j).frozen() if j in self.layout.repetitive else kept[j] for j in places]
        if not any(self._lacks_its_name(j, column) for j, column in zip(places, columns)):
            self._check_header_is_alone(table, segment)
        return Part(segment.first_line, columns, len(kept), len(table) - len(kept))

    def _read(self, text: bytes | memoryview, block_size: int) -> Any:
        # Arrow's own buffer, since its input thread may let go of one while Python is shutting down.
        buffer = pa.allocate_buffer(len(text) + 1)
        view = memoryview(buffer).cast("B")
        view[:-1], view[-1] = text, ord("\n")
        ended = text[-1:] == b"\n"
        # In a file of one column, an empty line is how many programs write a blank.
        lines_are_rows = self.layout.width == 1 and len(text) > 0
        names = [str(j) for j in range(self.layout.width)]
        return arrow_csv.read_csv(
            pa.BufferReader(buffer[: len(buffer) - ended]),
            arrow_csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self.layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=not lines_are_rows,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _rows(self, segment: Segment) -> Iterator[Row]:
        return split_rows(str(segment.text, "utf-8"), self.layout.separator, self.path, segment.first_line)

    def _tidied(self, segment: Segment) -> bytes:
        """The rows without lines of spaces, spaces before quotes and unnamed empty cells at their ends."""
        out, width = io.StringIO(), self.layout.width
        writer = csv.writer(out, delimiter=self.layout.separator)
        for cells, line, _ in self._rows(segment):
            if len(cells) != width and not any(map(str.strip, cells)):
                continue
            if len(cells) <= max(self.layout.columns) or any(map(str.strip, cells[width:])):
                raise FormatError(
                    f"the row has {len(cells)} cells, but the table has {width}", self.path, line
                )
            writer.writerow((cells + [""] * width)[:width])
        return out.getvalue().encode()

    def _lacks_its_name(self, place: int, column: Any) -> bool:
        """Whether a column's few labels show that no row is the header, which spares searching the cells."""
        if self.layout.header is None or not isinstance(column, Factorized):
            return False
        labels = set().union(*(piece.labels for piece in column.pieces))
        return len(labels) < 1000 and not any(self.layout.header[place] in clean(str(x)) for x in labels)

    def _check_header_is_alone(self, table: Any, segment: Segment) -> None:
        """Refuse a header among the rows, as files that were joined end to end have."""
        header = self.layout.header
        if header is None or len(self.names) < 2:
            return
        suspects = table
        for j in reversed(range(len(header))):
            if header[j]:
                matches = pc.ends_with(pc.ascii_trim_whitespace(suspects[j]), header[j])
                if not pc.any(matches).as_py():
                    return
                suspects = suspects.filter(matches)
        for cells, line, _ in self._rows(segment):
            if [clean(cell.lstrip("\ufeff")) for cell in cells] == header:
                raise FormatError("the header is repeated among the rows", self.path, line)

    def _check_padding(self, table: Any, segment: Segment) -> None:
        for j in set(range(self.layout.width)).difference(self.layout.columns):
            if table[j].null_count < len(table):
                for cells, line, _ in self._rows(segment):
                    if j < len(cells) and clean(cells[j]):
                        raise FormatError(
                            f"cell {j + 1} is filled, but its column has no name", self.path, line
                        )

    def _without_empty_rows(self, table: Any) -> Any:
        """Rows of bare separators are a spreadsheet's empty rows, unless every column has other gaps too."""
        columns = [table[j] for j in self.layout.columns]
        fewest_gaps = min(column.null_count for column in columns)
        if not fewest_gaps or self.options.empty_rows == "keep":
            return table
        filled = reduce(pc.or_, (column.is_valid() for column in columns))
        n_empty = len(table) - pc.sum(filled).as_py()
        if not n_empty or (n_empty < fewest_gaps and self.options.empty_rows == "auto"):
            return table
        return table.filter(filled)


def _after_lines(chunks: Iterator[bytes], n_lines: int) -> bytes:
    """Pass over the first lines, and give the rest of the chunk in which they end."""
    text = b""
    for chunk in chunks if n_lines else ():
        text += chunk
        if last := next(islice(_LINE_END.finditer(text), n_lines - 1, None), None):
            return text[last.end() :]
    return b""


def _count_lines(text: bytes, end: int | None = None) -> int:
    mark = "\n" if b"\n" in text else "\r"
    raw = np.frombuffer(text, np.uint8)[:end]
    return sum(int(np.count_nonzero(raw[at : at + 2**17] == ord(mark))) for at in range(0, len(raw), 2**17))


def _line_start(text: bytes, before: int) -> int:
    """The start of the last line that starts at or before a position."""
    return text.rfind(b"\n", 0, before) + 1 or text.rfind(b"\r", 0, before) + 1


def _last_row_end(text: bytes, separator: bytes) -> int:
    """Where the last whole row ends, given that the text starts with a row."""
    end = _line_start(text, len(text))
    while (quote := _open_quote(text, end, separator)) is not None:
        end = _line_start(text, quote)
    return end


def _open_quote(text: bytes, end: int, separator: bytes) -> int | None:
    """Where the quoted cell that is still open at `end` starts, if there is one.

    Looking back a few bytes is enough. A run of an even number of quotes changes nothing. An odd run after a
    separator or line end opens or closes a cell; after anything else, it leaves no cell open.
    """
    toggles = []
    while (last := text.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and text[end - 1] == text[last]:
            end -= 1
        if (last - end) % 2 == 0:
            if end and text[end - 1] not in separator + b"\r\n":
                break
            toggles.append(end)
    return toggles[0] if len(toggles) % 2 else None
