from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import pgmfast as pf
from oracles.enumeration import marginal
from oracles.networks import cell, conditioned, random_evidence, random_model, xor_of_copies

APPROXIMATE = ["loopy", "mean_field", "gibbs", "importance"]

random_models = pytest.mark.parametrize(
    ("seed", "directed"), [(s, d) for s in range(12) for d in (True, False)]
)


@random_models
def test_posteriors_match_enumeration(seed, directed):
    model, joint = random_model(seed, directed=directed)
    given, weighted = random_evidence(model, joint, seed)
    assert model.log_evidence(given) == pytest.approx(np.log(weighted.sum() / joint.sum()), abs=1e-12)
    np.testing.assert_allclose(
        model.query(["v4", "v0", "v2"], given).values, marginal(weighted, [4, 0, 2]), atol=1e-13
    )
    marginals = model.marginals(given)
    assert list(marginals) == [name for name in model.variables if not isinstance(given.get(name), str)]
    for name, factor in marginals.items():
        np.testing.assert_allclose(factor.values, marginal(weighted, [int(name[1])]), atol=1e-13)
    if not directed:
        assert model.log_partition(given) == pytest.approx(np.log(weighted.sum()))


@random_models
def test_explanations_match_enumeration(seed, directed):
    model, joint = random_model(seed, directed=directed)
    given, weighted = random_evidence(model, joint, seed)
    found = model.mpe(given, k=7)
    assert np.exp([best.log_score for best in found]) == pytest.approx(
        np.sort(weighted[weighted > 0])[::-1][:7]
    )
    assert len({tuple(best.assignment.items()) for best in found}) == len(found)
    for best in [*found, model.mpe(given)]:
        assert np.exp(best.log_probability) == pytest.approx(
            cell(model, weighted, given | best.assignment) / joint.sum()
        )
    partial, table = model.marginal_map(["v3", "v0"], given), marginal(weighted, [3, 0]) * weighted.sum()
    state = given | partial.assignment
    assert (
        np.exp(partial.log_score)
        == pytest.approx(table.max())
        == table[int(state["v3"][1]), int(state["v0"][1])]
    )


@random_models
def test_value_of_information_is_mutual_information(seed, directed):
    model, joint = random_model(seed, directed=directed)
    given, weighted = random_evidence(model, joint, seed)
    ranking = model.value_of_information("v0", given, costs={"v1": 0.01, "v2": 50})
    assert [entry.value for entry in ranking] == sorted(
        (e.information / e.cost for e in ranking), reverse=True
    )
    for entry in ranking:
        pair = marginal(weighted, [0, int(entry.variable[1])])
        apart, seen = np.outer(pair.sum(1), pair.sum(0)), pair > 0
        assert entry.information == pytest.approx(
            np.sum(pair[seen] * np.log(pair[seen] / apart[seen])), abs=1e-12
        )
        assert entry.cost == {"v1": 0.01, "v2": 50}.get(entry.variable, 1)


@pytest.mark.parametrize("seed", range(8))
def test_sensitivities_match_finite_differences(seed):
    network, joint = random_model(seed, n_variables=4, zeros=0.3)
    given, _ = random_evidence(network, joint, seed)
    target = {name: network.states[name][-1] for name in ("v0", "v3") if not isinstance(given.get(name), str)}
    ranking, step = network.sensitivity(target, given), 1e-8
    assert (np.diff(ranking.to_pandas()["derivative"].abs()) <= 0).all()
    assert len(ranking) == sum(cpt.values.size for cpt in network.cpts if len(cpt.states) > 1)
    for entry in ranking[:: 1 + len(ranking) // 25]:
        cpt, signed = network.cpt(entry.variable), step if entry.value < 0.5 else -step
        table, code = cpt.values.copy(), cpt.states.index(entry.state)
        row = table[tuple(own.index(label) for own, label in zip(cpt.parent_states, entry.parents.values()))]
        assert row[code] == entry.value
        rest = np.delete(row, code) if entry.value < 1 else np.ones(len(row) - 1)
        row[:] = np.insert(rest / rest.sum() * (1 - entry.value - signed), code, entry.value + signed)
        others = [other for other in network.cpts if other.variable != entry.variable]
        moved = pf.BayesianNetwork([*others, pf.CPT(cpt.variable, cpt.states, table, cpt.parents)])
        change = moved.query(list(target), given)[target] - network.query(list(target), given)[target]
        assert entry.derivative == pytest.approx(change / signed, abs=1e-5, rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_do_is_the_truncated_product_also_with_evidence_below(seed):
    network, joint = random_model(seed, zeros=0)
    cut = network.cpt("v2").to_factor().aligned(network.states)
    weighted = conditioned(network, joint / cut, {"v2": "s0", "v4": "s0"})
    after = network.do({"v2": "s0"})
    assert after.parents("v2") == []
    np.testing.assert_allclose(after.query(["v0", "v1"], {"v4": "s0"}).values, marginal(weighted, [0, 1]))


def test_mpe_and_marginal_map_differ():
    network = pf.BayesianNetwork(
        [pf.CPT("A", [0, 1], [0.4, 0.6]), pf.CPT("B", [0, 1], [[1, 0], [0.5, 0.5]], "A")]
    )
    assert network.mpe().assignment == {"A": 0, "B": 0}
    assert network.marginal_map(["A"]).assignment == {"A": 1}
    assert len(network.mpe(k=10)) == 3
    assert network.mpe(given={"B": 0}).posterior == pytest.approx(4 / 7)
    assert network.impute({"A": [None], "B": [None]}) == {"A": [0], "B": [0]}
    assert network.predict({"B": [None]}, "A").tolist() == [1]


def test_the_default_is_exact_where_propagation_is_wrong():
    network = xor_of_copies()
    assert network.query("xor")[1] == network.marginals()["xor"][1] == 0
    assert network.sample(500, rng=0).to_pandas()["xor"].eq(0).all()
    with pytest.warns(pf.ConvergenceWarning, match="loops and deterministic tables"):
        assert network.query("xor", method="loopy")[1] == pytest.approx(0.5)


def test_mpe_of_a_long_chain():
    links = [pf.CPT(i, [0, 1], [[0.9, 0.1], [0.1, 0.9]], [i - 1]) for i in range(1, 1000)]
    network = pf.BayesianNetwork([pf.CPT(0, [0, 1], [0.6, 0.4]), *links])
    for method in ("exact", "dual", "loopy"):
        best = network.mpe(method=method)
        assert best.assignment == dict.fromkeys(range(1000), 0)
        assert best.log_probability == pytest.approx(np.log(0.6) + 999 * np.log(0.9))


def test_a_state_far_behind_can_catch_up():
    children = [pf.CPT(i, [0, 1], [[0.9, 0.1], [0.1, 0.9]], ["C"]) for i in range(2000)]
    network = pf.BayesianNetwork([pf.CPT("C", [0, 1], [0.5, 0.5]), *children])
    given = {i: int(i > 1000) for i in range(2000)}
    row = {name: [state] for name, state in given.items()}
    for model in (network, network.to_markov_network()):
        for method in ["exact", *APPROXIMATE]:
            assert model.query("C", given, method=method, rng=0)[0] == pytest.approx(
                81 / 82, abs=1e-9 + 2e-3 * (method == "importance")
            )
        assert model.log_evidence(given) == pytest.approx(-2406.4292611625, abs=1e-8)
        assert model.log_evidence(given, method="bethe") == pytest.approx(-2406.4292611625, abs=1e-8)
        assert model.logpmf(row)[0] == pytest.approx(-2406.4292611625, abs=1e-8)
        assert model.predict_proba(row, "C")[0, 0] == pytest.approx(81 / 82)
        assert model.mpe(given).log_probability == pytest.approx(-2406.4292611625 + np.log(81 / 82), abs=1e-8)
    assert network.expected_counts(row)["C"] == pytest.approx([81 / 82, 1 / 82])
    assert network.lower_bound(row, network) == pytest.approx(-2406.4292611625, abs=1e-8)
    by_prior = next(
        entry for entry in network.sensitivity({"C": 0}, given) if (entry.variable, entry.state) == ("C", 0)
    )
    assert by_prior.derivative == pytest.approx(4 * 81 / 82**2)


def test_huge_couplings():
    bonds = [{i: [-1, 1], (i + 1) % 4: [-1, 1]} for i in range(4)]
    network = pf.MarkovNetwork([pf.Factor.from_log(bond, [[1000, -1000], [-1000, 1000]]) for bond in bonds])
    assert network.log_partition() == pytest.approx(4000 + np.log(2), abs=1e-10)
    assert network.log_partition(method="importance", rng=0) == pytest.approx(4000 + np.log(2), abs=1e-10)
    assert network.log_evidence({0: 1, 1: -1}) == pytest.approx(-4000 + np.log(1.5))
    assert network.logpmf({0: [1], 1: [-1]}) == pytest.approx([-4000 + np.log(1.5)])
    for method in ("exact", "loopy", "importance"):
        assert network.query(2, {0: 1, 1: -1}, method=method, rng=0)[1] == pytest.approx(1 / 3, abs=0.01)
    assert network.mpe().log_probability == pytest.approx(-np.log(2))


@pytest.mark.parametrize("directed", [True, False])
def test_impossible_evidence_is_never_conditioned_on(directed):
    tables = [
        pf.CPT("A", [0, 1], [1, 0]),
        pf.CPT("B", [0, 1], np.eye(2), ["A"]),
        pf.CPT("Z", [0, 1], [0.5, 0.5]),
    ]
    network = pf.BayesianNetwork(tables)
    model, given, rows = network if directed else network.to_markov_network(), {"B": 1}, {"B": [0, 0, 1]}
    for method in ("exact", "bethe", "mean_field", "importance", "ais"):
        assert model.log_evidence(given, method=method) == -np.inf
    assert model.log_evidence({"Z": pf.Likelihood([0, 0])}) == -np.inf
    assert model.logpmf(rows).tolist() == pytest.approx([0, 0, -np.inf])
    calls = [lambda m=m: model.marginals(given, method=m) for m in ["exact", *APPROXIMATE]]
    calls += [lambda m=m: model.query("Z", given, method=m) for m in ["exact", *APPROXIMATE]]
    calls += [lambda m=m: model.mpe(given, method=m) for m in ("exact", "dual", "loopy")]
    calls += [lambda m=m: model.sample(5, given, method=m) for m in ("exact", "gibbs")]
    calls += [lambda: model.marginal_map("Z", given), lambda: model.value_of_information("Z", given)]
    for call in [*calls, lambda: network.sensitivity({"Z": 0}, given)]:
        with pytest.raises(pf.ImpossibleEvidenceError):
            call()
    for call in (model.impute, model.expected_counts, lambda data: model.predict(data, "Z")):
        with pytest.raises(pf.ImpossibleEvidenceError, match="row 2"):
            call(rows)


@pytest.mark.parametrize("method", APPROXIMATE)
def test_impossible_evidence_is_found_when_no_single_table_shows_it(method):
    with pytest.raises(pf.ImpossibleEvidenceError):
        xor_of_copies().marginals({"xor": 1}, method=method, rng=0)


@pytest.fixture
def reversed_labels():
    return pf.BayesianNetwork(
        [pf.CPT("X", [1, 0], [0.5, 0.5]), pf.CPT("Y", [0, 1], [[0.9, 0.1], [0.2, 0.8]], ["X"])]
    )


@pytest.mark.parametrize("label", [1, 1.0, "1", np.int8(1), np.float32(1), pf.Likelihood({1: 0.3})])
def test_evidence_is_a_label_not_a_position(reversed_labels, label):
    for _ in range(2):  # the second call finds the variable remembered
        assert reversed_labels.query("Y", {"X": label})[0] == pytest.approx(0.9)
        assert reversed_labels.marginals(pd.Series({"X": label, "Y": None}, dtype=object))["Y"][
            0
        ] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda bn: bn.query("Q"), pf.DataError, "unknown variable 'Q'; the variables are 'X', 'Y'"),
        (lambda bn: bn.query("Y", {"X": 2}), pf.DataError, "no state 2; its states are 1, 0"),
        (lambda bn: bn.query(["Y", "Y"]), pf.DataError, "more than once"),
        (lambda bn: bn.query([]), pf.DataError, "at least one"),
        (lambda bn: bn.query("Y", [("X", 1)]), pf.DataError, "must be a mapping"),
        (lambda bn: bn.query("Y", {"X": 1, "x": 0}), pf.DataError, "names 'X' twice"),
        (lambda bn: bn.query("Y", {"X": {1: 0.5}}), pf.DataError, "Likelihood"),
        (lambda bn: bn.query("Y", {"X": pf.Likelihood([1, 2, 3])}), pf.DataError, "each of its 2 states"),
        (lambda bn: bn.query("Y", {"X": pf.Likelihood([1, -2])}), pf.DataError, "non-negative"),
        (lambda bn: bn.query("Y", evidence={"X": 1}), TypeError, "evidence goes in given="),
        (lambda bn: bn.marginals(method="magic"), pf.ModelError, "'exact', 'loopy', 'mean_field'"),
        (lambda bn: bn.marginals(method="gibbs", n_samples=0), pf.ModelError, "n_samples must be"),
        (lambda bn: bn.marginals(method="loopy", damping=1), pf.ModelError, "damping must be"),
        (lambda bn: bn.do({"X": None}), pf.DataError, "to one state"),
        (lambda bn: bn.mpe(k=0), pf.ModelError, "k must be"),
        (lambda bn: bn.sample(-1), pf.ModelError, "number of rows"),
        (lambda bn: bn.sample(10**15), pf.TooLargeError, "memory limit"),
        (lambda bn: bn.sensitivity({"X": 1}, {"X": 1}), pf.DataError, "both a target and observed"),
    ],
)
def test_mistakes_are_explained(reversed_labels, call, error, message):
    with pytest.raises(error, match=message):
        call(reversed_labels)


@pytest.mark.parametrize("model", [pf.BayesianNetwork([]), pf.MarkovNetwork(states={"a": [0, 1]})])
def test_nothing_left_to_infer(model):
    given = dict.fromkeys(model.variables, 1)
    assert all(model.marginals(given, method=method, rng=0) == {} for method in ["exact", *APPROXIMATE])
    assert all(model.mpe(given, method=method).assignment == {} for method in ("exact", "dual", "loopy"))
    for method in ("exact", "bethe", "mean_field", "importance"):
        assert model.log_evidence(given, method=method, rng=0) == pytest.approx(-len(given) * np.log(2))


def test_queries_from_several_threads_agree():
    network, joint = random_model(3, n_variables=8)
    cases = [random_evidence(network, joint, seed) for seed in range(20)] * 10
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda case: network.marginals(case[0])["v0"].values, cases))
    np.testing.assert_allclose(answers, [marginal(weighted, [0]) for _, weighted in cases], atol=1e-12)


def test_a_list_of_explanations_too_long_for_memory_is_refused():
    coins = pf.BayesianNetwork([pf.CPT(i, [0, 1], [0.4, 0.6]) for i in range(100)])
    with pytest.raises(pf.TooLargeError, match="explanations"):
        coins.mpe(k=10**12)
    assert len(coins.marginal_map([0, 1, 2], {2: 0}, k=10**12)) == 4


def test_sensitivity_of_a_long_impossible_event():
    coins = pf.BayesianNetwork([pf.CPT(i, [0, 1], [0.5, 0.5] if i else [1, 0]) for i in range(40)])
    slopes = {(e.variable, e.state): e.derivative for e in coins.sensitivity(dict.fromkeys(range(40), 1))}
    assert slopes[0, 1] * 2**39 == pytest.approx(1)
    assert slopes[1, 1] * 2**39 == pytest.approx(0)
