"""A factor graph with its evidence folded in: what the approximate engines work on."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pgmfast._kernels import wires
from pgmfast.core.config import check_memory
from pgmfast.core.errors import ImpossibleEvidenceError
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials, starts_of
from pgmfast.inference.forward import parents_first

IMPOSSIBLE = "the evidence is impossible: it has probability zero under the model"

_CACHED_CELLS = 2**18  # in a larger table, a walk along an axis misses the cache at every step


class Wiring:
    """The shape of a graph once some variables are observed. Variables and states keep their numbers.

    The free variables are visited in `order`: parents first in a directed graph, else breadth first. Only
    factors left with two or more free variables remain; their axes, called edges, follow that order, and
    the factors follow their last variables.

    Attributes
    ----------
    edge_starts, table_starts
        By factor: where its edges and its cells start.
    edge_variable, edge_factor, edge_stride
        By edge: its two ends, and its step in the factor's table.
    message_starts, prefix_starts
        By edge: its place in arrays with a cell for each of its states, and for each joint state of it and
        the edges before it.
    incident_starts, incident
        The edges of each variable.
    """

    def __init__(self, graph: FactorGraph, codes: np.ndarray):
        check_memory(100 * (graph.n_cells + graph.n_states), "Approximate inference")
        self.graph, self.cards, self.state_starts = graph, graph.cards.astype(np.int64), graph.state_starts
        self.free = (codes < 0) & (graph.cards > 1)
        self.codes = np.maximum(codes, 0).astype(np.int64)  # those of free variables are 0
        variables = graph.scope_variables.astype(np.int64)
        factors = np.repeat(np.arange(graph.n_factors), np.diff(graph.scope_starts))
        self.order = self._visiting_order(variables, factors)
        steps, _ = wires.strides(graph.scope_starts, self.cards[variables])
        shifts = np.diff(starts_of(steps * self.codes[variables])[graph.scope_starts])
        factor_order, arities, edges = self._sorted(variables, factors)

        # Factors with one free variable, and then those with none, come last in these arrays.
        edge_starts, lengths = starts_of(arities), self.cards[variables[edges]]
        strides, sizes = wires.strides(edge_starts, lengths)
        self.sources = np.empty(sizes.sum(), np.int64)  # each cell's place in the graph's flat tables
        offsets = (graph.table_starts[:-1] + shifts)[factor_order]
        wires.list_cells(edge_starts, lengths, steps[edges], offsets, self.sources)

        self.n_factors = int((arities > 1).sum())
        self.edge_starts, self.table_starts = (
            edge_starts[: self.n_factors + 1],
            starts_of(sizes[: self.n_factors]),
        )
        self.edge_variable, unary_variables = np.split(variables[edges], [self.edge_starts[-1]])
        self.unary_states = cells_of(self.state_starts, unary_variables)
        self.edge_factor = np.repeat(np.arange(self.n_factors), arities[: self.n_factors])
        self.edge_stride = strides[: len(self.edge_factor)]
        self.message_starts = starts_of(self.cards[self.edge_variable])
        self.prefix_starts = starts_of(sizes[self.edge_factor] // self.edge_stride)
        self.incident_starts, self.incident = wires.group_by(self.edge_variable, graph.n_variables)
        self._largest_table = int(sizes.max(initial=0))
        self.view = wires.Wires(self)

    @cached_property
    def message_states(self) -> np.ndarray:
        """For each cell of an array laid out like messages, its place in an array by variable and state."""
        return cells_of(self.state_starts, self.edge_variable)

    @property
    def sweep_ns(self) -> float:
        """Roughly the time of one sampler's sweep, in one lane."""
        read_ns = 0.7 if self._largest_table < _CACHED_CELLS else 10
        return 1.0 + read_ns * int(self.message_starts[-1]) + 1.5 * int(self.cards[self.order].sum())

    @property
    def message_ns(self) -> float:
        """Roughly the time that it takes to update every message."""
        return 1.0 + 2.0 * int(self.prefix_starts[-1]) + 10.0 * int(self.message_starts[-1])

    def _visiting_order(self, variables: np.ndarray, factors: np.ndarray) -> np.ndarray:
        if self.graph.directed:
            order = parents_first(self.graph)
            return order[self.free[order]]
        starts, edges = wires.group_by(variables, self.graph.n_variables)
        return wires.breadth_first(self.graph, starts, factors[edges], self.free.view(np.uint8))

    def _sorted(
        self, variables: np.ndarray, factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The new order of the factors, their numbers of free variables, and the free edges in order."""
        n_free, n_factors = len(self.order), self.graph.n_factors
        ranks = np.zeros(self.graph.n_variables, np.int64)
        ranks[self.order] = np.arange(n_free)
        edges = np.flatnonzero(self.free[variables])
        edges = edges[wires.group_by(ranks[variables[edges]], n_free)[1]]
        arities, last = np.bincount(factors[edges], minlength=n_factors), np.zeros(n_factors, np.int64)
        np.maximum.at(last, factors[edges], ranks[variables[edges]])
        factor_order = wires.group_by(np.where(arities > 1, last, n_free + 1 - arities), n_free + 2)[1]
        places = np.empty_like(factor_order)
        places[factor_order] = np.arange(n_factors)
        return (
            factor_order,
            arities[factor_order],
            edges[wires.group_by(places[factors[edges]], n_factors)[1]],
        )


class Field:
    """A state's log weight is `constant` plus its cells of `logs` and of `unary`.

    Every table and every variable's unary term peaks at 0; an observed variable's is -inf but at its state.
    Raises `ImpossibleEvidenceError` if one of them is zero everywhere.
    """

    def __init__(
        self, graph: FactorGraph, potentials: Potentials, evidence: Evidence, wiring: Wiring | None = None
    ):
        self.potentials, self.evidence = potentials, evidence
        self.wiring = wiring = wiring or Wiring(graph, evidence.codes)
        cuts = np.cumsum([wiring.table_starts[-1], len(wiring.unary_states)])
        logs, unary_cells, constants = np.split(potentials.logs[wiring.sources], cuts)
        unary = np.repeat(np.where(wiring.free, 0, -np.inf), wiring.cards)
        unary[wiring.state_starts[:-1] + wiring.codes] = 0
        unary += np.bincount(wiring.unary_states, unary_cells, graph.n_states)
        for variable, weights in evidence.likelihoods.items():
            unary[wiring.state_starts[variable] : wiring.state_starts[variable + 1]] += log_of(weights)
        self.logs, table_peaks = below_peaks(logs, wiring.table_starts)
        self.unary, unary_peaks = below_peaks(unary, wiring.state_starts)
        self.constant = float(potentials.log_scale + constants.sum() + table_peaks.sum() + unary_peaks.sum())
        if self.constant == -np.inf:
            raise ImpossibleEvidenceError(IMPOSSIBLE)

    @cached_property
    def has_zeros(self) -> bool:
        return bool(np.isneginf(self.logs).any())

    @cached_property
    def is_rigid(self) -> bool:
        """Whether zeros split some table into parts that no change of a single variable joins."""
        return self.has_zeros and self.wiring.view.has_rigid_factor(self.logs, self.unary)

    @cached_property
    def floor(self) -> float:
        """A log weight so far below that of every possible state that it acts as a zero."""
        parts = ((self.logs, self.wiring.table_starts), (self.unary, self.wiring.state_starts))
        return -1000 + sum(float(lowest_finite(*part).sum()) for part in parts)

    @cached_property
    def finite_logs(self) -> np.ndarray:
        """`logs` with `floor` for -inf, so that a search can count zeros and walk out of them."""
        return np.maximum(self.logs, self.floor) if self.has_zeros else self.logs

    def probabilities(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Log weights by variable and state as distributions, and each variable's log total."""
        shifted, peaks = below_peaks(logs, self.wiring.state_starts)
        weights = np.exp(shifted)
        totals = np.add.reduceat(weights, self.wiring.state_starts[:-1])
        return weights / np.repeat(totals, self.wiring.cards), peaks + np.log(totals)


def below_peaks(logs: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Runs of logarithms less their own largest entries, and those entries."""
    peaks = np.maximum.reduceat(logs, starts[:-1])
    if np.isneginf(peaks).any():
        raise ImpossibleEvidenceError(IMPOSSIBLE)
    return logs - np.repeat(peaks, np.diff(starts)), peaks


def lowest_finite(logs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The smallest finite entry of each run of logarithms that peaks at 0."""
    return np.minimum.reduceat(np.where(logs > -np.inf, logs, 0), starts[:-1])


def softened(logs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Log tables in which a zero is merely so unlikely that one among all the tables is rare."""
    lowest = lowest_finite(logs, starts) - 5 - np.log(len(starts))
    return np.maximum(logs, np.repeat(lowest, np.diff(starts)))


def cells_of(starts: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The positions in these runs, one run after another."""
    lengths = starts[runs + 1] - starts[runs]
    return np.arange(lengths.sum()) + np.repeat(starts[runs] - starts_of(lengths)[:-1], lengths)


def log_of(weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(weights)
