"""Structure scores from their textbook formulas, and graphs by enumeration."""

import itertools
import math
from collections import Counter
from functools import cache

import numpy as np


def family_score(data, child, parents, score, weights=None, sample_size=1.0):
    """`data` maps names to columns; a variable's states are those that it shows."""
    weights = np.ones(len(data[child])) if weights is None else weights
    n_states = len(set(data[child]))
    n_rows = math.prod(len(set(data[parent])) for parent in parents)
    cells, rows = Counter(), Counter()
    for weight, state, *given in zip(weights, data[child], *(data[parent] for parent in parents)):
        cells[tuple(given), state] += weight
        rows[tuple(given)] += weight
    if score in ("k2", "bdeu"):
        prior = 1 if score == "k2" else sample_size / (n_rows * n_states)
        rising = sum(math.lgamma(prior + n) - math.lgamma(prior) for n in cells.values())
        return rising - sum(
            math.lgamma(prior * n_states + n) - math.lgamma(prior * n_states) for n in rows.values()
        )
    log_likelihood = sum(n * math.log(n / rows[given]) for (given, _), n in cells.items() if n)
    cost = {"loglik": 0, "aic": 1, "bic": math.log(sum(weights)) / 2}[score]
    return log_likelihood - cost * n_rows * (n_states - 1)


def scorer(data, score, weights=None, sample_size=1.0):
    """A function from a list of edges to their score."""

    @cache
    def family(child, parents):
        return family_score(data, child, parents, score, weights, sample_size)

    return lambda edges: sum(family(v, frozenset(a for a, b in edges if b == v)) for v in data)


def is_acyclic(edges):
    edges = set(edges)
    while edges:
        heads = {child for _, child in edges}
        if not (sources := {edge for edge in edges if edge[0] not in heads}):
            return False
        edges -= sources
    return True


@cache
def all_graphs(names):
    choices = [[(), ((a, b),), ((b, a),)] for a, b in itertools.combinations(names, 2)]
    return [edges for picked in itertools.product(*choices) if is_acyclic(edges := sum(picked, ()))]


def pattern(edges):
    """The skeleton and the unshielded colliders, which two graphs share exactly when they are equivalent."""
    skeleton = frozenset(map(frozenset, edges))
    return skeleton, frozenset(
        (frozenset((a, b)), c)
        for (a, c), (b, d) in itertools.combinations(edges, 2)
        if c == d and frozenset((a, b)) not in skeleton
    )


def random_parents(rng, n, max_parents=3):
    order = rng.permutation(n).tolist()
    pools = [order[: order.index(v)] for v in range(n)]
    return [sorted(map(int, rng.permutation(pool)[: rng.integers(max_parents + 1)])) for pool in pools]


def edges_in(parents):
    return [(parent, child) for child, own in enumerate(parents) for parent in own]


def random_table(rng, n_variables, n_rows, *, max_states=3, max_parents=2):
    """Rows drawn from a random network, as columns named 0, 1, ..., and that network's edges."""
    parents, cards = (
        random_parents(rng, n_variables, max_parents),
        rng.integers(2, max_states + 1, n_variables),
    )
    columns = {}
    while len(columns) < n_variables:
        for v, own in enumerate(parents):
            if v not in columns and all(parent in columns for parent in own):
                table = rng.dirichlet(np.full(cards[v], 0.5), tuple(cards[own])).cumsum(axis=-1)
                thresholds = table[tuple(columns[parent] for parent in own)][..., :-1]
                columns[v] = (rng.random((n_rows, 1)) > thresholds).sum(axis=1)
    return dict(sorted(columns.items())), edges_in(parents)


def blanked(rng, data, share):
    return {name: np.where(rng.random(len(codes)) < share, np.nan, codes) for name, codes in data.items()}


def edges_of_model_string(text):
    """The edges of bnlearn's ``[A][B|A][C|A:B]``."""
    families = [family.partition("|") for family in text.strip("[]").split("][")]
    return [(parent, child) for child, _, parents in families for parent in parents.split(":") if parent]
