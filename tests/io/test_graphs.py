import numpy as np
import pytest

import pgmfast as pf
from oracles.files import assert_same_model, random_network

nx = pytest.importorskip("networkx")


def test_models_go_to_networkx_and_back():
    network = random_network(np.random.default_rng(0))
    for model in (network, network.to_markov_network()):
        assert_same_model(pf.from_networkx(model.to_networkx()), model)


def test_plain_numbers_follow_the_predecessors():
    graph = nx.DiGraph([("a", "b")])
    graph.add_node("a", states=["x", "y"], cpt=[0.2, 0.8])
    graph.add_node("b", states=[0, 1], cpt=[[0.9, 0.1], [0.5, 0.5]])
    assert pf.from_networkx(graph).query("b")[0] == pytest.approx(0.58)


def test_edges_must_agree_with_the_tables():
    graph = pf.BayesianNetwork([pf.CPT(name, [0], [1]) for name in "ab"]).to_networkx()
    graph.add_edge("a", "b")
    with pytest.raises(pf.ModelError, match=r"disagree about the edges \('a', 'b'\)"):
        pf.from_networkx(graph)
    with pytest.raises(pf.ModelError, match="estimator"):
        pf.from_networkx(nx.DiGraph([("a", "b")]))
