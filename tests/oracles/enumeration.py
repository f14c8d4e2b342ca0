"""Factor graphs by brute force: the whole joint table."""

import numpy as np

from pgmfast.inference.factor_graph import FactorGraph, Potentials


def random_factors(rng, n_variables=6, *, directed=True, zeros=0.15, max_states=4, max_scope=3):
    """A small random model, with zeros, one-state variables and often several disconnected parts."""
    cards = rng.integers(1, max_states + 1, n_variables).tolist()
    order = rng.permutation(n_variables).tolist()
    if directed:
        earlier = [order[: order.index(child)] for child in range(n_variables)]
        scopes = [
            [*map(int, rng.permutation(pool)[: rng.integers(max_scope + 1)]), v]
            for v, pool in enumerate(earlier)
        ]
    else:
        scopes = [rng.permutation(order)[: rng.integers(1, max_scope + 1)].tolist() for _ in order]
    graph = FactorGraph(cards, scopes, directed=directed)
    values = rng.random(graph.n_cells) * (rng.random(graph.n_cells) > zeros)
    for table in graph.tables(values):
        table[table.sum(axis=-1) == 0] = 1
        if directed:
            table /= table.sum(axis=-1, keepdims=True)
    return graph, Potentials(values)


def joint_table(graph, potentials, codes=None, likelihoods=None):
    """The product of all factors and of the evidence, with one axis per variable."""
    axes = list(range(graph.n_variables))
    joint = np.full(graph.cards, np.exp(potentials.log_scale))
    for factor, table in enumerate(graph.tables(potentials.values)):
        joint = np.einsum(joint, axes, table, graph.scope(factor).tolist(), axes)
    weights = dict(likelihoods or {})
    for variable, code in enumerate([] if codes is None else codes):
        if code >= 0:
            weights[variable] = np.eye(graph.cards[variable])[code] * weights.get(variable, 1)
    for variable, weight in weights.items():
        joint = np.einsum(joint, axes, weight, [variable], axes)
    return joint


def marginal(joint, variables):
    """The joint table summed onto `variables`, in that order, and normalised."""
    return np.einsum(joint, list(range(joint.ndim)), [int(v) for v in variables]) / joint.sum()
