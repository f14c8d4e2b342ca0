"""Encoded data: what the data layer hands to inference and learning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmfast._kernels.columns import Columns

BLANK = -1


def code_dtype(n_states: int) -> np.dtype[Any]:
    """The narrowest integer type for a column's codes."""
    return np.dtype(np.int8 if n_states < 2**7 else np.int16 if n_states < 2**15 else np.int32)


@dataclass(frozen=True, eq=False)
class Rows:
    """A block of categorical rows, by column.

    A column is a contiguous int8, int16 or int32 array of codes below its entry in `cards`, with -1 for a
    blank; or None, for a variable that is never observed. `first_row` places the block in its table.
    """

    columns: Sequence[np.ndarray | None]
    cards: Sequence[int]
    n_rows: int
    weights: np.ndarray | None = None  # contiguous float64, finite and not negative
    first_row: int = 0

    @cached_property
    def view(self) -> Columns:
        """The columns, for a kernel."""
        return Columns(self.columns, self.n_rows)

    @property
    def total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.weights.sum())

    def take(self, index: np.ndarray | slice) -> Rows:
        """Some of the rows, by a mask, positions or a slice of consecutive rows."""
        if isinstance(index, slice):
            span = range(self.n_rows)[index]
            n_rows, first_row = len(span), self.first_row + span.start
        else:
            index = np.flatnonzero(index) if index.dtype == bool else index
            n_rows, first_row = len(index), 0
        columns = [None if column is None else column[index] for column in self.columns]
        weights = None if self.weights is None else self.weights[index]
        return Rows(columns, self.cards, n_rows, weights, first_row)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.columns, self.cards, self.n_rows, self.weights, self.first_row)


@dataclass(frozen=True, eq=False)
class Points:
    """A block of real-valued rows: an (n, d) float64 array in either order, with NaN for a blank."""

    values: np.ndarray
    weights: np.ndarray | None = None
    first_row: int = 0

    @property
    def total_weight(self) -> float:
        return float(len(self.values) if self.weights is None else self.weights.sum())
