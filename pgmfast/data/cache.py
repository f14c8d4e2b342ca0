"""Blocks kept in a temporary file, and mapped into memory one at a time."""

from __future__ import annotations

import errno
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from pgmfast.data.blocks import Blocks
from pgmfast.data.text import PathLike

T = TypeVar("T")
R = TypeVar("R")
A = TypeVar("A")

_ALIGNMENT = 64


class DiskBlocks(Blocks[T]):
    """Blocks that `load` gives by position. Cheap functions wrap it; `map` writes a new file."""

    def __init__(self, load: Callable[[int], T], count: int, folder: PathLike | None):
        self.load, self.count, self.folder = load, count, folder

    @staticmethod
    def of(blocks: Iterable[R], folder: PathLike | None) -> DiskBlocks[R]:
        file = _CacheFile(folder)
        try:
            for block in blocks:
                file.append(block)
                del block  # or it would stay in memory while the next is made
        except BaseException:
            file.close()  # a traceback may hold on to the file for long
            raise
        return DiskBlocks(file.load, len(file.records), folder)

    def map(self, function: Callable[[T], R]) -> Blocks[R]:
        return self.of(self.results(function), self.folder)

    def results(self, function: Callable[[T], R]) -> Iterator[R]:
        return (function(self.load(i)) for i in range(self.count))

    def view(self, function: Callable[[T], R]) -> Blocks[R]:
        return DiskBlocks(lambda i: function(self.load(i)), self.count, self.folder)

    def pick(self, function: Callable[[T, A], R], arguments: Mapping[int, A]) -> Blocks[R]:
        picked = list(arguments.items())
        return DiskBlocks(lambda i: function(self.load(picked[i][0]), picked[i][1]), len(picked), self.folder)

    def zip(self, other: Blocks[R]) -> Blocks[tuple[T, R]]:
        assert isinstance(other, DiskBlocks) and other.count == self.count
        return DiskBlocks(lambda i: (self.load(i), other.load(i)), self.count, self.folder)


class _Record(NamedTuple):
    """Where a block lies: its pickle comes first, then each of its arrays, aligned."""

    start: int
    length: int
    sizes: list[int]


class _CacheFile:
    """The file is unnamed from the start, so the system frees it however the process ends."""

    def __init__(self, folder: PathLike | None):
        self.folder = os.fspath(folder or tempfile.gettempdir())
        self.records: list[_Record] = []
        self.file = tempfile.TemporaryFile(buffering=0, prefix="pgmfast-", dir=self.folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)

    def append(self, block: Any) -> None:
        arrays: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(block, 5, buffer_callback=arrays.append))]
        parts += [array.raw() for array in arrays]
        start = self.file.seek(_round_up(self.file.tell(), mmap.ALLOCATIONGRANULARITY))
        try:
            for part in parts:
                self._write(part)
                self._write(memoryview(bytes(-len(part) % _ALIGNMENT)))
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            cause = "the disk is full" if full else error.strerror
            message = f"cannot write the table's cache in {self.folder}: {cause}; choose another cache_dir="
            raise OSError(error.errno, message) from None
        self.records.append(_Record(start, self.file.tell() - start, [len(part) for part in parts]))

    def _write(self, part: memoryview) -> None:
        while part:
            part = part[self.file.write(part) :]

    def load(self, position: int) -> Any:
        """The block, whose arrays are read-only views of the file; the mapping ends with the last of them."""
        start, length, sizes = self.records[position]
        mapped = memoryview(mmap.mmap(self.file.fileno(), length, access=mmap.ACCESS_READ, offset=start))
        parts, at = [], 0
        for size in sizes:
            parts.append(mapped[at : at + size])
            at = _round_up(at + size, _ALIGNMENT)
        return pickle.loads(parts[0], buffers=parts[1:])


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
