"""A table's counts and expected counts under one directed graph, with as little inference as possible.

Only families that touch a column with blanks need inference, only in rows that have a blank, and only once
for rows that agree on those families. Everything else is counted once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from pgmfast.core.errors import ImpossibleEvidenceError
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks, MemoryBlocks
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.learning.counting import blank_weights, count, merge_repeats

R = TypeVar("R")

_MOST_CELLS_TO_FETCH = 2**24
_FEWEST_ROWS_TO_THIN = 64
_COMPLETE_SHARE_WORTH_REMOVING = 0.1


class Tally(NamedTuple):
    """What one sweep over the rows shows."""

    counts: np.ndarray  # of each family, over the rows where all of it is observed
    blanks: np.ndarray  # the weight of each variable's blanks
    total_weight: float


class NetworkStatistics:
    """The E-step of a network on blocks of rows."""

    def __init__(self, graph: FactorGraph, blocks: Blocks[Rows]):
        self.graph = graph
        self.observed, self.blanks, self.total_weight = blocks.sum(partial(_tally, graph))
        self.complete = not self.blanks.any()
        self.certain = self.observed  # the counts that need no inference
        self.source: Blocks[Rows] | None = None  # kept to name an impossible row
        if self.complete:
            return
        self.source = blocks
        self.part = UncertainPart(graph, self.blanks > 0)
        self.rows = blocks.map(partial(_uncertain_rows, self.part.variables.tolist()))
        singles = FactorGraph(graph.cards.tolist(), [[v] for v in range(graph.n_variables)])
        self.seen = graph.by_variable(blocks.sum(partial(count, singles)))  # each state's weight
        recounted, self.uncertain_weight = self.rows.sum(partial(_count_and_weigh, self.part.graph))
        self.certain = np.maximum(self.observed - self.part.scatter(recounted), 0)

    def expect(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The log-likelihood and the expected counts under the tables `values`."""
        if self.complete:
            return self.log_likelihood(values), self.certain
        log_likelihood, counts = self._infer(ExactEngine.expected_counts, values)
        return log_likelihood + self._rest(values), self.certain + self.part.scatter(counts)

    def log_likelihood(self, values: np.ndarray) -> float:
        if self.complete:
            return weighted_log_sum(self.certain, values)
        return self._infer(total_log_likelihood, values) + self._rest(values)

    def detached(self) -> NetworkStatistics | None:
        """These statistics with their own copy of the uncertain rows; None if too many are out of memory."""
        if self.complete:
            return None
        if not isinstance(self.rows, MemoryBlocks) and self.rows.sum(_n_cells) > _MOST_CELLS_TO_FETCH:
            return None
        self.rows, self.source = MemoryBlocks(list(self.rows.results(_owned))), None
        return self

    def _infer(self, function: Callable[[ExactEngine, Potentials, Rows], R], values: np.ndarray) -> R:
        try:
            return self.rows.sum(partial(function, self.part.engine, self.part.gather(values)))
        except ImpossibleEvidenceError:
            self._name_impossible_row(values)
            raise

    def _rest(self, values: np.ndarray) -> float:
        rest = weighted_log_sum(self.certain, values)
        if rest == -np.inf:
            self._name_impossible_row(values)
        return rest - self.uncertain_weight * self.part.log_padding

    def _name_impossible_row(self, values: np.ndarray) -> None:
        """Merged rows have lost their positions, so let the engine raise on the table as it was given."""
        if self.source is not None:
            self.source.sum(partial(ExactEngine.expected_counts, ExactEngine(self.graph), Potentials(values)))


class UncertainPart:
    """The families that touch an `incomplete` variable, as a network of their own.

    Their other variables are always observed. Each whose own family is left out gets a uniform table, which
    adds the constant `log_padding` to every row.
    """

    def __init__(self, whole: FactorGraph, incomplete: np.ndarray):
        touched = families_touching(whole, incomplete)
        self.variables = np.unique(whole.scope_variables[np.repeat(touched, np.diff(whole.scope_starts))])
        self.graph = whole
        if not touched.all():
            renamed = np.zeros(whole.n_variables, dtype=int)
            renamed[self.variables] = np.arange(len(self.variables))
            scopes = [renamed[whole.scope(v) if touched[v] else [v]].tolist() for v in self.variables]
            self.graph = FactorGraph(whole.cards[self.variables].tolist(), scopes, directed=True)
        self.engine = ExactEngine(self.graph)
        sizes = np.diff(self.graph.table_starts)
        self.whole_cells = np.repeat(touched, np.diff(whole.table_starts))
        self.own_cells = np.repeat(touched[self.variables], sizes)
        self.uniform = np.repeat(1 / self.graph.cards, sizes)
        self.log_padding = -float(np.log(self.graph.cards[~touched[self.variables]]).sum())

    def gather(self, values: np.ndarray) -> Potentials:
        own = self.uniform.copy()
        own[self.own_cells] = values[self.whole_cells]
        return Potentials(own)

    def scatter(self, counts: np.ndarray) -> np.ndarray:
        whole = np.zeros(len(self.whole_cells))
        whole[self.whole_cells] = counts[self.own_cells]
        return whole


def families_touching(graph: FactorGraph, marked: np.ndarray) -> np.ndarray:
    """For each table, whether any of its variables is `marked`."""
    return np.logical_or.reduceat(marked[graph.scope_variables], graph.scope_starts[:-1])


def weighted_log_sum(weights: np.ndarray, values: np.ndarray) -> float:
    """The sum of ``weights * ln(values)``, where a weight of zero cancels a value of zero."""
    with np.errstate(divide="ignore"):
        return float((weights * np.log(np.where(weights != 0, values, 1))).sum())


def _tally(graph: FactorGraph, rows: Rows) -> Tally:
    counts = count(graph, rows)
    # A family that was counted in every row shows that its child has no blanks, without another sweep.
    suspect = (np.add.reduceat(counts, graph.table_starts[:-1]) < rows.n_rows) | (rows.weights is not None)
    return Tally(counts, blank_weights(rows, np.flatnonzero(suspect).tolist()), rows.total_weight)


def _uncertain_rows(variables: Sequence[int], rows: Rows) -> Rows:
    rows = replace(
        rows, columns=[rows.columns[v] for v in variables], cards=[rows.cards[v] for v in variables]
    )
    if rows.n_rows < _FEWEST_ROWS_TO_THIN:
        return rows
    first_row = rows.first_row
    has_blank = np.zeros(rows.n_rows, dtype=bool)
    for column in rows.columns:
        has_blank |= True if column is None else column < 0
    n_complete = rows.n_rows - np.count_nonzero(has_blank)
    if n_complete > _COMPLETE_SHARE_WORTH_REMOVING * rows.n_rows:
        rows = rows.take(has_blank)
    return replace(merge_repeats(rows), first_row=first_row)  # which gives each block its own random numbers


def _n_cells(rows: Rows) -> int:
    return rows.n_rows * len(rows.columns)


def _owned(rows: Rows) -> Rows:
    """The rows, sharing no memory with a table that its owner may change, or with a file."""
    columns = [codes if codes is None or codes.flags.owndata else np.array(codes) for codes in rows.columns]
    return replace(rows, columns=columns, weights=None if rows.weights is None else np.array(rows.weights))


def _count_and_weigh(graph: FactorGraph, rows: Rows) -> tuple[np.ndarray, float]:
    return count(graph, rows), rows.total_weight


def total_log_likelihood(engine: ExactEngine, potentials: Potentials, rows: Rows) -> float:
    """The weighted sum over the rows; one of weight zero may be impossible."""
    each = engine.log_likelihoods(potentials, rows)
    return float(
        each.sum() if rows.weights is None else (rows.weights * np.where(rows.weights, each, 0)).sum()
    )
