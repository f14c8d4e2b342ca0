"""The tables of a directed graph as an EM problem, on integers and arrays alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.graph import Adjacency
from pgmfast.core.rows import Rows
from pgmfast.data.blocks import Blocks
from pgmfast.density.dirichlet import DirichletRows
from pgmfast.inference.factor_graph import FactorGraph
from pgmfast.learning.em import EMProblem, keep_positive, probability_units
from pgmfast.learning.network.statistics import NetworkStatistics, families_touching, weighted_log_sum

_BYTES_PER_CELL = 8 * 10  # counts, prior, estimate and their temporaries
_ROOT_CONCENTRATION, _CHILD_CONCENTRATION = 20, 2  # of random starts: classes of like size, but unlike looks


def directed_graph(
    cards: Sequence[int], parents: Adjacency, names: Sequence[object] | None = None
) -> FactorGraph:
    """The graph of these families, if there is the memory to fit their tables."""
    scopes = [[*own, child] for child, own in enumerate(parents)]
    sizes = [prod([cards[v] for v in scope]) for scope in scopes]
    way_out = f"give {names[sizes.index(max(sizes))]!r} fewer parents" if names else ""
    check_memory(_BYTES_PER_CELL * sum(sizes), "Fitting these tables", way_out)
    return FactorGraph(cards, scopes, directed=True)


def parents_in(graph: FactorGraph) -> list[list[int]]:
    return [graph.scope(child)[:-1].tolist() for child in range(graph.n_variables)]


def table_rows(graph: FactorGraph) -> DirichletRows:
    """The conditional distributions of a directed graph: one row per variable and states of its parents."""
    return DirichletRows.of_tables(np.diff(graph.table_starts), graph.cards)


class NetworkProblem(EMProblem):
    """Maximise the log-likelihood plus the sum of ``pseudo_counts * ln(values)``.

    `initial` and `fixed` are flat tables with NaN where they say nothing: the first restart begins at
    `initial`, and `fixed` tables are never learned. A few passes from a warm start::

        run_em(NetworkProblem(graph, blocks, pseudo_counts, initial=values), max_iter=5, quiet=True)
    """

    def __init__(
        self,
        graph: FactorGraph,
        blocks: Blocks[Rows],
        pseudo_counts: np.ndarray | float = 0.0,
        *,
        initial: np.ndarray | None = None,
        fixed: np.ndarray | None = None,
    ):
        self.graph, self.rows, self.initial, self.fixed = graph, table_rows(graph), initial, fixed
        self.pseudo_counts = self.free(pseudo_counts)
        self.statistics = NetworkStatistics(graph, blocks)
        self.total_weight = self.statistics.total_weight

    @cached_property
    def hidden(self) -> np.ndarray:
        """The mostly blank parents with two or more unseen states, which only a random start tells apart.

        In a column that is mostly observed, a state that no row shows is rare, not hidden.
        """
        graph, statistics = self.graph, self.statistics
        if statistics.complete:
            return np.zeros(graph.n_variables, dtype=bool)
        is_parent = np.bincount(graph.scope_variables) > 1
        n_unseen = np.add.reduceat(np.concatenate(statistics.seen) == 0, graph.state_starts[:-1], dtype=int)
        return is_parent & (2 * statistics.blanks > statistics.total_weight) & (n_unseen > 1)

    def start(self, rng: np.random.Generator, restart: int) -> np.ndarray:
        """What the observed cells say, plus one imagined row; random where the data leave a symmetry."""
        counts = np.maximum(self.statistics.observed + np.minimum(self.pseudo_counts, 0), 0)
        imagined = np.ones(self.graph.n_cells)
        for variable in self._random_tables(restart):
            seen, table = self.statistics.seen[variable], self.graph.table(imagined, variable)
            spread = _ROOT_CONCENTRATION if table.ndim == 1 else _CHILD_CONCENTRATION
            table[...] = (seen + (seen.mean() / 10 or 1)) * rng.standard_gamma(spread, table.shape)
        if restart and not self.hidden.any():
            counts[:] = 0  # or every restart would begin at the same point
        values = self.smoothed(counts, imagined)
        return overlay(overlay(values, None if restart else self.initial), self.fixed)

    def _random_tables(self, restart: int) -> list[int]:
        if self.hidden.any():
            return np.flatnonzero(families_touching(self.graph, self.hidden)).tolist()
        return list(range(self.graph.n_variables)) if restart and not self.statistics.complete else []

    def smoothed(self, counts: np.ndarray, imagined: np.ndarray | None = None) -> np.ndarray:
        """Tables without zeros: each row of `counts` gains one case, spread like `imagined` or evenly."""
        one_row = min(1.0, self.total_weight / 100)  # weights may be shares rather than frequencies
        return self.rows.mean(counts + one_row * self.rows.mean(0 * counts if imagined is None else imagined))

    def free(self, counts: np.ndarray | float) -> np.ndarray:
        """A count for each cell, with zero in the tables that are fixed."""
        return overlay(
            np.full(self.graph.n_cells, counts, float), None if self.fixed is None else 0 * self.fixed
        )

    def expect(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return self.statistics.expect(parameters)

    def maximize(self, statistics: np.ndarray, parameters: np.ndarray | None = None) -> np.ndarray:
        return overlay(self.rows.mean(np.maximum(statistics + self.pseudo_counts, 0)), self.fixed)

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        return overlay(self.rows.mean(keep_positive(proposal, anchor)), self.fixed)

    def units(self, parameters: np.ndarray) -> np.ndarray:
        return probability_units(parameters)

    def log_prior(self, parameters: np.ndarray) -> float:
        return weighted_log_sum(self.pseudo_counts, parameters) if self.pseudo_counts.any() else 0.0

    def log_likelihood(self, parameters: np.ndarray) -> float:
        return self.statistics.log_likelihood(parameters)


def overlay(values: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """`values`, replaced by `known` wherever that is not NaN."""
    return values if known is None else np.where(np.isnan(known), values, known)
