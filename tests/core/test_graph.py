from itertools import combinations

import numpy as np
import pytest

import pgmfast as pf
from oracles.networks import random_model
from pgmfast.core import graph


def test_parents_come_first_on_a_long_reversed_chain():
    n = 50_000
    parents = [[node + 1] for node in range(n - 1)] + [[]]
    assert graph.topological_order(parents) == list(range(n))[::-1]
    assert len(graph.reachable(parents, [0])) == n
    assert graph.d_separated(parents, [0], [n - 1], [7])


@pytest.mark.parametrize(
    ("parents", "cycle"), [([[0]], "'a' -> 'a'"), ([[3], [3], [1], [2]], "'d' -> 'b' -> 'c' -> 'd'")]
)
def test_a_cycle_is_spelt_out_without_its_descendants(parents, cycle):
    with pytest.raises(pf.ModelError, match=f"cycle: {cycle}$"):
        graph.topological_order(parents, "abcd")


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_separation_is_independence_for_generic_tables(seed, directed):
    shape, _ = random_model(seed, directed=directed, n_variables=5)
    rng, axes = np.random.default_rng(seed), {name: i for i, name in enumerate(shape.variables)}
    scopes = (
        [[*c.parents, c.variable] for c in shape.cpts] if directed else [f.variables for f in shape.factors]
    )
    joint = np.ones([2] * 5)
    for scope in scopes:
        table = rng.dirichlet([1, 1], [2] * (len(scope) - 1))
        joint = np.einsum(
            joint,
            range(5),
            table if directed else rng.random(table.shape),
            [axes[v] for v in scope],
            range(5),
        )
    for first, second in combinations(axes, 2):
        for given in (g for size in range(4) for g in combinations(axes.keys() - {first, second}, size)):
            p = np.einsum(joint, range(5), [axes[v] for v in (first, second, *given)])
            independent = np.allclose(
                p * p.sum((0, 1)), p.sum(0)[None] * p.sum(1)[:, None], rtol=1e-11, atol=0
            )
            assert (shape.d_separated if directed else shape.separated)(first, second, given) == independent
