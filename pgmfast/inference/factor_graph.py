"""What every engine works on: scopes (`FactorGraph`), their tables (`Potentials`) and `Evidence`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from pgmfast.core.graph import reachable
from pgmfast.core.rows import BLANK


class FactorGraph:
    """Variables ``0 .. n - 1`` with `cards` states each, and factors over `scopes` of distinct variables.

    All tables lie end to end in one flat array, each in C order with its scope as its axes. In a
    `directed` graph, factor ``i`` is the conditional table of variable ``i``, the last of its scope.
    """

    def __init__(self, cards: Sequence[int], scopes: Sequence[Sequence[int]], *, directed: bool = False):
        self.cards = np.array(cards, dtype=np.int32)
        self.directed = directed
        self.n_variables, self.n_factors = len(cards), len(scopes)
        self.scope_starts = starts_of(np.fromiter(map(len, scopes), np.int64, len(scopes)))
        self.scope_variables = np.fromiter(chain.from_iterable(scopes), np.int32, self.scope_starts[-1])
        sizes = np.multiply.reduceat(
            np.concatenate([self.cards[self.scope_variables], [1]]), self.scope_starts, dtype=np.int64
        )
        self.table_starts = starts_of(np.where(np.diff(self.scope_starts) > 0, sizes[:-1], 1))
        self.state_starts = starts_of(self.cards)  # into arrays with an entry per variable and state
        self.n_cells, self.n_states = int(self.table_starts[-1]), int(self.state_starts[-1])

    def scope(self, factor: int) -> np.ndarray:
        return self.scope_variables[self.scope_starts[factor] : self.scope_starts[factor + 1]]

    def parents(self) -> list[tuple[int, ...]]:
        """In a directed graph, each variable's parents."""
        variables = tuple(self.scope_variables.tolist())
        return [variables[start : stop - 1] for start, stop in pairwise(self.scope_starts.tolist())]

    def ancestors(self, variables: Iterable[int]) -> set[int]:
        """In a directed graph, `variables` and all that they descend from."""
        return reachable(self.parents(), variables)

    def table(self, flat: np.ndarray, factor: int) -> np.ndarray:
        """One factor's part of a flat array, as a view with the factor's shape."""
        cells = flat[self.table_starts[factor] : self.table_starts[factor + 1]]
        return cells.reshape(self.cards[self.scope(factor)])

    def tables(self, flat: np.ndarray) -> list[np.ndarray]:
        return [self.table(flat, factor) for factor in range(self.n_factors)]

    def by_variable(self, flat: np.ndarray) -> list[np.ndarray]:
        """Views of an array that has an entry per variable and state."""
        return [flat[start:stop] for start, stop in pairwise(self.state_starts.tolist())]


class Potentials:
    """The flat tables of a graph. The product of all factors is ``exp(log_scale) * product of values``.

    No entry of `values` exceeds 1. `logs` are their logarithms, which stay exact where `values` underflow;
    `wide` says that some did, so that only `logs` may be used.
    """

    def __init__(self, values: np.ndarray, log_scale: float = 0.0):
        self.values = np.ascontiguousarray(values, dtype=np.float64)
        self.log_scale = log_scale
        self.wide = False

    @classmethod
    def from_logs(cls, graph: FactorGraph, logs: np.ndarray) -> Potentials:
        """Potentials of any size, from logarithms (-inf for a zero)."""
        peaks = np.maximum.reduceat(logs, graph.table_starts[:-1]) if graph.n_factors else np.zeros(0)
        peaks[np.isneginf(peaks)] = 0
        logs = logs - np.repeat(peaks, np.diff(graph.table_starts))
        potentials = cls(np.exp(logs), float(peaks.sum()))
        potentials.logs = logs
        potentials.wide = bool(((logs < -700) & np.isfinite(logs)).any())
        return potentials

    @cached_property
    def logs(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.values)

    @cached_property
    def has_zeros(self) -> bool:
        return not self.values.all()


class Evidence(NamedTuple):
    """What is known for one query."""

    codes: np.ndarray  # int32: each variable's observed state, or -1
    likelihoods: Mapping[int, np.ndarray] = {}  # soft evidence: finite weights >= 0 for a variable's states

    @classmethod
    def empty(cls, graph: FactorGraph) -> Evidence:
        return cls(np.full(graph.n_variables, BLANK, dtype=np.int32))


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of several runs begins when they lie end to end, and where the last one stops."""
    starts = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts
