import pickle

import numpy as np
import pytest
from scipy import sparse

import pgmfast as pf
from oracles.ising import Enumeration, lattice_matrix, onsager_bond_moment

SHAPE = (3, 3)
CLAMPS = np.array([[0, 1, 0], [0, 0, 0], [-1, 0, 0]])
CRITICAL = np.arcsinh(1) / 2


@pytest.fixture(params=["lattice", "dense", "sparse"])
def small(request):
    rng = np.random.default_rng(0)
    couplings, field = rng.normal(0, 0.4, (2, *SHAPE)), rng.normal(0, 0.4, SHAPE)
    matrix = lattice_matrix(SHAPE, couplings, (False, True))
    if request.param == "lattice":
        return pf.Ising.lattice(SHAPE, [couplings[0, :-1], couplings[1]], field, (False, True)), matrix, field
    return (
        pf.Ising(matrix if request.param == "dense" else sparse.coo_matrix(matrix), field.ravel()),
        matrix,
        field,
    )


@pytest.mark.parametrize("clamps", [None, CLAMPS.ravel(), np.ones(9)])
def test_exact_answers_match_enumeration(small, clamps):
    model, matrix, field = small
    truth = Enumeration(matrix, field, clamps)
    assert model.couplings.toarray() == pytest.approx(matrix)
    assert model.log_partition(clamps) == pytest.approx(truth.log_z)
    assert model.marginals(clamps) == pytest.approx(((truth.means + 1) / 2).reshape(model.shape))
    best = model.mpe(clamps)
    assert (best.assignment.ravel() == truth.states[truth.scores.argmax()]).all()
    assert best.log_probability == pytest.approx(truth.scores.max() - Enumeration(matrix, field).log_z)
    assert model.energy(truth.states) == pytest.approx(-truth.scores)
    assert model.sample(3, clamps, rng=0).shape == (3, *model.shape)


@pytest.mark.parametrize("method", ["auto", "cluster", "gibbs"])
def test_samples_match_enumeration(small, method):
    model, matrix, field = small
    draws = model.sample(3000, {1: 1, 6: -1}, rng=0, method=method)
    assert draws.dtype == np.int8
    assert (draws.reshape(-1, 9)[:, [1, 6]] == [1, -1]).all()
    assert Enumeration(matrix, field, CLAMPS).chi_squared(draws) < 4
    assert hasattr(draws, "diagnostics") == (method != "auto")


@pytest.mark.parametrize("method", ["cluster", "gibbs", "importance", "loopy", "mean_field"])
def test_approximate_marginals_are_near_and_say_how_they_went(small, method):
    model = small[0]
    estimate = pickle.loads(pickle.dumps(model.marginals(CLAMPS.ravel(), method=method, rng=0)))
    report, errors = estimate.diagnostics, abs(estimate - model.marginals(CLAMPS.ravel()))
    assert report.converged
    assert report.method == method
    assert (errors <= (0.15 if report.standard_errors is None else 5 * report.standard_errors + 1e-12)).all()


def test_approximate_partition_and_best_state(small):
    model, clamps = small[0], CLAMPS.ravel()
    assert model.log_partition(clamps, method="ais", rng=0) == pytest.approx(
        model.log_partition(clamps), abs=0.05
    )
    best = model.mpe(clamps, method="dual")
    assert best.log_score - 1e-9 <= model.mpe(clamps).log_score <= best.diagnostics.upper_bound + 1e-9


def test_logpmf_sums_blanks_out(small):
    model, matrix, field = small
    states = np.array([np.where(CLAMPS == 0, np.nan, CLAMPS).ravel(), np.ones(9)])
    expected = [Enumeration(matrix, field, np.nan_to_num(state)).log_z for state in states]
    assert model.logpmf(states) == pytest.approx(np.array(expected) - model.log_partition())
    assert model.logpmf(states[1:]) == pytest.approx(model.to_markov_network().logpmf(states[1:]))


def test_a_strong_cycle_stays_in_range():
    for model in (pf.Ising.lattice(4, 1000, periodic=True), pf.Ising.lattice((2, 2), 1000)):
        assert model.log_partition() == pytest.approx(4000 + np.log(2), abs=1e-10)
        assert model.marginals() == pytest.approx(0.5)
        assert set(model.sample(50, rng=0).reshape(50, 4).sum(axis=1)) == {-4, 4}


def test_a_long_chain_is_exact():
    n_sites = 20_000
    expected = np.log(2) + (n_sites - 1) * np.log(2 * np.cosh(0.7))
    assert pf.Ising.lattice(n_sites, 0.7).log_partition() == pytest.approx(expected, rel=1e-12)


def test_samples_mix_at_the_critical_point():
    draws = pf.Ising.lattice((48, 48), CRITICAL, periodic=True).sample(200, rng=0)
    magnetization = draws.mean(axis=(1, 2))
    assert draws.diagnostics.converged
    assert 0.35 < (magnetization > 0).mean() < 0.65
    assert abs(np.corrcoef(abs(magnetization[4:]), abs(magnetization[:-4]))[0, 1]) < 0.25
    assert (draws * np.roll(draws, 1, 1)).mean() == pytest.approx(
        onsager_bond_moment(CRITICAL + 1e-6), abs=0.015
    )


def test_chains_trapped_in_a_phase_warn():
    with pytest.warns(pf.ConvergenceWarning, match="R-hat"):
        draws = pf.Ising.lattice((10, 10), 2.0).sample(2, rng=0, method="gibbs")
    assert not draws.diagnostics.converged


def test_a_wide_lattice_refuses_exact_work_and_names_the_alternatives():
    model = pf.Ising.lattice((512, 512), np.random.default_rng(0).normal(size=(2, 512, 512)))
    for call, hint in [(model.marginals, "cluster"), (model.log_partition, "ais"), (model.mpe, "dual")]:
        with pytest.raises(pf.TooLargeError, match=hint):
            call()


def test_clamps_can_make_a_wide_lattice_narrow():
    given = np.ones((60, 60))
    given[30] = np.nan
    expected = pf.Ising.lattice(60, 0.3, field=0.6).marginals()
    assert pf.Ising.lattice((60, 60), 0.3).marginals(given)[30] == pytest.approx(expected)


def test_models_are_immutable_and_pickle(small):
    model, matrix, _ = small
    spins = model.gibbs(5, rng=1)
    model.couplings.data[:] = 0
    matrix[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        model.field[0] = 1
    copy = pickle.loads(pickle.dumps(model))
    assert copy == model != pf.Ising(matrix)
    assert (copy.gibbs(5, rng=1) == spins).all()


def test_any_array_will_do_as_a_start():
    model, start = pf.Ising.lattice((300, 4), 0.2), np.sign(np.random.default_rng(0).normal(size=(4, 300))).T
    start.flags.writeable = False
    assert (model.gibbs(0, start) == start).all()
    assert (model.gibbs(3, start.astype(">f4"), rng=0) == model.gibbs(3, start, rng=0)).all()
    assert model.gibbs(1, given={(299, 3): -1}, init=1, beta=50)[299, 3] == -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.Ising([[0, 1], [0, 0]]), "symmetric"),
        (lambda: pf.Ising(np.eye(2)), "diagonal"),
        (lambda: pf.Ising(np.zeros((2, 3))), "square"),
        (lambda: pf.Ising(np.zeros((2, 2)), [1, 2, 3]), "shape"),
        (lambda: pf.Ising([[0, np.nan], [np.nan, 0]]), "finite"),
        (lambda: pf.Ising.lattice((2, 0)), "positive"),
        (lambda: pf.Ising.lattice((2, 2, 2, 2)), "three"),
        (lambda: pf.Ising.lattice((2**20, 2**20)), "at most"),
        (lambda: pf.Ising.lattice((3, 3), np.ones((3, 3))), "axes"),
        (lambda: pf.Ising.lattice((3, 3), [np.ones((2, 2))] * 2), "axis 0"),
        (lambda: pf.Ising.lattice(3, "strong"), "real number"),
        (lambda: pf.Ising.lattice(3, periodic="yes"), "periodic"),
        (lambda: pf.Ising.lattice(3).gibbs(-1), "n_sweeps"),
        (lambda: pf.Ising.lattice(3).gibbs(1, [0, 1, 1]), "-1 or"),
        (lambda: pf.Ising.lattice(3).gibbs(1, [1, 1]), "shape"),
        (lambda: pf.Ising.lattice(3).gibbs(2, beta=[1, 2, 3]), "one per sweep"),
        (lambda: pf.Ising.lattice(3).gibbs(2, beta=-1), "negative"),
        (lambda: pf.Ising.lattice(3).simulate(2, burn_in=2), "burn_in"),
        (lambda: pf.Ising.lattice(3).marginals({3: 1}), "unknown site"),
        (lambda: pf.Ising.lattice(3).marginals(n_samples=3), "no option"),
        (lambda: pf.Ising.lattice(3).sample(1, method="wolff"), "cluster"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((pf.ModelError, pf.DataError), match=message):
        call()


def test_a_wide_graph_is_refused_with_the_methods_of_that_call():
    couplings = np.triu(np.random.default_rng(0).normal(size=(60, 60)), 1)
    model = pf.Ising(couplings + couplings.T)
    for call, method in [(model.mpe, "dual"), (model.log_partition, "ais"), (model.marginals, "cluster")]:
        with pytest.raises(pf.TooLargeError, match=f"needs .* or use method='{method}'"):
            call()


def test_a_seed_in_the_place_of_given_is_refused():
    with pytest.raises(pf.DataError, match="given must be"):
        pf.Ising.lattice(3).sample(5, 0)


def test_reprs_summarise_the_parameters():
    assert "coupling, axis 1  0.25" in repr(pf.Ising.lattice((1, 4), [np.ones((0, 4)), 0.25]))
    assert "<caption>Ising: 2 sites, 0 bonds" in pf.Ising(np.zeros((2, 2)))._repr_html_()
