import pickle

import numpy as np
import pytest

import pgmfast as pf
from oracles.enumeration import joint_table, marginal, random_factors
from oracles.networks import cell, random_evidence, random_model, spin_grid, xor_of_copies
from pgmfast.core.rows import Rows
from pgmfast.inference.gibbs import RowResampler

random_models = pytest.mark.parametrize(
    ("seed", "directed"), [(s, d) for s in range(8) for d in (True, False)]
)
unwarned = pytest.mark.filterwarnings("ignore::pgmfast.ConvergenceWarning")


def flat(marginals):
    return np.concatenate([factor.values for factor in marginals.values()])


def errors_in_sigmas(answer, exact):
    errors = np.concatenate(list(answer.diagnostics.standard_errors.values()))
    return abs(flat(answer) - flat(exact)) / (errors + 1e-12)


def random_tree(seed, scale):
    """A factor tree with zeros, whose log potentials are of about this size."""
    rng, factors = np.random.default_rng(seed), []
    for new in range(1, 12, 2):
        logs = scale * rng.normal(size=(3, 3, 3)) - np.where(rng.random((3, 3, 3)) < 0.3, np.inf, 0)
        factors.append(
            pf.Factor.from_log(
                {v: range(3) for v in rng.permutation([rng.integers(new), new, new + 1])}, logs
            )
        )
    return pf.MarkovNetwork([factors[i] for i in rng.permutation(len(factors))])


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("seed", range(5))
def test_propagation_is_exact_on_trees(seed, scale):
    model, given = random_tree(seed, scale), {3: 1, 8: pf.Likelihood([0.2, 0, 3])}
    np.testing.assert_allclose(
        flat(model.marginals(given, method="loopy")), flat(model.marginals(given)), atol=1e-9
    )
    np.testing.assert_allclose(
        model.query([9, 3, 0], given, method="loopy"), model.query([9, 3, 0], given), atol=1e-9
    )
    assert model.log_partition(given, method="bethe") == pytest.approx(model.log_partition(given))
    for method in ("dual", "loopy"):
        assert model.mpe(given, method=method, n_searches=0).log_score == pytest.approx(
            model.mpe(given).log_score
        )


def test_bethe_estimate_of_a_ring_has_its_closed_form():
    ring = [
        pf.Factor.from_log({i: [0, 1], (i + 1) % 5: [0, 1]}, [[0.7, -0.7], [-0.7, 0.7]]) for i in range(5)
    ]
    estimate = pickle.loads(pickle.dumps(pf.MarkovNetwork(ring).log_partition(method="bethe")))
    assert estimate == pytest.approx(5 * np.log(2 * np.cosh(0.7)))
    assert (estimate.diagnostics.method, estimate.diagnostics["converged"]) == ("bethe", True)


@unwarned
@random_models
def test_mean_field_is_a_fixed_point_and_a_lower_bound(seed, directed):
    model, joint = random_model(seed, directed=directed, zeros=0.15 * (seed % 2))
    answer = model.marginals(method="mean_field")
    q = np.prod(np.meshgrid(*(factor.values for factor in answer.values()), indexing="ij"), axis=0)
    bound = np.sum(q[q > 0] * np.log(joint[q > 0] / q[q > 0]))
    assert answer.diagnostics.log_partition == pytest.approx(bound)
    assert bound <= np.log(joint.sum()) + 1e-12
    if joint.all():
        weights = np.exp(np.einsum(q * np.log(joint), range(6), [2]) / answer["v2"].values)
        np.testing.assert_allclose(answer["v2"].values, weights / weights.sum(), atol=1e-6)


@pytest.mark.kernel
@pytest.mark.parametrize("method", ["gibbs", "importance"])
@random_models
def test_samplers_are_within_their_own_errors(seed, directed, method):
    model, joint = random_model(seed, directed=directed, zeros=0.2 * (method == "importance"))
    given, _ = random_evidence(model, joint, seed)
    answer = model.marginals(given, method=method, n_samples=20_000, rng=seed)
    assert errors_in_sigmas(answer, model.marginals(given)).max() < 4.5
    assert answer["v0"].diagnostics.standard_errors.max() < 0.02


@pytest.mark.parametrize("method", ["gibbs", "importance"])
def test_standard_errors_are_neither_too_small_nor_too_large(method):
    model = spin_grid(5, coupling=0.5)
    exact = model.marginals()
    sigmas = [
        errors_in_sigmas(model.marginals(method=method, n_samples=8000, rng=s), exact) for s in range(20)
    ]
    assert 0.7 < np.sqrt(np.mean(np.square(sigmas))) < 1.25


@pytest.mark.parametrize("method", ["gibbs", "importance"])
def test_joint_queries_carry_errors(method):
    model, asked = spin_grid(3, coupling=0.6), [(1, 1), (0, 1)]
    answer = model.query(asked, method=method, n_samples=20_000, rng=0)
    assert (abs(answer.values - model.query(asked).values) < 4 * answer.diagnostics.standard_errors).all()


@pytest.mark.kernel
@pytest.mark.parametrize("method", ["ais", "importance"])
@pytest.mark.parametrize("seed", range(5))
def test_sampled_log_evidence_is_within_its_error(seed, method):
    model, joint = random_model(seed, directed=bool(seed % 2))
    given, _ = random_evidence(model, joint, seed)
    estimate = model.log_evidence(
        given, method=method, rng=seed, **({"n_steps": 300} if method == "ais" else {})
    )
    assert abs(estimate - model.log_evidence(given)) <= 4 * estimate.diagnostics.standard_errors + 1e-7 < 0.5


def test_importance_sampling_finds_the_mode_that_propagation_misses():
    pairs = [{i: [-1, 1], j: [-1, 1]} for i in range(8) for j in range(i)]
    factors = [pf.Factor.from_log(pair, [[1, -1], [-1, 1]]) for pair in pairs]
    model = pf.MarkovNetwork([*factors, pf.Factor({0: [-1, 1]}, [1, 2])])
    assert model.query(5, method="loopy")[1] > 0.99
    assert model.query(5, method="importance", rng=0)[1] == pytest.approx(2 / 3, abs=0.01)
    with pytest.warns(pf.ConvergenceWarning, match="chains disagree"):
        assert not model.marginals(method="gibbs", n_samples=4000, rng=0).diagnostics.converged


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (xor_of_copies, {"method": "gibbs"}, "cannot cross the deterministic tables"),
        (xor_of_copies, {"method": "mean_field"}, "the tables hold zeros"),
        (lambda: spin_grid(4, 1), {"method": "loopy", "max_iter": 2}, "still changed"),
        (lambda: spin_grid(4, 1), {"method": "mean_field", "max_iter": 1}, "still changed"),
        (
            lambda: spin_grid(20, 3),
            {"method": "importance", "n_samples": 500},
            "a few draws hold all the weight",
        ),
    ],
)
def test_untrustworthy_answers_warn(model, options, message):
    with pytest.warns(pf.ConvergenceWarning, match=message):
        assert model().marginals(rng=0, **options).diagnostics.problems


@pytest.mark.parametrize("method", ["dual", "loopy"])
@random_models
def test_approximate_mpe_is_scored_truly_and_bounded(seed, directed, method):
    model, joint = random_model(seed, directed=directed)
    given, weighted = random_evidence(model, joint, seed)
    best = model.mpe(given, method=method, max_iter=40, n_searches=0)
    assert np.exp(best.log_score) == pytest.approx(cell(model, weighted, given | best.assignment))
    assert best.diagnostics.upper_bound >= np.log(weighted.max()) - 1e-9


def test_searching_parts_reaches_the_optimum_of_a_spin_glass():
    model = spin_grid(16, coupling=1)
    best, optimum = model.mpe(method="dual", max_iter=100, n_searches=60), model.mpe().log_score
    assert best.log_score == pytest.approx(optimum)
    assert best.diagnostics.upper_bound == pytest.approx(best.log_score + best.diagnostics.gap)


def test_too_wide_a_model_points_to_methods_that_work():
    model = spin_grid(20, coupling=0.2)
    with pf.config(memory_limit="2MB"):
        with pytest.raises(pf.TooLargeError, match="loopy"):
            model.marginals()
        loopy, sampled = (
            model.marginals(method="loopy"),
            model.marginals(method="gibbs", n_samples=4000, rng=0),
        )
    np.testing.assert_allclose(flat(loopy), flat(sampled), atol=0.03)


@pytest.mark.parametrize(
    ("side", "options"),
    [
        (50, {"method": "loopy"}),
        (50, {"method": "mean_field"}),
        (8, {"method": "gibbs", "n_samples": 30_000}),
        (8, {"method": "importance", "n_samples": 30_000}),
    ],
)
def test_answers_do_not_depend_on_the_number_of_threads(side, options):
    model, answers = spin_grid(side, coupling=0.2), []
    for n_threads in (1, 3):
        with pf.config(n_threads=n_threads):
            answers.append(flat(model.marginals(rng=1, **options)))
    assert answers[0].tolist() == answers[1].tolist()


@pytest.mark.kernel
def test_each_row_is_resampled_over_its_own_blanks():
    graph, potentials = random_factors(np.random.default_rng(1), 4, directed=False, zeros=0)
    n, last = 20_001, np.argsort(graph.cards)[-2:]
    state = [np.zeros(n, np.int8) for _ in range(4)]
    columns = [None] * 4
    columns[last[0]] = -(np.arange(n) % 2).astype(np.int8)
    drawn = RowResampler(graph)(potentials, Rows(columns, graph.cards, n), state, 20, seed=0)
    assert not drawn[last[0]][::2].any()
    for start, code in enumerate((0, -1)):
        joint = joint_table(graph, potentials, np.where(np.arange(4) == last[0], code, -1))
        shares = np.bincount(drawn[last[1]][start::2], minlength=graph.cards[last[1]]) / (n / 2)
        np.testing.assert_allclose(shares, marginal(joint, last[1:]), atol=0.02)


def test_importance_sampling_starts_propagation_from_several_modes(public_data):
    model = pf.read_model(public_data / "uai" / "DBN_11.uai")  # from flat messages it finds the lighter one
    estimate = model.log_partition(method="importance", n_samples=20_000, rng=0)
    assert estimate / np.log(10) == pytest.approx(58.5307, abs=0.03)


def test_dual_decomposition_proves_a_published_optimum(public_data):
    best = pf.read_model(public_data / "uai" / "GeomSurf-7-gm256.uai").mpe(method="dual")
    assert best.log_score == pytest.approx(-1078.430, abs=1e-3)
    assert best.diagnostics.converged


@pytest.mark.filterwarnings("ignore::pgmfast.DataWarning")
def test_approximate_mpe_finds_its_way_through_a_pedigree(public_data):
    best = pf.read_model(public_data / "uai" / "pedigree9.uai").mpe(method="dual")
    assert -285 < best.log_score < -282.996 < best.diagnostics.upper_bound < -269


def test_gibbs_warns_of_a_better_mode_that_broad_starts_miss():
    agree = [pf.Factor.from_log({i: [0, 1], i + 1: [0, 1]}, [[0, -200], [-200, 0]]) for i in range(4)]
    ends = [pf.Factor.from_log({0: [0, 1]}, [20, 0]), pf.Factor.from_log({4: [0, 1]}, [0, 40])]
    with pytest.warns(pf.ConvergenceWarning, match="chains disagree"):
        pf.MarkovNetwork(agree + ends).marginals(method="gibbs", n_samples=2000, rng=0)
