import copy
import gc
import pickle

import numpy as np
import pytest

import pgmfast as pf
from oracles.networks import random_model

RAIN = pf.CPT("rain", ["no", "yes"], [0.8, 0.2])


def wet(values, parents=("rain",)):
    return pf.CPT("wet", ["no", "yes"], values, parents)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [RAIN, wet([[0.9, 0.1], [0.9, 0.9]])], r"row \[1\] .* of 'wet' sums to 1.8"),
        (lambda: [RAIN, wet({"no": [1, 0], "yes": [1.1, -0.1]})], r"\{'rain': 'yes'\} .* negative"),
        (lambda: [RAIN, wet([[0.9, 0.1], [np.nan, 1]])], "not a finite number"),
        (lambda: [RAIN, wet([[0.5, 0.49], [0, 1]])], "sums to 0.99"),
        (lambda: [RAIN, wet([0.9, 0.1])], r"shape \(2,\)"),
        (lambda: [RAIN, wet([[0.9, 0.1]] * 3)], r"axes 'rain', 'wet' need \(2, 2\)"),
        (lambda: [RAIN, wet({"no": [1, 0]})], r"no row for \{'rain': 'yes'\}"),
        (
            lambda: [RAIN, wet({"no": [1, 0], "maybe": [1, 0]})],
            "no state 'maybe'; its states are 'no', 'yes'",
        ),
        (lambda: [RAIN, wet({"no": [1, 0], "NO": [1, 0], "yes": [1, 0]})], "given twice"),
        (lambda: [RAIN, wet(np.eye(2), ["snow"])], "parent 'snow', which has no table"),
        (lambda: [RAIN, wet(np.full((2, 2, 2), 0.5), ["rain", "rain"])], "parent 'rain' more than once"),
        (lambda: [wet(np.eye(2), ["wet"])], "cycle: 'wet' -> 'wet'"),
        (lambda: [RAIN, RAIN], "'rain' has more than one table"),
        (lambda: [pf.CPT("a", [1, 1.0], [0.5, 0.5])], "'a' lists the state 1 more than once"),
        (lambda: [pf.CPT("a", [0, 1], {0: 0.5, "0": 0.5, 1: 0.5})], "names one state twice"),
        (lambda: [pf.CPT("a", [], [])], "'a' has no states"),
        (lambda: [("rain", "wet")], "use BayesianNetworkEstimator"),
    ],
)
def test_a_fault_is_refused_and_its_place_named(build, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.BayesianNetwork(build())


@pytest.mark.parametrize("row", [[0.4999, 0.5], [0.333, 0.333, 0.333], [0.33, 0.33, 0.33], [0.5, 0.501]])
def test_nearly_normalised_rows_are_renormalised(row):
    np.testing.assert_allclose(pf.CPT("a", range(len(row)), row).values, np.divide(row, sum(row)), rtol=1e-15)


def test_exact_rows_keep_their_bits():
    row = [0.123456789012, 1e-12, 0.5, 0.376543210987]
    assert pf.CPT("a", range(4), row).values.tolist() == row


def test_axis_order_does_not_depend_on_how_things_are_listed():
    rows = {(1, 1): [0.4, 0.6], (0, 1): [0.2, 0.8], (1, 0): [0.3, 0.7], (0, 0): [0.1, 0.9]}
    roots = [pf.CPT("B", [1, 0], [0.5, 0.5]), pf.CPT("A", [0, 1], [0.5, 0.5])]
    swapped = {(b, a): {1: row[1], 0: row[0]} for (a, b), row in rows.items()}
    for child in (pf.CPT("C", [0, 1], rows, ["A", "B"]), pf.CPT("C", [1, 0], swapped, ["B", "A"])):
        network = pf.BayesianNetwork([child, *roots])
        for model in (network, network.to_markov_network()):
            assert model.query("C", {"B": 1, "A": 0})[0] == pytest.approx(0.2)
            assert np.exp(model.logpmf({"B": [1], "C": [0], "A": [0]})) == pytest.approx([0.05])


def test_a_table_taken_from_a_network_follows_its_parents_labels():
    table = pf.BayesianNetwork([RAIN, wet([[0.9, 0.1], [0.2, 0.8]])]).cpt("wet")
    other = pf.BayesianNetwork([pf.CPT("rain", ["yes", "no"], [0.5, 0.5]), table])
    assert other.cpt("wet")["yes", "yes"] == other.cpt("wet").to_pandas().loc["yes", "yes"] == 0.8


def test_pandas_tables_are_read_by_their_labels():
    network, _ = random_model(4)
    tables = []
    for cpt in network.cpts:
        frame = cpt.to_pandas().iloc[::-1, ::-1]
        frame = frame.swaplevel() if len(cpt.parents) > 1 else frame
        tables.append(pf.CPT(cpt.variable, cpt.states, frame, cpt.parents))
    assert pf.BayesianNetwork(tables) == network != random_model(5)[0]
    assert pf.CPT("rain", ["no", "yes"], RAIN.to_pandas().iloc[0, ::-1])["yes"] == 0.2


def test_structure():
    edges = {"a": [], "b": [], "c": ["b", "a"], "d": ["c"], "e": []}
    network = pf.BayesianNetwork(
        pf.CPT(v, ["x", "z"], np.full([2] * (len(p) + 1), 0.5), p) for v, p in reversed(edges.items())
    )
    assert network.variables == ("e", "d", "c", "b", "a")
    assert network.edges == [("c", "d"), ("b", "c"), ("a", "c")]
    assert network.n_parameters == 9
    assert network.markov_blanket("a") == ["c", "b"]
    assert (network.ancestors("d"), network.descendants("a"), network.children("c")) == (
        ["c", "b", "a"],
        ["d", "c"],
        ["d"],
    )
    assert network.topological_order()[-2:] == ["c", "d"]
    assert set(network.to_networkx().edges) == set(network.edges)
    assert network.d_separated("a", ["b", "e"])
    assert not network.d_separated("a", "b", given={"d": "x"})
    assert "c         x, z    b, a" in repr(network)


def test_a_table_outlives_its_model_and_stays_read_only():
    source = np.array([[0.9, 0.1], [0.2, 0.8]])
    network = pf.BayesianNetwork([RAIN, wet(source)])
    source[:] = 0
    kept = [
        n.cpt("wet").values for n in (network, pickle.loads(pickle.dumps(network)), copy.deepcopy(network))
    ]
    with pytest.raises(TypeError):
        network.states["wet"] = [1]
    with pytest.raises(AttributeError):
        network.variables = ()
    del network
    gc.collect()
    for table in kept:
        assert table.tolist() == [[0.9, 0.1], [0.2, 0.8]]
        with pytest.raises(ValueError, match="read-only"):
            table[0, 0] = 1


@pytest.mark.parametrize("directed", [True, False])
def test_used_models_and_their_answers_pickle(directed):
    model, _ = random_model(1, directed=directed)
    answers = [model.marginals(), model.mpe(), model.value_of_information("v0"), model.sample(3)]
    clone, marginals, best, ranking, _ = pickle.loads(pickle.dumps([model, *answers]))
    assert clone.marginals() == marginals == answers[0]
    assert best.log_probability == answers[1].log_probability
    assert list(ranking) == list(answers[2])


def test_markov_bookkeeping():
    twice = [pf.Factor({"A": [0, 1]}, [1, 2]), pf.Factor({"A": [1, 0]}, [2, 1])]
    network = pf.MarkovNetwork(twice, states={"lone": [0, 1]})
    assert network.log_partition() == pytest.approx(np.log(10))
    assert network.factors[0] == network.factors[1]
    assert network.query("A").values == pytest.approx([0.2, 0.8])
    assert np.exp(network.logpmf({"A": [1, None], "lone": [0, 0]})) == pytest.approx([0.4, 0.5])
    assert network.mpe().log_probability == pytest.approx(np.log(0.4))
    for method in ("bethe", "mean_field", "ais", "importance"):
        assert network.log_partition(method=method, rng=0) == pytest.approx(np.log(10))
    assert pf.MarkovNetwork([*twice, pf.Factor({}, 3)]).log_partition() == pytest.approx(np.log(15))


def test_markov_structure_and_faults():
    pair = pf.Factor({"a": [0, 1], "b": [0, 1, 2]}, np.ones((2, 3)))
    network = pf.MarkovNetwork([pair, pair, pf.Factor({"c": [0, 1], "b": [0, 1, 2]}, np.ones((2, 3)))])
    assert network.edges == [("a", "b"), ("b", "c")]
    assert network.markov_blanket("b") == ["a", "c"]
    assert network.n_parameters == 8
    with pytest.raises(pf.ModelError, match="'a' has the states 0, 1 in one place and 0, 2 in another"):
        pf.MarkovNetwork([pair, pf.Factor({"a": [0, 2]}, [1, 1])])
    nothing = pf.MarkovNetwork([pf.Factor({"a": [0, 1]}, [1, 0]), pf.Factor({"a": [0, 1]}, [0, 1])])
    assert nothing.log_partition() == -np.inf
    with pytest.raises(pf.ModelError, match="zero everywhere"):
        nothing.logpmf({"a": [0]})
