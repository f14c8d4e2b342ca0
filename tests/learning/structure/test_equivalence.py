from collections import defaultdict

import numpy as np
import pytest

import pgmfast as pf
from oracles.structure import all_graphs, pattern


def test_classes_match_enumeration():
    classes = defaultdict(list)
    for graph in all_graphs(tuple("abcd")):
        classes[pattern(graph)].append(graph)
    assert len(classes) == 185
    for members in classes.values():
        shared = set.intersection(*map(set, members))
        for graph in members:
            found = pf.equivalence_class(graph)
            assert (set(found.directed), set(found.undirected)) == (shared, set(graph) - shared)
            assert pf.structural_hamming_distance(graph, members[0]) == 0


def test_distance():
    chain, collider = [("a", "b"), ("b", "c")], [("a", "b"), ("c", "b")]
    assert pf.structural_hamming_distance(chain, collider) == 2
    assert pf.structural_hamming_distance(chain, collider, equivalence=False) == 1
    assert pf.structural_hamming_distance(pf.equivalence_class(chain), [("a", "c")]) == 3


def test_a_cycle_has_no_class():
    with pytest.raises(pf.ModelError, match="cycle"):
        pf.equivalence_class([("a", "b"), ("b", "a")])


@pytest.mark.parametrize("weight", [None, 1.5, 40])
def test_bootstrap_tells_firm_edges_and_directions(weight):
    rng = np.random.default_rng(0)
    a, b, d = rng.integers(2, size=(3, 800))
    data = {"a": a, "b": b, "c": a + b, "d": d, "e": d ^ (rng.random(800) < 0.1)}
    options = {"sample_weight": weight and np.full(800, weight), "rng": 0}
    search = pf.ExactSearch(forbidden=[edge for x in "abc" for y in "de" for edge in ((x, y), (y, x))])
    search.set_params(tiers=[["a", "b"], ["c"]])
    found = pf.edge_strengths(data, search, 10, **options)
    assert {("a", "c", 1, 1), ("b", "c", 1, 1), ("d", "e", 1, 0.5)} <= set(found)
    assert found == pf.edge_strengths(data, search, 10, **options)


def test_a_marginal_edge_has_middling_strength():
    data = {"a": [0] * 100 + [1] * 100, "b": [0] * 58 + [1] * 100 + [0] * 42}
    (edge,) = pf.edge_strengths(data, pf.HillClimbing(), 60, rng=1)
    assert 0.25 < edge.strength < 0.75
