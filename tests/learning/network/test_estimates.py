"""Closed forms, priors and the estimator's conventions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import pgmfast as pf
from pgmfast import BayesianNetworkEstimator as Estimator

FEVER = {"fever": ["F", "F", "T", "T", "T"]}


@pytest.mark.parametrize(
    ("options", "chance"),
    [
        ({"estimate": "ml"}, 0.6),
        ({"estimate": "map", "prior": {"fever": [4, 3]}}, 0.5),
        ({"prior": {"fever": {"T": 3, "F": 4}}}, 0.5),
        ({"estimate": "map", "prior": 3}, 5 / 9),
        ({"prior": 3}, 6 / 11),
        ({"prior": pf.BDeu(4)}, 5 / 9),
        ({}, 3.5 / 6),
        ({"estimate": "map"}, 3.5 / 6),
    ],
)
def test_estimates_of_one_probability(options, chance):
    fit = Estimator([], **options).fit(FEVER)
    assert fit.model_.cpt("fever").values[1] == pytest.approx(chance)
    assert fit.log_likelihood_ == pytest.approx(3 * np.log(chance) + 2 * np.log(1 - chance))
    assert (fit.n_iter_, fit.converged_) == (1, True)


def test_the_posterior_adds_counts_to_the_prior():
    rows = {"p": list("aabbb"), "q": list("xyxxy"), "c": list("uuvvw")}
    posterior = Estimator([("q", "c"), ("p", "c")], prior=pf.BDeu(6)).fit(rows).posterior_
    np.testing.assert_allclose(posterior["p"], [5, 6])
    np.testing.assert_allclose(posterior["c"] - 0.5, [[[1, 0, 0], [0, 2, 0]], [[1, 0, 0], [0, 0, 1]]])
    assert not hasattr(Estimator([]).fit({"p": ["a", "b", None]}), "posterior_")


@pytest.mark.parametrize("extra", [[], [("b", "y", None)], [("a", None, "u")]])
def test_unseen_parents_are_uniform_with_a_warning(extra):
    rows = pd.DataFrame([tuple("axu"), tuple("ayv"), tuple("bxw"), *extra], columns=list("ABC"))
    with pytest.warns(pf.DataWarning, match="'C'"):
        model = Estimator([("A", "C"), ("B", "C")], estimate="ml").fit(rows).model_
    np.testing.assert_allclose(model.cpt("C").values[1, 1], 1 / 3)


def test_a_network_as_structure_gives_its_graph_and_states():
    template = pf.BayesianNetwork(
        [
            pf.CPT("y", ["hi", "lo", "mid"], np.full((2, 3), 1 / 3), parents=["x"]),
            pf.CPT("x", [1, 0], [0.5, 0.5]),
        ]
    )
    rows = {"x": [0, 1, 1], "y": ["lo", "hi", "hi"]}
    model = Estimator(template, estimate="ml").fit(rows).model_
    assert dict(model.states) == dict(template.states)
    np.testing.assert_allclose(model.cpt("y").values, [[1, 0, 0], [0, 1, 0]])
    with pytest.warns(pf.DataWarning, match="'note'"):
        Estimator(template).fit(rows | {"note": [0.5, 1.5, 2.5]})


@pytest.mark.parametrize("blanks", [0, 0.2])
def test_weights_are_frequencies(chain, simulate, blanks):
    frame = pd.DataFrame(simulate(chain, 200, blanks))
    weights = np.arange(200) % 4
    repeated = Estimator(chain).fit(frame.loc[frame.index.repeat(weights)])
    for fit in (
        Estimator(chain).fit(frame, sample_weight=weights),
        Estimator(chain).fit(frame.assign(n=weights), sample_weight="n"),
    ):
        np.testing.assert_allclose(fit.model_.potentials.values, repeated.model_.potentials.values, atol=1e-9)
        assert fit.log_likelihood_ == pytest.approx(repeated.log_likelihood_)
        assert fit.score(frame, sample_weight=weights) == pytest.approx(fit.log_likelihood_ / weights.sum())


def test_a_blank_in_a_row_of_no_weight_leaves_the_data_complete():
    fit = Estimator([], prior=1).fit({"x": ["a", None, "b"]}, sample_weight=[2, 0, 1])
    np.testing.assert_allclose(fit.posterior_["x"], [3, 2])


def test_scikit_learn_can_clone_search_and_pickle(chain, simulate):
    frame = pd.DataFrame(simulate(chain, 300, 0.1))
    estimator = Estimator(chain.edges, prior=pf.BDeu(2))
    assert clone(estimator).get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        estimator.score(frame)
    search = GridSearchCV(estimator, {"structure": [[], chain.edges]}, cv=3).fit(frame)
    fit = search.best_estimator_
    assert fit.structure == chain.edges
    assert fit.score(frame) == pytest.approx(fit.score_samples(frame).mean())
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(copy.score_samples(frame), fit.score_samples(frame))
    assert copy.interval("a", rng=0, n_draws=20) == fit.interval("a", rng=0, n_draws=20)


@pytest.mark.parametrize("blanks", [0, 0.1])
def test_no_structure_means_a_search(chain, simulate, blanks):
    model = Estimator().fit(simulate(chain, 2000, blanks)).model_
    assert {frozenset(edge) for edge in model.edges} == {frozenset(edge) for edge in chain.edges}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimate": "mle"}, "estimate must be one of"),
        ({"optimizer": "adam"}, "optimizer must be one of"),
        ({"estimate": "ml", "prior": 1}, "takes no prior"),
        ({"estimate": "map", "prior": 0.5, "structure": [("x", "y")]}, "'y' has no mode"),
        ({"prior": -1}, "not negative"),
        ({"prior": "k2"}, "prior must be"),
        ({"prior": {"x": [1, 2, 3]}}, r"shape \(3,\)"),
        ({"prior": {"w": 1}}, "unknown variable 'w'"),
        ({"structure": [("x", "y"), ("y", "x")]}, "cycle"),
        ({"structure": [("x", "x")]}, "cycle"),
        ({"structure": [("x", "w")]}, "unknown variable 'w'.*latent="),
        ({"structure": ("x", "y")}, "pair"),
        ({"structure": "xy"}, "structure must be"),
        ({"latent": {"h": 2}}, "'h' has no column and no children"),
        ({"latent": {"h": 0}}, "no states"),
        ({"latent": {"x": 2}, "structure": [("x", "y")]}, "'x' is latent but has values"),
        ({"latent": ["h"]}, "latent must map"),
        ({"init": "network.bif"}, "init must be"),
        ({"n_init": "many"}, "n_init"),
        ({"callback": 3}, "callback"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        Estimator(**{"structure": []} | options).fit({"x": [0, 1, 1], "y": ["a", "b", "b"]})


def test_an_empty_table_is_refused(chain):
    with pytest.raises(pf.DataError, match="no rows"):
        Estimator(chain).fit({"a": [], "b": [], "c": []})


def test_a_vast_table_is_refused_before_it_is_made():
    rows = {i: [0, 1] for i in range(80)}
    with pytest.raises(pf.TooLargeError, match="give 0 fewer parents"):
        Estimator([(i, 0) for i in range(1, 80)]).fit(rows)
