"""The derivative of a posterior in every parameter of a network, from two backward passes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from pgmfast.core.rows import BLANK
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, Potentials
from pgmfast.models.cpt import Conditional
from pgmfast.models.layout import Layout
from pgmfast.models.noisy import NoisyMax
from pgmfast.models.results import Ranking, Sensitivity


def rank_parameters(
    title: str,
    nodes: Sequence[Conditional],
    layout: Layout,
    engine: ExactEngine,
    evidence: Evidence,
    event: Evidence,
) -> Ranking[Sensitivity]:
    """The parameters by the size of the derivative of P(event | evidence). Noisy nodes must be chained."""
    gradient = _posterior_gradient(engine, Potentials(layout.values), evidence, event.codes)
    if layout.chains:
        values, gradient, starts = _by_parameter(nodes, layout, gradient)
    else:
        values, starts = layout.values, layout.graph.table_starts
    cards = layout.graph.cards[: len(nodes)]
    widths = np.repeat(cards, np.diff(starts) // cards)
    derivatives = _in_proportion(values, gradient, widths)
    movable = np.flatnonzero(np.repeat(widths > 1, widths))
    order = movable[np.argsort(-abs(derivatives[movable]), kind="stable")]
    return Ranking(title, Sensitivity._fields, order, _Parameters(nodes, starts, values, derivatives))


def _posterior_gradient(
    engine: ExactEngine, potentials: Potentials, evidence: Evidence, event: np.ndarray
) -> np.ndarray:
    log_evidence, gradient = engine.gradient(potentials, evidence)

    def gradient_of_ratio(more: Evidence) -> np.ndarray:
        """Of P(more) / P(evidence)."""
        log_more, gradient_more = engine.gradient(potentials, more)
        return np.exp(log_more - log_evidence) * (gradient_more - gradient)

    codes, variables = _possible_part(engine, potentials, evidence, event)
    # An impossible event has no logarithm, yet raising a zero parameter may make it possible. Write its
    # indicator as the product of (1 + indicator) - 1 over the variables at fault: all terms are possible.
    total = np.zeros_like(gradient)
    for chosen in product([False, True], repeat=len(variables)):
        likelihoods = dict(evidence.likelihoods)
        for variable in np.compress(chosen, variables).tolist():
            indicator = np.arange(engine.graph.cards[variable]) == event[variable]
            likelihoods[variable] = likelihoods.get(variable, 1.0) * (1.0 + indicator)
        total += (-1) ** chosen.count(False) * gradient_of_ratio(Evidence(codes, likelihoods))
    return total


def _possible_part(
    engine: ExactEngine, potentials: Potentials, evidence: Evidence, event: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """The evidence's codes with as much of the event as is possible, and the variables left out."""

    def is_possible(codes: np.ndarray) -> bool:
        return engine.log_evidence(potentials, evidence._replace(codes=codes)) > -np.inf

    if is_possible(whole := np.maximum(evidence.codes, event)):
        return whole, []
    codes, left_out = evidence.codes.copy(), []
    for variable in np.flatnonzero(event >= 0).tolist():
        codes[variable] = event[variable]
        if not is_possible(codes):
            codes[variable] = BLANK
            left_out.append(variable)
    return codes, left_out


def _by_parameter(
    nodes: Sequence[Conditional], layout: Layout, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flat values, their gradient and each node's start, with a noisy node's rows in place of its chain."""
    values, slopes = [], []
    for child, node in enumerate(nodes):
        if isinstance(node, NoisyMax):
            links = [layout.graph.table(gradient, factor) for factor in layout.chains[child]]
            values.append(node.rows[node.active_rows])
            slopes.append(node.pull_back(links)[node.active_rows])
        else:
            values.append(node.values)
            slopes.append(layout.graph.table(gradient, child))
    starts = np.cumsum([0, *(table.size for table in values)])
    return np.concatenate(values, axis=None), np.concatenate(slopes, axis=None), starts


def _in_proportion(values: np.ndarray, gradient: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The derivative in each entry as the rest of its row gives way in proportion (equally, if zero)."""
    starts = np.cumsum(widths) - widths

    def row_totals(cells: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(cells, starts), widths)

    def rest_of_row(cells: np.ndarray) -> np.ndarray:
        # An entry near 1 is kept out of the sum, as subtracting it again would cancel the small ones.
        large = np.where(values > 0.5, cells, 0)
        small = cells - large
        return (row_totals(small) - small) + (row_totals(large) - large)

    rest = rest_of_row(values)
    equally = rest_of_row(gradient) / np.repeat(np.maximum(widths - 1, 1), widths)
    return gradient - np.divide(rest_of_row(values * gradient), rest, out=equally, where=rest > 0)


class _Parameters:
    """Names the cells of the flat arrays."""

    def __init__(
        self, nodes: Sequence[Conditional], starts: np.ndarray, values: np.ndarray, derivatives: np.ndarray
    ):
        self.nodes, self.starts, self.values, self.derivatives = nodes, starts, values, derivatives

    def __call__(self, cell: int) -> Sensitivity:
        child = int(self.starts.searchsorted(cell, "right")) - 1
        node = self.nodes[child]
        row, code = divmod(int(cell - self.starts[child]), len(node.states))
        if isinstance(node, NoisyMax):
            parents = node.row_conditions()[node.active_rows[row]]
        else:
            codes = np.unravel_index(row, [len(states) for states in node.parent_states])
            parents = {name: states[i] for name, states, i in zip(node.parents, node.parent_states, codes)}
        return Sensitivity(
            node.variable, node.states[code], parents, self.values.item(cell), self.derivatives.item(cell)
        )
