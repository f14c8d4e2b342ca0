"""Bytes to text, for every file that pgmfast reads."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import TypeAlias

from pgmfast.core.config import format_bytes
from pgmfast.core.errors import FormatError, warn

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 256 * 10**6


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """A whole file's text, without a byte-order mark. A ``.gz`` file is unpacked, up to 256 MB."""
    with open_bytes(path) as file:
        if isinstance(file, gzip.GzipFile):
            if file.seek(MAX_TEXT_BYTES + 1) > MAX_TEXT_BYTES:  # unpacks without keeping anything
                raise FormatError(
                    f"it unpacks to more than the limit of {format_bytes(MAX_TEXT_BYTES)}", path
                )
            file.rewind()
        raw = file.read()
    return decode(raw, encoding or guess_encoding(raw, path), path)


@contextmanager
def open_bytes(path: PathLike) -> Iterator[BufferedIOBase]:
    """Open a file, unpacking it if its name ends in ``.gz``."""
    try:
        with gzip.open(path) if is_packed(path) else open(path, "rb") as file:
            yield file
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FormatError(f"it is not a whole gzip file ({error})", path) from None


def is_packed(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def guess_encoding(raw: bytes, path: PathLike) -> str:
    """UTF-8, UTF-16 or, with a warning, Windows-1252."""
    if raw.isascii() and b"\0" not in raw:
        return "utf_8"
    from charset_normalizer import from_bytes

    candidates = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
    matches = from_bytes(raw, cp_isolation=candidates, threshold=1.0, preemptive_behaviour=False)
    possible = {name for match in matches for name in match.could_be_from_charset}
    # Nearly any bytes pass as UTF-16 and as Windows-1252, so what is hardest to pass by chance goes first.
    wide = b"\0" in raw
    for match in matches:
        if wide and match.encoding.startswith("utf_16"):
            return match.encoding
    if not wide and "utf_8" in possible:
        return "utf_8"
    if not wide and "cp1252" in possible:
        warn(f"{os.fspath(path)} is not UTF-8, and was read as Windows-1252; pass encoding= if that is wrong")
        return "cp1252"
    raise FormatError("it is not text in UTF-8, UTF-16 or Windows-1252; pass encoding=", path)


def decode(raw: bytes, encoding: str, path: PathLike, *, final: bool = True) -> str:
    """Text without a byte-order mark. Unless `final`, the bytes may stop inside a character."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(raw, final).removeprefix("\ufeff")
    except LookupError:
        raise FormatError(f"unknown encoding {encoding!r}", path) from None
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FormatError(f"it is not {encoding} text; pass the right encoding=", path, line) from None
