"""Tables that are read block by block, so that memory does not grow with their rows."""

from __future__ import annotations

import errno
import glob
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pgmfast.core.errors import FormatError, listing
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.progress import Progress
from pgmfast.data.blocks import Blocks
from pgmfast.data.cache import DiskBlocks
from pgmfast.data.dataset import Dataset, declare
from pgmfast.data.encoding import encode
from pgmfast.data.files import open_file
from pgmfast.data.frames import Frame, find_names, match_names
from pgmfast.data.layout import TextOptions
from pgmfast.data.sources import Source, is_path
from pgmfast.data.text import PathLike

R = TypeVar("R")

_KEPT_READINGS = 4


class TableStream(Source):
    """A table that is never all in memory: what `scan_table` returns, and what `impute` makes of that.

    `names` are its columns. ``len(stream)`` and `states` read the rows.
    """

    def __init__(self, names: Labels, declared: dict[Label, States], cache_dir: PathLike | None):
        self.names, self.declared, self.cache_dir = names, declared, cache_dir
        self._kept: dict[Hashable, Blocks[Any]] = {}
        self._n_rows: int | None = None
        self._read_at: dict[str, tuple[int, int]] = {}

    @abstractmethod
    def _frames(self, positions: Sequence[int]) -> Iterator[Frame]: ...

    @abstractmethod
    def _stamps(self) -> dict[str, tuple[int, int]]:
        """The size and time of each file that is still there."""

    def _forget_if_changed(self) -> None:
        stamps = self._stamps()
        if not stamps.items() <= self._read_at.items():
            self.close()
            self._read_at = stamps

    def blocks(self, columns: Sequence[Label] | None = None) -> Iterator[Frame]:
        """Read the rows afresh, as tables in memory. Each can be used as `data`, or be written."""
        positions = range(len(self.names)) if columns is None else find_names(columns, self.names)
        n_rows = 0
        with Progress("Reading", self._n_rows, "row") as progress:
            for frame in self._frames(positions):
                yield replace(frame, first_row=n_rows)
                n_rows += frame.n_rows
                progress.advance(frame.n_rows)
        self._n_rows = n_rows

    @property
    def states(self) -> dict[Label, States]:
        """Each column's states, in order."""
        return encode(self).states

    def to_pandas(self) -> Any:
        """The whole table in memory, as `Dataset.to_pandas` gives it."""
        return Dataset(self).to_pandas()

    def to_polars(self) -> Any:
        """The whole table in memory, as `Dataset.to_polars` gives it."""
        return Dataset(self).to_polars()

    def keep(self, positions: Sequence[int], function: Callable[[Frame], R], key: Hashable) -> Blocks[R]:
        self._forget_if_changed()
        key = key, tuple(positions)
        if key not in self._kept:
            frames = self.blocks([self.names[j] for j in positions])
            self._kept[key] = DiskBlocks.of(map(function, frames), self.cache_dir)
            if len(self._kept) > _KEPT_READINGS:
                del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def per_row(self, function: Callable[[Frame], np.ndarray]) -> np.ndarray:
        return np.concatenate(list(map(function, self.blocks())))

    def rewritten(self, function: Callable[[Frame], Frame]) -> TableStream:
        return _RewrittenStream(self, function)

    def close(self) -> None:
        """Free the cache now. The stream can still be used, and then reads its files again."""
        self._kept, self._n_rows = {}, None

    def __enter__(self) -> TableStream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        self._forget_if_changed()
        return sum(map(len, self.blocks([]))) if self._n_rows is None else self._n_rows

    def __bool__(self) -> bool:
        return True  # without counting the rows

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    def __repr__(self) -> str:
        return f"TableStream with the columns {listing(self.names)}"


class FileStream(TableStream):
    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        options: TextOptions,
        columns: Sequence[Label] | None,
        states: Any,
        bins: Any,
        cache_dir: PathLike | None,
    ):
        patterns: Any = [paths] if is_path(paths) else paths
        self.paths = [os.path.abspath(path) for pattern in patterns for path in _matching_files(pattern)]
        if not self.paths:
            raise FileNotFoundError(errno.ENOENT, "scan_table was given no files")
        if cache_dir is not None:
            os.makedirs(cache_dir := os.path.abspath(os.path.expanduser(cache_dir)), exist_ok=True)
        self.options, self.takes_all = options, columns is None
        names = open_file(self.paths[0], options).names
        names = names if columns is None else Labels(names[j] for j in find_names(columns, names))
        super().__init__(names, declare(names, states, bins), cache_dir)

    def _stamps(self) -> dict[str, tuple[int, int]]:
        statuses = {path: os.stat(path) for path in self.paths if os.path.exists(path)}
        return {path: (status.st_size, status.st_mtime_ns) for path, status in statuses.items()}

    def _frames(self, positions: Sequence[int]) -> Iterator[Frame]:
        names = Labels(self.names[j] for j in positions)
        for path in self.paths:
            file = open_file(path, self.options)
            places: Any = match_names(self.names, file.names)
            if None in places or (self.takes_all and len(file.names) != len(self.names)):
                raise FormatError(
                    f"its columns are {listing(file.names, 50)}, but should be {listing(self.names, 50)}",
                    path,
                )
            for frame in file.frames([places[j] for j in positions]):
                yield replace(frame, names=names)


class _RewrittenStream(TableStream):
    def __init__(self, parent: TableStream, function: Callable[[Frame], Frame]):
        super().__init__(parent.names, dict(parent.declared), parent.cache_dir)
        self.parent, self.function = parent, function

    def _stamps(self) -> dict[str, tuple[int, int]]:
        return self.parent._stamps()

    def _frames(self, positions: Sequence[int]) -> Iterator[Frame]:
        return (self.function(frame).take(positions) for frame in self.parent.blocks())


def _matching_files(pattern: PathLike) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if os.path.isfile(pattern):
        return [pattern]
    # In a folder, names such as _SUCCESS are the markers that cluster tools leave beside the parts.
    search = os.path.join(glob.escape(pattern), "[!_]*") if os.path.isdir(pattern) else pattern
    paths = list(filter(os.path.isfile, glob.glob(search, recursive=True)))
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No file matches", pattern)
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path))
