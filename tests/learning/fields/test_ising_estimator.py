import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import pgmfast as pf
from oracles.ising import Enumeration


def planted(shape, seed=0, low=0.25, high=0.6):
    rng = np.random.default_rng(seed)
    couplings = rng.uniform(low, high, (2, *shape)) * rng.choice([-1, 1], (2, *shape))
    return pf.Ising.lattice(shape, couplings, rng.normal(0, 0.2, shape))


def joined(model):
    return model.couplings.toarray() != 0


@pytest.mark.parametrize("prior_sd", [None, 0.1])
@pytest.mark.parametrize("form", ["lattice", "model", "pairs", "dense", "sparse"])
def test_fitted_moments_equal_those_of_the_data(form, prior_sd):
    truth = planted((3, 3))
    spins, edges = truth.sample(1000, rng=0), joined(truth)
    forms = {"lattice": "lattice", "model": truth, "pairs": np.argwhere(edges), "dense": edges}
    fit = pf.IsingEstimator(forms.get(form, sparse.triu(edges)), prior_sd=prior_sd).fit(spins)
    field, couplings = fit.model_.field.ravel(), fit.model_.couplings.toarray()
    fitted, flat = Enumeration(couplings, field), spins.reshape(1000, 9).astype(float)
    pull = 1 / (1000 * prior_sd**2) if prior_sd else 0
    assert fitted.means + pull * field == pytest.approx(flat.mean(axis=0), abs=1e-6)
    assert (fitted.moments + pull * couplings)[edges] == pytest.approx(
        (flat.T @ flat / 1000)[edges], abs=1e-6
    )
    assert fit.score_samples(spins) == pytest.approx(fit.model_.logpmf(spins))
    assert fit.log_likelihood_ == pytest.approx(1000 * fit.score(spins))


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_graph_is_recovered_without_shrinkage(seed):
    truth = planted((6, 6), seed)
    fit = pf.IsingEstimator().fit(truth.sample(8000, rng=seed).reshape(-1, 36))
    assert sparse.issparse(fit.model_.couplings)
    assert (joined(fit.model_) == joined(truth)).all()
    assert abs(fit.model_.couplings - truth.couplings).max() < 0.08
    assert abs(fit.model_.couplings).sum() == pytest.approx(abs(truth.couplings).sum(), rel=0.02)


def test_an_ordered_ferromagnet_is_recovered():
    truth = pf.Ising.lattice((5, 5), 0.5, periodic=True)
    assert (joined(pf.IsingEstimator().fit(truth.sample(30_000, rng=0)).model_) == joined(truth)).all()


def test_rare_spikes_are_recovered_and_independent_ones_get_no_edge():
    truth = pf.Ising.lattice((1, 30), [0, np.arange(29)[None] % 2 * 0.5], field=-1.5)
    spikes = truth.sample(30_000, rng=0).reshape(-1, 30) > 0
    assert (joined(pf.IsingEstimator().fit(spikes).model_) == joined(truth)).all()


@pytest.mark.parametrize("blank", [0.1, 0.3])
def test_a_planted_graph_is_recovered_through_blanks(blank):
    truth = planted((4, 4))
    spins = truth.sample(10_000, rng=0).reshape(-1, 16).astype(float)
    spins[np.random.default_rng(1).random(spins.shape) < blank] = np.nan
    model = pf.IsingEstimator(random_state=0).fit(spins).model_
    assert (joined(model) == joined(truth)).all()
    assert abs(model.couplings - truth.couplings).max() < 0.08


def test_a_given_penalty_selects_what_logistic_lassos_do():
    pytest.importorskip("sklearn", "1.8", reason="earlier versions spell the lasso differently")
    spins = planted((3, 4), low=0.02).sample(1500, rng=0).reshape(-1, 12)
    standard, chosen = (spins - spins.mean(axis=0)) / spins.std(axis=0), np.zeros((12, 12), bool)
    for site in range(12):
        strength = 1500 * 0.06 * spins[:, site].std() / 2  # the penalty is on the scale of correlations
        lasso = LogisticRegression(C=1 / strength, l1_ratio=1, solver="saga", tol=1e-7, max_iter=1000)
        others = np.arange(12) != site
        chosen[site, others] = lasso.fit(standard[:, others], spins[:, site]).coef_[0] != 0
    assert (joined(pf.IsingEstimator(penalty=0.06).fit(spins).model_) == chosen & chosen.T).all()


@pytest.mark.parametrize(("method", "blank"), [("auto", 0), ("ml", 0), ("auto", 0.2)])
def test_a_tied_lattice_is_learned_from_one_image(method, blank):
    image = pf.Ising.lattice((64, 72), [0.15, 0.35], -0.05, True).gibbs(300, rng=0).astype(float)
    image[np.random.default_rng(0).random(image.shape) < blank] = np.nan
    fit = pf.IsingEstimator("lattice", method, tied="axes", periodic=True, random_state=0).fit(image[None])
    assert fit.model_.axis_couplings == pytest.approx([0.15, 0.35], abs=0.04)
    assert fit.model_.field == pytest.approx(-0.05, abs=0.03)


def test_tied_likelihood_matches_the_total_moments():
    spins = pf.Ising.lattice((3, 3), 0.3, 0.1).sample(500, rng=0)
    model = pf.IsingEstimator("lattice", tied=True).fit(spins).model_
    fitted, flat = Enumeration(model.couplings.toarray(), model.field), spins.reshape(500, 9).astype(float)
    assert len(set(model.axis_couplings)) == 1
    assert fitted.means.mean() == pytest.approx(flat.mean(), abs=1e-7)
    assert fitted.moments[joined(model)].mean() == pytest.approx((flat.T @ flat / 500)[joined(model)].mean())


def test_every_coding_gives_one_model():
    spins = planted((2, 2)).sample(2000, rng=0).reshape(-1, 4)
    labelled = pd.DataFrame(np.where(spins > 0, "yes", "no"), columns=list("abcd"))
    reference = pf.IsingEstimator().fit(spins)
    for coded in (
        spins > 0,
        (spins + 1) // 2,
        spins.astype(">f4"),
        spins.tolist(),
        pd.DataFrame(spins),
        labelled,
    ):
        fit = pickle.loads(pickle.dumps(pf.IsingEstimator().fit(coded)))
        assert fit.model_.field == pytest.approx(reference.model_.field, abs=1e-6)
        assert fit.score(coded) == pytest.approx(reference.score(spins))
    assert fit.feature_names_in_.tolist() == list("abcd")
    assert fit.score(labelled[list("dcba")]) == fit.score(labelled)
    assert joined(pf.IsingEstimator([("c", "a")]).fit(labelled).model_).nonzero()[0].tolist() == [0, 2]


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_constant_spins_and_single_rows_fit(convert):
    model = pf.IsingEstimator().fit(convert([[1, -1, 1], [1, -1, -1]])).model_
    assert model.marginals() == pytest.approx([1, 0, 0.5], abs=1e-6)
    assert pf.IsingEstimator().fit(convert([[1]])).model_.marginals() == pytest.approx([1])


def test_threads_change_nothing():
    spins = planted((4, 4)).sample(20_000, rng=0).astype(float)
    spins[::3, 1, 1] = np.nan
    models = []
    for n_threads in (1, 3):
        with pf.config(n_threads=n_threads):
            models.append(pf.IsingEstimator(method="pseudolikelihood", random_state=0).fit(spins).model_)
    assert models[0] == models[1]


@pytest.mark.parametrize(
    ("options", "spins", "message"),
    [
        ({}, [[-1, 0, 1]], "or else 0 and 1"),
        ({}, [1, -1], "shape"),
        ({}, np.ones((0, 3)), "nothing to fit"),
        ({}, {"a": list("xyz")}, "two states"),
        ({"tied": "axes"}, [[1, -1]], "lattice"),
        ({"structure": [(0, 1, 2)]}, [[1, -1, 1]], "pairs"),
        ({"structure": pf.Ising.lattice(4)}, [[1, -1, 1]], "shape"),
        ({"structure": sparse.eye(2)}, [[1, -1, 1]], "3 sites"),
    ],
)
def test_bad_input_is_named(options, spins, message):
    with pytest.raises((pf.ModelError, pf.DataError), match=message):
        pf.IsingEstimator(**options).fit(spins)


@pytest.mark.parametrize("labels", [[1, 0], [True, False], ["+1", "-1"], [1, -1]])
def test_the_label_one_is_up_in_any_order_of_categories(labels):
    column = pd.Categorical.from_codes([0, 0, 0, 1], labels)
    assert pf.IsingEstimator().fit(pd.DataFrame({"s": column})).model_.marginals() == pytest.approx([0.75])


def test_rows_are_scored_in_another_container_than_they_were_fitted_in():
    bits = (pf.Ising.lattice(4, 0.5, [0.6, 0, -0.3, 0]).sample(500, rng=0) > 0).astype(int)
    fit, frame = pf.IsingEstimator().fit(bits), pd.DataFrame(bits)
    expected = fit.score_samples(bits)
    assert fit.score_samples(frame[[3, 1, 0, 2]]) == pytest.approx(expected)
    from_labels = pf.IsingEstimator().fit((frame + 1).add_prefix("s"))
    assert from_labels.score_samples(bits + 1) == pytest.approx(expected)
    with pytest.raises(pf.DataError, match="3 sites"):
        fit.score(frame[[0, 1, 2]])


def test_a_large_tied_fit_knows_that_it_converged():
    image = pf.Ising.lattice((128, 128), 0.3, periodic=True).gibbs(200, rng=0)
    assert pf.IsingEstimator("lattice", tied=True, periodic=True).fit(image[None]).converged_


def test_the_likelihood_is_given_where_only_the_fit_could_not_afford_it():
    spins = pf.Ising.lattice((14, 14), 0.2).sample(300, rng=0)
    fit = pf.IsingEstimator("lattice").fit(spins)
    assert fit.method_ == "pseudolikelihood"
    assert fit.log_likelihood_ == pytest.approx(fit.model_.logpmf(spins).sum())


def test_a_markov_network_is_learned_from_the_states_of_a_lattice():
    spins = pf.Ising.lattice((2, 3), 0.5).sample(3000, rng=0)
    expected = pf.IsingEstimator().fit(spins).score(spins)
    assert pf.MarkovNetworkEstimator().fit(spins).score(spins) == pytest.approx(expected)
