"""Opens a table file by its kind."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pgmfast.core.errors import DataError, FormatError
from pgmfast.core.labels import Label
from pgmfast.core.options import check_choice
from pgmfast.data.cells import BLANK_WORDS
from pgmfast.data.frames import Frame, find_names
from pgmfast.data.layout import TextOptions
from pgmfast.data.text import PathLike

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")


def text_options(
    missing: str | Iterable[Any] | None,
    encoding: str | None,
    separator: str | None,
    decimal: str | None,
    header: bool,
    empty_rows: str,
) -> TextOptions:
    check_choice("empty_rows", empty_rows, ["auto", "keep", "drop"])
    check_choice("decimal", decimal, [None, ".", ","])
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
        raise DataError(f"separator must be one ASCII character, not {separator!r}")
    if isinstance(missing, Mapping):
        raise DataError("missing lists the words for a blank in every column; keep one as a state in states=")
    words = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
    blank_words = BLANK_WORDS if missing is None else frozenset(str(word).strip() for word in words)
    return TextOptions(blank_words, encoding, separator, decimal, bool(header), empty_rows)


def open_file(path: PathLike, options: TextOptions) -> Any:
    """An object with the file's column `names`, `read(positions)`, and `frames(positions)` for its blocks."""
    path = os.path.expanduser(path)
    if not os.path.exists(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if not os.path.isfile(path):
        raise FormatError("it is not a regular file; scan_table reads a folder of files", path)
    with open(path, "rb") as file:
        mark = file.read(5)
    if path.lower().endswith(PARQUET_SUFFIXES) or mark == b"PAR1\x15":
        from pgmfast.data.parquet import ParquetFile

        return ParquetFile(path)
    if mark.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FormatError("it is a workbook or an archive; save the table as CSV", path)
    from pgmfast.data.delimited import DelimitedFile

    return DelimitedFile(path, options)


def read_frame(
    path: PathLike, options: TextOptions | None = None, columns: Sequence[Label] | None = None
) -> Frame:
    """A whole file, or some of its columns."""
    file = open_file(path, options or TextOptions())
    return file.read(range(len(file.names)) if columns is None else find_names(columns, file.names))
