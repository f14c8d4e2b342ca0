import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import pgmfast as pf

CARDS = {"a": 2, "b": 3, "c": 2, "d": 3, "e": 2}
CLIQUES = [("a", "b"), ("c", "b"), ("c", "d", "e"), ("d", "a")]
LOOP = [("a", "b"), ("b", "c"), ("c", "d"), ("a", "d")]


def log_joint(cliques, tables):
    """By brute force, with an axis for each variable of CARDS."""
    index = dict(zip(CARDS, np.indices(CARDS.values())))
    total = sum(table[tuple(index[name] for name in clique)] for clique, table in zip(cliques, tables))
    return total - logsumexp(total)


def unflatten(flat):
    shapes = [[CARDS[name] for name in clique] for clique in CLIQUES]
    parts = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes)]


def draw(n, blank=0.0, cliques=CLIQUES, seed=0):
    rng = np.random.default_rng(seed)
    tables = [rng.normal(0, 0.7, [CARDS[name] for name in clique]) for clique in cliques]
    joint = np.exp(log_joint(cliques, tables))
    cells = np.unravel_index(rng.choice(joint.size, n, p=joint.ravel()), joint.shape)
    frame = pd.DataFrame(dict(zip(CARDS, cells)))
    return frame.mask(rng.random(frame.shape) < blank)


def fitted_joint(fit):
    return fit.model_.query(list(CARDS)).values


def brute_force_fit(objective, prior_sd=np.inf):
    def loss(flat):
        return (flat @ flat) / prior_sd**2 / 2 - objective(log_joint(CLIQUES, unflatten(flat)))

    best = minimize(loss, np.zeros(30), method="BFGS")
    return np.exp(log_joint(CLIQUES, unflatten(best.x))), -best.fun


def counts_of(frame):
    """With a last state on each axis for a blank."""
    counts = np.zeros([card + 1 for card in CARDS.values()])
    np.add.at(counts, tuple(frame.fillna(-1).to_numpy(int).T), 1)
    return counts


def observed_log_likelihood(counts, logs):
    for axis in range(logs.ndim):
        logs = np.concatenate([logs, np.logaddexp.reduce(logs, axis, keepdims=True)], axis)
    return (counts * logs).sum()


@pytest.mark.parametrize("n", [25, 3000])
@pytest.mark.parametrize(("method", "tolerance"), [("auto", 1e-6), ("sampled", 0.01)])
def test_fitted_clique_marginals_equal_those_of_the_data(n, method, tolerance):
    frame = draw(n)
    fit = pf.MarkovNetworkEstimator(CLIQUES, method=method, random_state=0).fit(frame)
    assert [factor.variables for factor in fit.model_.factors] == CLIQUES
    for clique in CLIQUES:
        marginal = fit.model_.query(list(clique))
        for cell, share in frame.value_counts(list(clique), normalize=True).items():
            assert marginal[cell] == pytest.approx(share, abs=tolerance)
    assert fit.log_likelihood_ == pytest.approx(fit.score(frame) * n) == fit.score_samples(frame).sum()


@pytest.mark.kernel
@pytest.mark.parametrize("prior_sd", [None, 0.3])
def test_pseudolikelihood_matches_brute_force(prior_sd):
    frame = draw(1500)
    counts = counts_of(frame)[:-1, :-1, :-1, :-1, :-1]

    def objective(logs):
        return sum(
            (counts * (logs - np.logaddexp.reduce(logs, axis, keepdims=True))).sum() for axis in range(5)
        )

    fit = pf.MarkovNetworkEstimator(CLIQUES, "pseudolikelihood", prior_sd).fit(frame)
    assert fitted_joint(fit) == pytest.approx(brute_force_fit(objective, prior_sd or np.inf)[0], abs=1e-5)


@pytest.mark.parametrize(("blank", "prior_sd"), [(0, 0.2), (0.3, None), (0.3, 0.2)])
def test_likelihood_with_blanks_or_a_prior_matches_brute_force(blank, prior_sd):
    frame = draw(2000, blank)
    counts = counts_of(frame)
    joint, height = brute_force_fit(lambda logs: observed_log_likelihood(counts, logs), prior_sd or np.inf)
    fit = pf.MarkovNetworkEstimator(CLIQUES, prior_sd=prior_sd).fit(frame)
    assert fitted_joint(fit) == pytest.approx(joint, abs=3e-5)
    assert prior_sd or fit.log_likelihood_ == pytest.approx(height, abs=1e-3)


@pytest.mark.parametrize("method", ["sampled", "pseudolikelihood"])
def test_stochastic_fits_of_blanks_come_near_the_maximum(method):
    frame = draw(4000, 0.3)
    best = pf.MarkovNetworkEstimator(CLIQUES).fit(frame).log_likelihood_
    fit = pf.MarkovNetworkEstimator(CLIQUES, method, random_state=0).fit(frame)
    assert best - 1 < fit.log_likelihood_ <= best


@pytest.mark.parametrize("method", ["auto", "sampled"])
def test_a_hidden_variable_explains_what_its_neighbours_share(method):
    rng = np.random.default_rng(0)
    items = (rng.random((2000, 1)) < 0.4) ^ (rng.random((2000, 4)) < 0.15)
    star = [("h", j) for j in range(4)]
    fit = pf.MarkovNetworkEstimator(star, method, latent={"h": 2}, random_state=0).fit(items)
    latent_class = pf.BayesianNetworkEstimator(star, "ml", latent={"h": 2}, random_state=0).fit(items)
    assert fit.log_likelihood_ == pytest.approx(
        latent_class.log_likelihood_, abs=1e-2 if method == "auto" else 1
    )


@pytest.mark.parametrize("blank", [0, 0.2])
def test_a_planted_graph_is_found_among_useless_columns(blank):
    frame = draw(20_000, blank, LOOP, seed=3).assign(constant="x", identifier=np.arange(20_000) % 5000)
    frame = frame.drop(columns="identifier") if blank else frame
    fit = pf.MarkovNetworkEstimator(random_state=0).fit(frame)
    assert sorted(fit.model_.edges) == sorted(LOOP)
    assert fit.model_.variables == tuple(frame.columns)


def test_identical_columns_are_joined():
    column = np.arange(200) % 2
    assert pf.MarkovNetworkEstimator().fit({"a": column, "b": column}).model_.edges == [("a", "b")]
    copies = pf.MarkovNetworkEstimator().fit(np.column_stack([column] * 4)).model_
    assert copies.query([0, 1, 2, 3])[1, 1, 1, 1] == pytest.approx(0.5)


@pytest.mark.parametrize("structure", [CLIQUES, None])
@pytest.mark.parametrize("method", ["ml", "pseudolikelihood", "sampled"])
@pytest.mark.parametrize("blank", [0, 0.1])
def test_a_weight_is_a_number_of_copies(structure, method, blank):
    frame, weights = draw(400, blank), np.arange(400) % 4
    estimator = pf.MarkovNetworkEstimator(structure, method, prior_sd=2, random_state=0)
    weighted = fitted_joint(clone(estimator).fit(frame.assign(w=weights), sample_weight="w"))
    assert weighted == pytest.approx(
        fitted_joint(estimator.fit(frame.loc[frame.index.repeat(weights)])), abs=1e-5
    )


def test_a_tree_that_does_not_fit_is_sampled():
    spins = pf.Ising(np.full((24, 24), 0.03) - 0.03 * np.eye(24)).sample(1000, rng=0, method="gibbs")
    pairs = [(i, j) for i in range(24) for j in range(i)]
    with pf.config(memory_limit="10MB"):
        fit = pf.MarkovNetworkEstimator(pairs, "ml", random_state=0).fit(spins)
    assert (fit.method_, fit.converged_, fit.log_likelihood_) == ("sampled", True, None)


def test_a_network_gives_its_scopes_and_states():
    template = pf.MarkovNetwork([pf.Factor({"a": ["y", "x", "z"], "b": [1, 0]}, np.ones((3, 2)))])
    model = pf.MarkovNetworkEstimator(template).fit({"b": [0, 1, 1, 1], "a": list("xxyx")}).model_
    assert model.states == template.states
    assert model.query("a").values == pytest.approx([0.25, 0.75, 0], abs=1e-7)
    assert np.isfinite(model.logpmf({"a": ["z"], "b": [0]})).all()


def test_scikit_learn_conventions():
    frame, estimator = draw(600), pf.MarkovNetworkEstimator(CLIQUES)
    with pytest.raises(NotFittedError):
        estimator.score(frame)
    independent = cross_val_score(pf.MarkovNetworkEstimator([]), frame, cv=2)
    assert (cross_val_score(estimator, frame, cv=2) > independent).all()
    assert pickle.loads(pickle.dumps(estimator.fit(frame))).score(frame) == estimator.score(frame)
    with pytest.warns(pf.ConvergenceWarning, match="max_iter"):
        assert not estimator.set_params(max_iter=2).fit(frame).converged_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"structure": [("a", "z")]}, "unknown variable 'z'"),
        ({"structure": [("a", "a")]}, "repeats"),
        ({"structure": ["ab"]}, "list of variables"),
        ({"structure": 3}, "list of cliques"),
        ({"method": "mle"}, "pseudolikelihood"),
        ({"prior_sd": 0}, "prior_sd"),
        ({"penalty": -1}, "penalty"),
        ({"latent": {"h": 2}}, "need a structure"),
        ({"structure": [("h", "a")], "latent": {"h": 2}, "method": "pseudolikelihood"}, "never observed"),
        ({"structure": [], "latent": {"h": 2}}, "no neighbour"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((pf.ModelError, pf.DataError), match=message):
        pf.MarkovNetworkEstimator(**options).fit(draw(20))
