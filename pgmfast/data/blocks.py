"""A table as blocks that may live in memory, on disk or on a cluster.

Sufficient statistics add, so learning code asks only for `Blocks.sum` and never learns where rows live.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Generic, TypeVar

from pgmfast.core.parallel import add

T = TypeVar("T")
R = TypeVar("R")


class Blocks(ABC, Generic[T]):
    """One or more blocks. Functions may be sent to other processes, so they should hold no rows."""

    @abstractmethod
    def map(self, function: Callable[[T], R]) -> Blocks[R]:
        """Transform each block once, and keep the results where the blocks live."""

    @abstractmethod
    def results(self, function: Callable[[T], R]) -> Iterator[R]:
        """Each block's result, in order, brought to the caller."""

    def sum(self, function: Callable[[T], R]) -> R:
        """The blocks' statistics, added in order by `pgmfast.core.parallel.add`."""
        return reduce(add, self.results(function))


class MemoryBlocks(Blocks[T]):
    """Blocks held in this process."""

    def __init__(self, blocks: Sequence[T]):
        self.blocks = blocks

    def map(self, function: Callable[[T], R]) -> Blocks[R]:
        return MemoryBlocks([function(block) for block in self.blocks])

    def results(self, function: Callable[[T], R]) -> Iterator[R]:
        return map(function, self.blocks)
