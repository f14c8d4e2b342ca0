import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pgmfast as pf
from pgmfast import BayesianNetworkEstimator as Estimator


def bounds(fit, *query, state, **options):
    return [factor[state] for factor in fit.interval(*query, rng=0, **options)]


def test_complete_data_give_the_beta_interval():
    fit = Estimator([], prior={"fever": [4, 3]}).fit({"fever": list("FFTTT")})
    np.testing.assert_allclose(
        bounds(fit, "fever", None, 0.9, state="T"), stats.beta(6, 6).interval(0.9), atol=0.01
    )


@pytest.mark.parametrize("weights", [[12, 4, 9], [1.2, 0.4, 0.9], [12e6, 4e6, 9e6]])
def test_blanks_add_no_false_certainty(weights):
    fit = Estimator([], prior=2).fit({"coin": ["H", "T", None]}, sample_weight=weights)
    exact = stats.beta(2 + weights[0], 2 + weights[1])
    np.testing.assert_allclose(bounds(fit, "coin", state="H"), exact.interval(0.95), atol=0.25 * exact.std())


def test_draws_respect_a_fixed_mechanism():
    rows = pd.DataFrame({"coin": ["H", "T", None, None, "H", "H", None]})
    fit = Estimator([], prior=1, missingness={"coin": {"H": 0, "T": 0.75}}).fit(rows)
    np.testing.assert_allclose(bounds(fit, "coin", state="H"), stats.beta(4, 5).interval(0.95), atol=0.03)
    for table in fit.sample_imputations(rows, 3, rng=0):
        assert list(table["coin"]) == list("HTTTHHT")


def test_intervals_cover_the_truth_with_a_quarter_of_cells_blank(chain, simulate):
    truth, n_tables = chain.query("a", given={"c": 1})[1], 60
    covered = 0
    for seed in range(n_tables):
        fit = Estimator(chain).fit(simulate(chain, 200, 0.25, seed))
        low, high = bounds(fit, "a", {"c": 1}, state=1, n_draws=100)
        covered += low <= truth <= high
    assert 0.85 <= covered / n_tables < 1


def test_imputations_vary_as_the_posterior_predictive_does():
    rows = pd.DataFrame({"coin": pd.Categorical(list("HHHT") + [None] * 12)}, index=range(10, 26))
    tables = Estimator([], prior=1).fit(rows).sample_imputations(rows, 150, rng=0)
    for table in tables[:3]:
        pd.testing.assert_frame_equal(table[:4], rows[:4])
    heads = np.array([(table["coin"][4:] == "H").sum() for table in tables])
    exact = stats.betabinom(12, 4, 2)  # a fixed coin would give under half of this variance
    assert heads.mean() == pytest.approx(exact.mean(), abs=0.6)
    assert heads.var() == pytest.approx(exact.var(), rel=0.3)


def test_a_chain_that_hardly_moves_warns():
    fit = Estimator([]).fit({"coin": ["H", "T", None]}, sample_weight=[3, 3, 3000])
    with pytest.warns(pf.ConvergenceWarning, match="worth only"):
        fit.interval("coin", rng=0, n_draws=400)


def test_the_fit_keeps_its_own_rows(chain, simulate):
    frame = pd.DataFrame(simulate(chain, 50, 0.3)).astype("category")
    fit = Estimator(chain.edges).fit(frame)
    before = fit.interval("a", rng=0, n_draws=20)
    frame.iloc[:, 0] = 0.0
    assert fit.interval("a", rng=0, n_draws=20) == before


def test_evidence_that_was_never_seen_is_still_possible():
    rows = pf.Dataset({"x": [0] * 9, "y": [0] * 9}, states={"x": range(300), "y": [0, 1]})
    low, high = Estimator([("x", "y")]).fit(rows).interval("y", given={"x": 7}, rng=0, n_draws=200)
    assert low[0] < 0.01 < 0.99 < high[0]
