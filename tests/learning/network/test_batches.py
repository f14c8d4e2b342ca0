import numpy as np
import pandas as pd
import pytest

import pgmfast as pf
from pgmfast import BayesianNetworkEstimator as Estimator


def in_batches(estimator, frame, size):
    for start in range(0, len(frame), size):
        estimator.partial_fit(frame[start : start + size])
    return estimator


@pytest.mark.parametrize("estimate", ["bayes", "map"])
def test_complete_batches_equal_one_fit_even_as_states_appear(chain, simulate, estimate):
    frame = pd.DataFrame(simulate(chain, 300)).sort_values(["b", "a"], ascending=False)
    whole, batched = (
        Estimator(chain.edges, estimate).fit(frame),
        in_batches(Estimator(chain.edges, estimate), frame, 40),
    )
    assert dict(batched.model_.states) == dict(whole.model_.states)
    np.testing.assert_allclose(batched.model_.potentials.values, whole.model_.potentials.values, rtol=1e-12)
    np.testing.assert_allclose(batched.posterior_["c"], whole.posterior_["c"])
    assert batched.log_likelihood_ == pytest.approx(whole.log_likelihood_)


@pytest.mark.parametrize("estimate", ["ml", "bayes"])
def test_stepwise_em_approaches_the_full_fit(chain, simulate, estimate):
    frame = pd.DataFrame(simulate(chain, 10_000, 0.3))
    whole, batched = Estimator(chain, estimate).fit(frame), in_batches(Estimator(chain, estimate), frame, 200)
    np.testing.assert_allclose(batched.model_.potentials.values, whole.model_.potentials.values, atol=0.015)
    with pytest.raises(pf.DataError, match="training_data="):
        batched.interval("a")
    low, high = batched.interval("a", rng=0, n_draws=100, training_data=frame)
    assert low[0] < whole.model_.query("a")[0] < high[0] < low[0] + 0.04


def test_stepwise_em_learns_a_hidden_variable(classes, simulate):
    frame = pd.DataFrame(simulate(classes, 20_000, drop=["z"]))
    batched = in_batches(Estimator(classes.edges, latent={"z": 2}, random_state=0), frame, 250)
    assert batched.score(frame) > classes.logpmf(frame).mean() - 0.003


def test_a_batch_may_lack_columns_and_break_earlier_zeros():
    fit = Estimator([("x", "y")], "ml").fit({"x": ["a", "b"], "y": ["u", "v"]})
    fit.partial_fit({"x": ["a", None], "y": ["v", "w"]}).partial_fit({"x": ["b"]}).partial_fit(
        {"x": [], "y": []}
    )
    assert fit.model_.states["y"] == ("u", "v", "w")
    assert (fit.model_.cpt("y").values[0] > 0).all()
    with pytest.raises(pf.DataError, match="'extra' was not in the first batch"):
        fit.partial_fit({"x": ["a"], "extra": [1]})


def test_a_failed_batch_changes_nothing(chain):
    fit = Estimator(chain).fit({"a": [0], "b": [1], "c": [1]})
    before = fit.posterior_["a"]
    with pytest.raises(pf.DataError, match="no state 5"):
        fit.partial_fit({"a": [5], "b": [1], "c": [1]})
    np.testing.assert_array_equal(fit.posterior_["a"], before)
