"""What single queries and batches share: the tasks, and kernels' working state that threads borrow."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Generic, NoReturn, TypeVar

from pgmfast._kernels.passes import PlanTooLarge
from pgmfast.core.config import format_bytes, too_large
from pgmfast.core.errors import ImpossibleEvidenceError

T = TypeVar("T")

_UNCOUNTED_BYTES = 8e20  # where the search for an order gives up


class Task(IntEnum):
    """What a pass is for. The kernels have the same list, in tasks.pxd."""

    EVIDENCE = 0
    MARGINALS = 1
    COUNTS = 2
    GRADIENT = 3
    JOINT = 4
    BEST = 5
    DRAW = 6


_APPROXIMATE_METHODS = {
    Task.EVIDENCE: '"bethe", "mean_field", "ais" or "importance" for log_evidence and log_partition',
    Task.BEST: '"dual" or "loopy" for mpe',
    Task.DRAW: '"gibbs" for sample',
}


class Workers(Generic[T]):
    """Idle workers. A thread takes one and gives it back, so its buffers and cached orders are reused."""

    def __init__(self, make: Callable[[], T]):
        self._make = make
        self._idle: list[T] = []
        self.give_back = self._idle.append

    def take(self) -> T:
        try:
            return self._idle.pop()
        except IndexError:
            return self._make()


def refuse(error: PlanTooLarge, task: Task) -> NoReturn:
    """Raise the `TooLargeError` for a plan that a kernel found too large."""
    n_bytes = error.args[0]
    size = format_bytes(n_bytes) if n_bytes < _UNCOUNTED_BYTES else f"over {format_bytes(_UNCOUNTED_BYTES)}"
    methods = [_APPROXIMATE_METHODS.get(task), '"loopy", "mean_field", "gibbs" or "importance" for marginals']
    way_out = f"use an approximate method= ({'; '.join(filter(None, methods))})"
    raise too_large("Exact inference on this model", size, way_out) from None


def impossible_row(row: int) -> ImpossibleEvidenceError:
    error = ImpossibleEvidenceError(f"row {row} (counting from 0) has probability zero under this model")
    error.row = row
    return error
