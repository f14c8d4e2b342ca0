import numpy as np
import pytest

import pgmfast as pf
from pgmfast import BayesianNetworkEstimator as Estimator

COIN = {"coin": ["H", "T", None, None, "H", "H", None]}


def censored(rows, column, chances, cause=None):
    rng = np.random.default_rng(1)
    blank = rng.random(len(rows[column])) < np.take(chances, rows[cause or column].astype(int))
    return rows | {column: np.where(blank, np.nan, rows[column])}


@pytest.mark.parametrize("optimizer", ["em", "lbfgs"])
def test_a_fixed_mechanism(optimizer):
    fit = Estimator([], "ml", missingness={"coin": {"H": 0, "T": 0.75}}, optimizer=optimizer).fit(COIN)
    assert fit.model_.variables == ("coin",)
    assert fit.model_.query("coin")["H"] == pytest.approx(3 / 7)
    assert fit.log_likelihood_ == pytest.approx(np.log([3 / 7] * 3 + [1 / 7] + [3 / 7] * 3).sum())
    assert fit.missingness_["coin"]["T"] == 0.75


def test_a_witness_identifies_a_column_that_censors_itself(chain, simulate):
    rows = censored(simulate(chain, 40_000), "a", [0.1, 0.6])
    assert Estimator(chain).fit(rows).model_.query("a")[1] < 0.6
    fit = Estimator(chain, missingness={"a": ["a"]}).fit(rows)
    assert fit.model_.query("a")[1] == pytest.approx(0.65, abs=0.015)
    np.testing.assert_allclose(fit.missingness_["a"].values, [0.1, 0.6], atol=0.03)


def test_blanks_that_depend_on_an_observed_column_change_nothing(chain, simulate):
    rows = censored(simulate(chain, 5000), "b", [0.1, 0.5], cause="c")
    plain, fit = (Estimator(chain, missingness=m, tol=1e-12).fit(rows) for m in (None, {"b": ["c"]}))
    np.testing.assert_allclose(fit.model_.potentials.values, plain.model_.potentials.values, atol=1e-5)
    np.testing.assert_allclose(fit.missingness_["b"].values, [0.1, 0.5], atol=0.03)


@pytest.mark.parametrize(
    ("edges", "column", "causes"),
    [
        ([], "a", ["a"]),  # no witness
        ([("b", "c")], "b", ["b"]),  # a witness with fewer states
        ([("a", "noise")], "a", ["a"]),  # a witness that sees nothing
        ([("a", "b")], "a", ["a", "b"]),  # a witness that also causes blanks
    ],
)
def test_an_unidentified_mechanism_warns(chain, simulate, edges, column, causes):
    rows = simulate(chain, 3000) | {"noise": np.arange(3000) % 3}
    with pytest.warns(pf.DataWarning, match=f"cannot identify how the blanks of '{column}'"):
        Estimator(edges, missingness={column: causes}).fit(censored(rows, column, [0.1, 0.5, 0.3]))


def test_a_sweep_follows_the_closed_form():
    answers = Estimator([], "ml", tol=1e-14).fit(COIN).sweep_missingness(COIN, "coin", "T", [0.5, 1, 9])
    for ratio, answer in answers.items():  # the three blanks are shared as 3 : ratio
        assert answer["H"] == pytest.approx((3 + 3 * 3 / (3 + ratio)) / 7, abs=1e-6)


@pytest.mark.parametrize(
    ("missingness", "message"),
    [
        (["coin"], "must map"),
        ({"die": ["coin"]}, "unknown variable 'die'"),
        ({"coin": ["die"]}, "unknown variable 'die'"),
        ({"coin": {"H": 0.5}}, "no chance .* 'T'"),
        ({"coin": {"H": 0.5, "T": 1.5}}, "between 0 and 1"),
        ({"coin": {"H": 0, "T": 0}}, "has blanks, but"),
        ({"coin": {"H": 0, "T": 1}}, "always blank"),
    ],
)
def test_bad_mechanisms_are_refused(missingness, message):
    with pytest.raises(ValueError, match=message):
        Estimator([], missingness=missingness).fit(COIN)
