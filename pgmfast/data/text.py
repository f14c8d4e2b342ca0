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

_SMALL_TEXT_BYTES = 8 * 10**6
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """A whole file's text, without a byte-order mark. A ``.gz`` file is unpacked, up to 256 MB."""
    with open_bytes(path) as file:
        raw = file.read(_SMALL_TEXT_BYTES if is_packed(path) else -1)
        if is_packed(path) and len(raw) == _SMALL_TEXT_BYTES:
            # A larger one is first measured without being kept, so that a bomb takes no memory.
            if file.seek(MAX_TEXT_BYTES + 1) > MAX_TEXT_BYTES:
                limit = format_bytes(MAX_TEXT_BYTES)
                raise FormatError(f"it unpacks to more than the limit of {limit}", path)
            file.seek(len(raw))
            raw += file.read()
    return _Decoder(encoding or _guess_encoding(raw, path), path).text(raw, final=True)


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


def utf8_chunks(file: BufferedIOBase, path: PathLike, encoding: str | None, size: int) -> Iterator[bytes]:
    """A file's text as UTF-8, a part at a time. The first part that is not ASCII decides the encoding."""
    decoder = _Decoder(encoding, path) if encoding else None
    while raw := file.read(size):
        if decoder is None and not raw.isascii():
            raw += file.readline(size) if not raw.startswith(_UTF16_MARKS) else b""  # ends on a character
            decoder = _Decoder(_guess_encoding(raw, path), path)
        yield decoder.text(raw).encode() if decoder else raw
    if decoder:
        yield decoder.text(b"", final=True).encode()


def _guess_encoding(raw: bytes, path: PathLike) -> str:
    if raw.isascii():
        return "utf_8"
    from charset_normalizer import from_bytes

    # Labels are not prose, so how natural they look is ignored: the first encoding that fits is taken.
    matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=100.0, preemptive_behaviour=False)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    encoding = next((name for name in _ENCODINGS if name in fitting), None)
    if encoding is None:
        raise FormatError("it is not text in UTF-8, UTF-16 or Windows-1252; pass encoding=", path)
    if encoding == "cp1252":
        warn(f"{os.fspath(path)} is not UTF-8, and was read as Windows-1252; pass encoding= if that is wrong")
    return encoding


class _Decoder:
    """Decodes a file part by part, and drops its byte-order mark."""

    def __init__(self, encoding: str, path: PathLike):
        self.encoding, self.path, self.mark = encoding, path, "\ufeff"
        try:
            b"\0".decode(encoding, "ignore")  # refuses codecs that are not for text
            self.decoder = codecs.getincrementaldecoder(encoding)()
        except LookupError:
            raise FormatError(f"unknown encoding {encoding!r}", path) from None

    def text(self, raw: bytes, final: bool = False) -> str:
        mark, self.mark = self.mark, ""
        try:
            return self.decoder.decode(raw, final).removeprefix(mark)
        except UnicodeError as error:
            raise FormatError(f"{error}; pass the right encoding=", self.path) from None
