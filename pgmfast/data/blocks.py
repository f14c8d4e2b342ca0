"""A table as blocks that may live in memory, on disk or on a cluster.

Sufficient statistics add, so learning code asks only for `Blocks.sum` and never learns where rows live.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Generic, TypeVar

from pgmfast.core.parallel import add

T = TypeVar("T")
R = TypeVar("R")
A = TypeVar("A")


class Blocks(ABC, Generic[T]):
    """One or more blocks, which are read-only.

    Functions may be sent to other processes, so they should hold no rows and change nothing outside
    themselves; their results must pickle.
    """

    @abstractmethod
    def map(self, function: Callable[[T], R]) -> Blocks[R]:
        """Transform each block once, and keep the results where the blocks live."""

    @abstractmethod
    def results(self, function: Callable[[T], R]) -> Iterator[R]:
        """Each block's result, in order, brought to the caller."""

    @abstractmethod
    def pick(self, function: Callable[[T, A], R], arguments: Mapping[int, A]) -> Blocks[R]:
        """A `view` of the blocks at the positions in `arguments`, each with its own argument."""

    @abstractmethod
    def zip(self, other: Blocks[R]) -> Blocks[tuple[T, R]]:
        """Pairs of blocks, from two readings of one table."""

    def view(self, function: Callable[[T], R]) -> Blocks[R]:
        """As `map`, for a function so cheap that it may be run again on each pass to save space."""
        return self.map(function)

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

    def pick(self, function: Callable[[T, A], R], arguments: Mapping[int, A]) -> Blocks[R]:
        return MemoryBlocks([function(self.blocks[i], argument) for i, argument in arguments.items()])

    def zip(self, other: Blocks[R]) -> Blocks[tuple[T, R]]:
        return MemoryBlocks(list(zip(self.blocks, other.results(lambda block: block), strict=True)))
