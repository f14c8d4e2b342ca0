import pickle

import numpy as np
import pytest

import pgmfast as pf
from oracles.networks import noisy_max_table


def causes(priors):
    return [pf.CPT(f"x{i}", ["no", "yes"], [1 - prior, prior]) for i, prior in enumerate(priors)]


def noisy_or(priors, strengths, leak=0.01):
    strengths = {f"x{i}": strength for i, strength in enumerate(strengths)}
    return pf.BayesianNetwork([*causes(priors), pf.NoisyOr("y", ["no", "yes"], strengths, leak)])


def two_noisy_nodes(seed):
    """Both are wide enough to be chained; they share parents, and one has a child."""
    rng = np.random.default_rng(seed)
    effects = {f"x{i}": {"yes": rng.dirichlet([3, 1, 1])} for i in range(7)}
    return pf.BayesianNetwork(
        [
            pf.NoisyOr(
                "y", ["yes", "no"], rng.random(9) ** 2, 0.02 * (seed % 2), parents=[f"x{i}" for i in range(9)]
            ),
            *causes(0.6 * rng.random(9)),
            pf.NoisyMax("z", ["b", "c", "a"], effects, [0.02, 0.01, 0.97], order=["a", "b", "c"]),
            pf.CPT("w", [0, 1], rng.dirichlet([1, 1], 3), ["z"]),
        ]
    )


def test_noisy_max_is_the_largest_independent_effect():
    rng = np.random.default_rng(0)
    effects, leak = [rng.dirichlet([1, 1, 1], n) for n in (2, 3)], rng.dirichlet([5, 1, 1])
    roots = [pf.CPT("a", [0, 1], [0.5, 0.5]), pf.CPT("b", [0, 1, 2], [0.2, 0.3, 0.5])]
    rising = pf.NoisyMax("y", [0, 1, 2], dict(zip("ab", effects)), leak)
    falling = pf.NoisyMax(
        "y", [2, 1, 0], {"a": effects[0][:, ::-1], "b": effects[1][:, ::-1]}, leak[::-1], order=[0, 1, 2]
    )
    expected = noisy_max_table(effects, leak)
    np.testing.assert_allclose(pf.BayesianNetwork([*roots, rising]).cpt("y").values, expected)
    np.testing.assert_allclose(pf.BayesianNetwork([*roots, falling]).cpt("y").values, expected[..., ::-1])


@pytest.mark.parametrize(("off", "on"), [("no", "yes"), (False, True), (0, 1), ("absent", "present")])
@pytest.mark.parametrize("step", [1, -1])
def test_noisy_or_finds_the_absent_state_by_its_label(off, on, step):
    states = [off, on][::step]
    network = pf.BayesianNetwork(
        [pf.CPT("x", states, [0.5, 0.5]), pf.NoisyOr("y", states, {"x": 0.8}, leak=0.1)]
    )
    assert network.cpt("y")[on, on] == pytest.approx(0.82)
    assert network.cpt("y")[off, on] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pf.NoisyOr("y", [0, 1], {"x0": 1.2}), "effect of x0 on 'y' must be a chance"),
        (lambda: pf.NoisyOr("y", [0, 1], {"x0": 0.5}, leak=-1), "leak on 'y'"),
        (lambda: pf.NoisyOr("y", [0, 1, 2], {"x0": 0.5}), "use NoisyMax"),
        (lambda: pf.NoisyOr("y", [0, 1], [0.5, 0.5], parents=["x0"]), "one strength for each parent"),
        (lambda: pf.NoisyOr("y", [0, 1], {"x0": {"maybe": 0.5}}), "no state 'maybe'"),
        (lambda: pf.NoisyMax("y", [0, 1], {"x0": [[1, 0]]}), "needs one for each of 'no', 'yes'"),
        (lambda: pf.NoisyMax("y", [0, 1], {"x0": {"yes": [0.5, 0.2]}}), "x0=yes on 'y' sums to 0.7"),
    ],
)
def test_bad_noisy_nodes_are_refused(build, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.BayesianNetwork([*causes([0.5]), build()])


@pytest.mark.parametrize("seed", range(6))
def test_chained_nodes_answer_as_their_full_tables_do(seed):
    network = pickle.loads(pickle.dumps(two_noisy_nodes(seed)))
    plain = network.expanded()
    assert network.graph.n_variables > plain.graph.n_variables == 12
    for given in (
        {},
        {"y": "yes"},
        {"y": "yes", "z": "c", "x0": "no"},
        {"y": "no", "w": pf.Likelihood([1, 9])},
    ):
        ours, theirs = network.marginals(given), plain.marginals(given)
        assert list(ours) == list(theirs)
        assert ours.to_pandas()["probability"].tolist() == pytest.approx(
            theirs.to_pandas()["probability"].tolist()
        )
        for ask in (
            lambda bn, e=given: bn.mpe(e, k=4),
            lambda bn, e=given: bn.marginal_map(["x1", "z"], e, k=2),
        ):
            assert [e.assignment for e in ask(network)] == [e.assignment for e in ask(plain)]
            assert [e.log_score for e in ask(network)] == pytest.approx([e.log_score for e in ask(plain)])
        bounded, best = network.mpe(given, method="dual"), plain.mpe(given).log_score
        assert bounded.log_score - 1e-9 <= best <= bounded.diagnostics.upper_bound + 1e-9


def test_chained_nodes_in_batch_calls():
    network, other = two_noisy_nodes(1), two_noisy_nodes(3)
    plain, frame = network.expanded(), network.sample(30, rng=0).to_pandas()
    assert list(frame) == list(network.variables)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.6)
    np.testing.assert_allclose(network.logpmf(frame), plain.logpmf(frame), atol=1e-12)
    np.testing.assert_allclose(network.predict_proba(frame, "x2"), plain.predict_proba(frame, "x2"))
    np.testing.assert_allclose(network.expected_counts(frame)["z"], plain.expected_counts(frame)["z"])
    assert network.impute(frame).equals(plain.impute(frame))
    assert network.lower_bound(frame, other) == pytest.approx(plain.lower_bound(frame, other.expanded()))


@pytest.mark.parametrize("seed", range(25))
def test_best_explanations_with_independent_and_tied_causes(seed):
    rng = np.random.default_rng(seed)
    priors = rng.choice([0, 0.3, 0.45, 0.5, 0.6], 9) if seed % 2 else rng.uniform(0.3, 0.55, 9)
    effects = {f"x{i}": {"yes": rng.dirichlet([20, 1, 1])} for i in range(1, 7)}
    strengths = rng.choice([0, 0.05, 0.1, 1], 9) if seed % 3 == 0 else 0.2 * rng.random(9)
    network = pf.BayesianNetwork(
        [
            *noisy_or(priors, strengths, 0.01 * (seed % 4)).cpts,
            *[pf.NoisyMax("z", [0, 1, 2], effects, [0.98, 0.01, 0.01])] * (seed % 5 < 3),
            pf.CPT("leaf", [0, 1], rng.dirichlet([1, 1], 2), ["x8"]),
            pf.CPT("tie", [0, 1], rng.dirichlet([1, 1], (2, 2)), ["x0", "x7"]),
            pf.CPT("test", [0, 1], [[0.99, 0.01], [0.01, 0.99]], ["y"]),
        ]
    )
    plain = network.expanded()
    for given in (
        {"test": 1},
        {"y": "yes", "z": 0, "x3": pf.Likelihood([1, 3]), "x0": "no"},
        {"y": "no", "z": 2, "leaf": 1},
        {"y": "yes", "z": 1, "leaf": pf.Likelihood([1, 9])},
    ):
        given = {name: state for name, state in given.items() if name in network.variables}
        for k in (1, 6) if plain.log_evidence(given) > -np.inf else ():
            scores = [[best.log_score for best in model.mpe(given, k=k)] for model in (network, plain)]
            assert scores[0] == pytest.approx(scores[1])


def test_mpe_of_fifty_nearly_identical_weak_causes():
    strengths = np.linspace(0.0201, 0.02, 50)
    n_active, missed = np.arange(51), 0.99 * np.cumprod([1, *(1 - strengths)])
    chances = 0.45**n_active * 0.55 ** (50 - n_active) * (1 - missed)  # the strongest are taken first
    best = noisy_or([0.45] * 50, strengths).mpe({"y": "yes"})
    assert best.log_score == pytest.approx(np.log(chances.max()), abs=1e-10)


def test_mpe_of_weak_causes_that_share_an_ancestor():
    rng = np.random.default_rng(0)
    priors, strengths = rng.uniform(0.4, 0.5, (2, 50)), rng.uniform(0.01, 0.05, 50)
    cases = [noisy_or(own, strengths) for own in priors]
    tied = [pf.CPT(f"x{i}", ["no", "yes"], np.c_[1 - p, p], ["root"]) for i, p in enumerate(priors.T)]
    network = pf.BayesianNetwork([pf.CPT("root", [0, 1], [0.5, 0.5]), *tied, cases[0].cpt("y")])
    expected = sorted(best.log_score for case in cases for best in case.mpe({"y": "yes"}, k=3))[:2:-1]
    assert [best.log_score + np.log(2) for best in network.mpe({"y": "yes"}, k=3)] == pytest.approx(expected)


def test_imputing_names_a_row_that_no_cause_can_explain():
    with pytest.raises(pf.ImpossibleEvidenceError, match="row 1"):
        noisy_or([0.0] * 50, [0.5] * 50).impute({"x0": ["no", "yes"], "y": ["yes", "yes"]})


def test_fifty_parents_by_closed_forms():
    rng = np.random.default_rng(0)
    priors, strengths = 0.1 * rng.random(50), rng.random(50)
    network, off = noisy_or(priors, strengths), 0.99 * np.prod(1 - priors * strengths)
    off_given_first = off / (1 - priors[0] * strengths[0]) * (1 - strengths[0])
    assert network.n_parameters == 101
    assert network.query("y")["no"] == pytest.approx(off)
    assert network.query("x0", {"y": "yes"})["yes"] == pytest.approx(
        priors[0] * (1 - off_given_first) / (1 - off)
    )
    assert network.do({"x0": "yes"}).marginals(method="loopy")["y"]["no"] == pytest.approx(off_given_first)
    assert network.sample(40_000, rng=0).to_pandas()["y"].eq("no").mean() == pytest.approx(off, abs=0.01)
    assert network.sample(50, {"y": "yes"}, rng=0).to_pandas().shape == (50, 51)

    slopes = {(e.variable, e.state, *e.parents): e.derivative for e in network.sensitivity({"y": "yes"})}
    assert slopes["y", "yes"] == pytest.approx(off / 0.99)
    assert slopes["y", "yes", "x0"] == pytest.approx(off * priors[0] / (1 - priors[0] * strengths[0]))
    counts = network.expected_counts({"y": ["yes"]})["y"]
    assert counts[0, 1] == pytest.approx(0.01 / (1 - off))
    assert counts[2, 1] == pytest.approx(priors[0] * strengths[0] / (1 - off))
    assert network.lower_bound({"y": ["yes"]}, network) == pytest.approx(np.log(1 - off))
    with pytest.raises(pf.TooLargeError, match="full table of 'y'"):
        network.expanded()


@pytest.mark.parametrize(
    ("prior", "strength", "leak"), [(0.1, 0.8, 0.01), (0.45, 0.05, 0.001), (0.5, 0.02, 0), (0.01, 1, 0.3)]
)
def test_mpe_sums_over_which_of_fifty_equal_causes_acted(prior, strength, leak):
    network, n_active = noisy_or([prior] * 50, [strength] * 50, leak), np.arange(51)
    chances = prior**n_active * (1 - prior) ** (50 - n_active) * (1 - (1 - leak) * (1 - strength) ** n_active)
    best = network.mpe({"y": "yes"})
    assert best.log_score == pytest.approx(np.log(chances.max()))
    assert list(best.assignment.values()).count("yes") == chances.argmax()
    rows = {"y": ["yes", "no", "yes"]} | {f"x{i}": [None, None, "no" if i else None] for i in range(50)}
    assert network.logpmf(network.impute(rows))[0] == pytest.approx(best.log_score)
