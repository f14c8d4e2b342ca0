"""What follows from expected counts: EM's lower bound, and the counts of a noisy node's effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pgmfast.core.factor import Factor
from pgmfast.core.labels import States
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.models.batch import summed_counts
from pgmfast.models.layout import Layout
from pgmfast.models.noisy import NoisyMax


def effect_counts(node: NoisyMax, layout: Layout, child: int, counts: np.ndarray) -> np.ndarray:
    """A parameter's expected count is its value times the log-likelihood's derivative in it."""
    gradient = np.divide(counts, layout.values, out=np.zeros_like(counts), where=layout.values > 0)
    return node.rows * node.pull_back([layout.graph.table(gradient, link) for link in layout.chains[child]])


def bound_on_one_graph(
    engine: ExactEngine, p: Layout, q: Layout, states: Mapping[Any, States], data: Any, sample_weight: Any
) -> float:
    """F = E_Q[ln p] + H(Q), where the entropy is q's log-likelihood less E_Q[ln q]."""
    log_likelihood, counts = summed_counts(engine, Potentials(q.values), states, data, sample_weight)
    return log_likelihood + (_expected_log(counts, p.values) - _expected_log(counts, q.values))


def bound_across_graphs(
    p: Sequence[Factor], q: Layout, states: Mapping[Any, States], data: Any, sample_weight: Any
) -> float:
    """As `bound_on_one_graph`. Tables of ones over p's families join q, to collect their counts."""
    index = {name: i for i, name in enumerate(states)}
    scopes = [q.graph.scope(factor).tolist() for factor in range(q.graph.n_factors)]
    scopes += [[index[name] for name in factor.variables] for factor in p]
    tables = [factor.aligned({name: states[name] for name in factor.variables}) for factor in p]
    p_values = np.concatenate(tables, axis=None)
    engine = ExactEngine(FactorGraph(q.graph.cards.tolist(), scopes))
    potentials = Potentials(np.append(q.values, np.ones_like(p_values)))
    log_likelihood, counts = summed_counts(engine, potentials, states, data, sample_weight)
    q_counts, p_counts = np.split(counts, [len(q.values)])
    return log_likelihood + (_expected_log(p_counts, p_values) - _expected_log(q_counts, q.values))


def _expected_log(counts: np.ndarray, values: np.ndarray) -> float:
    seen = counts > 0
    with np.errstate(divide="ignore"):
        return float(np.sum(counts[seen] * np.log(values[seen])))
