"""Writing tables, block by block. A file appears whole or not at all."""

from __future__ import annotations

import gzip
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgmfast.core.errors import DataError, FormatError, listing, warn
from pgmfast.core.labels import Label
from pgmfast.data.atomic import replacing
from pgmfast.data.cells import BLANK_WORDS, Spelling, clean, guard
from pgmfast.data.factorize import Factorized, unwrap
from pgmfast.data.files import PARQUET_SUFFIXES
from pgmfast.data.frames import Frame, as_frame, map_threaded
from pgmfast.data.rebuild import Coded, arrow_dictionary
from pgmfast.data.sources import is_dask, is_path, open_table
from pgmfast.data.states import own_codes
from pgmfast.data.stream import TableStream
from pgmfast.data.text import PathLike, is_packed

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')  # any separator, so that a reader cannot take the wrong one
_MAY_CHANGE = r"^[\s\pZ'=+\-@]|[\s\pZ]$|" + _NEEDS_QUOTES.pattern
_NEGATIVE_NUMBER = r"^-(0|[1-9]\d*)(\.\d*)?$"
_CELLS_AT_ONCE = 2**20


def write_table(data: Any, path: PathLike | BinaryIO) -> None:
    """Write a table as CSV, TSV (either also ``.gz``) or Parquet, by the name's ending.

    `data` is any table, a stream, or an iterator of tables with the same columns; `path` may also be an open
    binary file, which gets CSV. Nothing replaces the file until all is written. Weights become a last column,
    ``weight``.

    In a text file, a label that a spreadsheet would run as a formula, such as ``=1+1``, gets an apostrophe
    before it, which `read_table` takes off again.
    """
    if not isinstance(path, str | os.PathLike):
        return _write_text(_frames(data), path, ",")
    name = os.fspath(path).lower()
    separator = _SEPARATORS.get(os.path.splitext(name.removesuffix(".gz"))[1])
    if separator is None and not name.endswith(PARQUET_SUFFIXES):
        raise FormatError("a table's name must end in .csv, .tsv, .csv.gz, .tsv.gz or .parquet", path)
    with ExitStack() as stack:
        file: Any = stack.enter_context(replacing(path))
        if separator is None:
            return _write_parquet(_frames(data), file)
        if is_packed(path):
            file = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0))
        return _write_text(_frames(data), file, separator)


def _frames(data: Any) -> Iterator[Frame]:
    if isinstance(data, TableStream):
        data = data.blocks()
    elif is_dask(data):
        data = (partition.compute() for partition in data.to_delayed())
    elif not isinstance(data, Iterator):
        data = [open_table(data) if is_path(data) else data]
    names = None
    for frame in map(as_frame, data):
        frame = frame if frame.weights is None else frame.with_column("weight", frame.weights)
        if frame.names != (names := names or frame.names):
            raise DataError(f"the columns change from {listing(names)} to {listing(frame.names)}")
        yield frame
    if not names:
        raise DataError("the table has no columns")


def _numbers(column: Any) -> Any:
    """An unwrapped column as Arrow numbers, or None if it holds anything else."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf" and column.dtype.isnative:
        return pa.array(column, from_pandas=True)
    numeric = isinstance(column, pa.ChunkedArray) and (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    )
    return column.combine_chunks() if numeric else None


def _write_text(frames: Iterator[Frame], file: BinaryIO, separator: str) -> None:
    lookalikes: set[str] = set()
    for i, frame in enumerate(frames):
        if i == 0:
            file.write((separator.join(_cell(name, None) for name in frame.names) + "\n").encode())
        positions = range(len(frame.names))
        columns = map_threaded(partial(_cells, frame, lookalikes), positions, len(frame))
        step = max(1, _CELLS_AT_ONCE // len(columns))
        for wave in range(0, len(frame), 8 * step):
            starts = range(wave, min(wave + 8 * step, len(frame)), step)
            parts = [[column[start : start + step] for column in columns] for start in starts]
            for text in map_threaded(lambda part: _lines(part, separator), parts, len(frame)):
                file.write(text)
    if lookalikes:
        warn(f"the labels {listing(sorted(lookalikes))} look like blanks: read them with missing=[]")


def _cells(frame: Frame, lookalikes: set[str], position: int) -> Any:
    """A column as an Arrow array whose cast to text is ready for the file."""
    column = unwrap(frame.columns[position])
    if (numbers := _numbers(column)) is not None:
        return pc.if_else(pc.is_nan(numbers), None, numbers)

    def spelt(part: Any) -> Any:
        codes, labels = own_codes(part, frame.names[position])
        cells = [_cell(label, frame.spelling) for label in labels]
        lookalikes.update(() if frame.spelling else BLANK_WORDS.intersection(cells))
        return arrow_dictionary(Coded(codes, cells), pa.string())

    if not (frame.spelling and isinstance(column, pa.ChunkedArray)):
        return spelt(column)
    # Identifiers and measurements that pass from one text file to another mostly need no change.
    column = column.combine_chunks()
    special = pc.match_substring_regex(column, _MAY_CHANGE).fill_null(False)
    special = pc.and_not(special, pc.match_substring_regex(column, _NEGATIVE_NUMBER).fill_null(False))
    return pc.replace_with_mask(column, special, spelt(column.filter(special)).cast(pa.string()))


def _cell(label: Label, spelling: Spelling | None) -> str:
    text = str(label)
    if spelling:
        text = clean(text)
        if "," in text and spelling.number(text) is not None:
            text = text.replace(",", ".")
    text = text if isinstance(label, float) else guard(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _lines(columns: list[Any], separator: str) -> Any:
    cells = [column.cast(pa.string()) for column in columns]
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    bare = separator * (len(columns) - 1)
    lines = pc.if_else(pc.equal(lines, bare), '""' + bare, lines)  # a row of blanks is not an empty row
    lines = pc.binary_join_element_wise(lines, "", "\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _write_parquet(frames: Iterator[Frame], file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    tables = (
        pa.table([_typed(frame, j) for j in range(len(frame.names))], list(map(str, frame.names)))
        for frame in frames
    )
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(
                    f"a column's type changes between blocks, which Parquet forbids: {error}"
                ) from None


def _typed(frame: Frame, position: int) -> Any:
    """A column for Parquet. Cells from a text file stay text, as no block can tell the type of them all."""
    column = unwrap(frame.columns[position])
    if (numbers := _numbers(column)) is not None:
        return numbers
    categorical = isinstance(column, Factorized) and column.categorical
    if isinstance(column, pa.ChunkedArray) and not frame.spelling:
        return column
    codes, labels = own_codes(column, frame.names[position])
    if frame.spelling and not categorical:
        texts = [None if frame.spelling.is_blank(text) else text for text in map(clean, map(str, labels))]
        return pa.array(texts, pa.string()).take(pa.array(codes, mask=codes < 0))
    array = arrow_dictionary(Coded(codes.astype(np.int32), labels), None if labels else pa.string())
    return array if categorical else array.dictionary_decode()
