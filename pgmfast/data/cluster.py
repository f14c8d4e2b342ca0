"""Dask DataFrames. Blocks stay on the workers; only functions go out, and only their results come back."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, TypeVar
from uuid import uuid4

import cloudpickle
import dask
import numpy as np

from pgmfast.core.config import config
from pgmfast.core.errors import DataError, ImpossibleEvidenceError
from pgmfast.core.labels import Label
from pgmfast.core.parallel import add
from pgmfast.data.blocks import Blocks
from pgmfast.data.frames import Frame, as_frame
from pgmfast.data.sources import Source

T = TypeVar("T")
R = TypeVar("R")
A = TypeVar("A")

_FAN_IN = 16


class DaskBlocks(Blocks[T]):
    """Delayed blocks. Dask keeps how each was made, and makes it again if its worker is lost."""

    def __init__(self, parts: Sequence[Any]):
        self.parts = parts

    def map(self, function: Callable[[T], R]) -> Blocks[R]:
        return DaskBlocks(dask.persist(*self._tasks(function), optimize_graph=False))

    def results(self, function: Callable[[T], R]) -> Iterator[R]:
        return (box.content for box in dask.compute(*self._tasks(function), optimize_graph=False))

    def sum(self, function: Callable[[T], R]) -> R:
        """Added on the workers in a fixed tree, so that the caller receives one result."""
        tasks = self._tasks(function)
        while len(tasks) > 1:
            tasks = [dask.delayed(_add)(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return tasks[0].compute(optimize_graph=False).content

    def pick(self, function: Callable[[T, A], R], arguments: Mapping[int, A]) -> Blocks[R]:
        shared = _shared(function)
        tasks = [dask.delayed(_call)(shared, self.parts[i], _Box(given)) for i, given in arguments.items()]
        return DaskBlocks(dask.persist(*tasks, optimize_graph=False))

    def zip(self, other: Blocks[R]) -> Blocks[tuple[T, R]]:
        assert isinstance(other, DaskBlocks)
        shared = _shared(lambda *pair: pair)
        tasks = [dask.delayed(_call)(shared, *pair) for pair in zip(self.parts, other.parts, strict=True)]
        return DaskBlocks(dask.persist(*tasks, optimize_graph=False))

    def _tasks(self, function: Callable[[T], R]) -> list[Any]:
        shared = _shared(function)
        return [dask.delayed(_call)(shared, part) for part in self.parts]


class DaskTable(Source):
    def __init__(self, table: Any):
        self.table = table.to_frame(table.name or 0) if table.ndim == 1 else table
        self.names = as_frame(self.table._meta).names

    def keep(self, positions: Sequence[int], function: Callable[[Frame], R], key: Hashable) -> Blocks[R]:
        table = self.table[[self.table.columns[j] for j in positions]]
        return DaskBlocks(table.to_delayed()).map(lambda partition: function(as_frame(partition)))

    def per_row(self, function: Callable[[Frame], np.ndarray]) -> Any:
        """A lazy Dask array, with a chunk for each partition."""
        return self.rewritten(function)

    def rewritten(self, function: Callable[[Any], Any]) -> Any:
        return self.table.map_partitions(_OnPartition(function), meta=function(self.table._meta))

    def categories(self, position: int) -> list[Label] | None:
        """A column's categories, if it has some and Dask knows them."""
        column = self.table[self.table.columns[position]]
        return list(column.cat.categories) if column.dtype == "category" and column.cat.known else None

    def with_categories(self, categories: Mapping[int, list[Label]]) -> DaskTable:
        table = self.table.copy()
        for position, labels in categories.items():
            name = table.columns[position]
            table[name] = table[name].cat.set_categories(labels)
        return DaskTable(table)


class _OneThread:
    """A function as a task. Dask gives each task one of a worker's threads, so it must start no more."""

    def __init__(self, function: Callable[..., Any]):
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        with config(n_threads=1, progress=False):
            return self.function(*arguments)

    def __dask_tokenize__(self) -> str:
        return uuid4().hex  # spares hashing a whole model


class _OnPartition(_OneThread):
    """Counting the rows before a partition would compute them all, so an error names the partition."""

    def __call__(self, rows: Any, partition_info: Any = None) -> Any:
        try:
            return super().__call__(rows)
        except (DataError, ImpossibleEvidenceError) as error:
            if partition_info:
                error.args = (f"in partition {partition_info['number']}, counting its rows from 0: {error}",)
            raise


class _Box:
    """A value that Dask must pass on as it is, and whose size it needs in order to leave it in place."""

    def __init__(self, content: Any):
        self.content = content

    def __sizeof__(self) -> int:
        arrays: list[pickle.PickleBuffer] = []
        outline = cloudpickle.dumps(self.content, 5, buffer_callback=arrays.append)
        return len(outline) + sum(array.raw().nbytes for array in arrays)


def _shared(function: Callable[..., Any]) -> Any:
    """The function as one task's result, which each worker then fetches once."""
    return dask.delayed(_Sent(function), name=f"pgmfast-function-{uuid4().hex}", traverse=False)


class _Sent:
    """A function that travels by cloudpickle, so that closures do, and is loaded where it is first called."""

    def __init__(self, function: Callable[..., Any]):
        self.pickled = cloudpickle.dumps(function)

    @cached_property
    def function(self) -> Callable[..., Any]:
        return _OneThread(pickle.loads(self.pickled))

    def __getstate__(self) -> dict[str, bytes]:
        return {"pickled": self.pickled}


def _call(sent: _Sent, *arguments: Any) -> _Box:
    return _Box(sent.function(*(value.content if isinstance(value, _Box) else value for value in arguments)))


def _add(*boxes: _Box) -> _Box:
    return _Box(reduce(add, (box.content for box in boxes)))
