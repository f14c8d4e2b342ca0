import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import pgmfast as pf
from oracles.mixtures import blanked, class_rows, expected_joint_counts, network_joint


def test_published_fits_with_and_without_incomplete_rows(public_data):
    for row in pd.read_csv(public_data / "tables/polca-results.csv").itertuples():
        items = pd.read_csv(public_data / f"tables/{row.data}.csv").iloc[:, :12]
        items = items.dropna() if row.rows == "complete" else items
        fit = pf.LatentClass(row.classes, random_state=0).fit(items)
        assert fit.log_likelihood_ == pytest.approx(row.loglik, abs=1e-3)
        assert fit.n_parameters_ == row.npar
        assert fit.bic(items) == pytest.approx(row.bic, abs=2e-3)
        assert fit.aic(items) == pytest.approx(-2 * row.loglik + 2 * row.npar, abs=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_one_start_breaks_symmetry(seed):
    rows = np.repeat([[0, 0, 0], [1, 1, 1]], 50, axis=0)
    fit = pf.LatentClass(2, n_init=1, random_state=seed).fit(rows)
    assert fit.log_likelihood_ == pytest.approx(-100 * np.log(2))
    assert fit.relative_entropy(rows) == pytest.approx(1)


def test_items_coded_from_one_have_no_phantom_state():
    fit = pf.LatentClass(2, random_state=0).fit(
        class_rows(200, [2, 2, 3], 2, np.random.default_rng(0))[0] + 1
    )
    assert fit.n_parameters_ == fit.model_.n_parameters == 9
    assert fit.states_[2] == (1, 2, 3)


@pytest.mark.kernel
@pytest.mark.parametrize(("n_rows", "n_classes"), [(70, 2), (300, 3), (1100, 9)])
def test_a_step_matches_enumeration(n_rows, n_classes):
    rng = np.random.default_rng(n_rows)
    cards = [2, 3, 1, 2, 2, 5, 2]
    X, weights = blanked(class_rows(n_rows, cards, 3, rng)[0], 0.2, rng), rng.integers(0, 4, n_rows)
    options = {"n_components": n_classes, "max_iter": 1, "tol": 0, "prior": 0.5}
    before = pf.LatentClass(**options, random_state=0).fit(X, sample_weight=weights)
    after = pf.LatentClass(**options, init=before).fit(X, sample_weight=weights)
    logs, counts = expected_joint_counts(
        network_joint(before.model_), np.nan_to_num(X, nan=-1).astype(int), weights
    )
    np.testing.assert_allclose(before.score_samples(X), logs, atol=1e-12)
    assert before.log_likelihood_ == pytest.approx(weights @ logs)
    totals = counts.reshape(n_classes, -1).sum(axis=1) + 0.5
    order = np.argsort(-totals)
    np.testing.assert_allclose(after.weights_, totals[order] / totals.sum())
    for item in range(len(cards)):  # a blank item drops out, so only the rows that show it count
        shown = before.predict_proba(X).T * weights @ (X[:, item, None] == np.arange(cards[item])) + 0.5
        np.testing.assert_allclose(
            after.probabilities_[item], (shown / shown.sum(axis=1, keepdims=True))[order]
        )


def test_the_network_agrees_with_the_estimator():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        blanked(class_rows(300, [3] * 4, 2, rng)[0], 0.1, rng), columns=["a", "b", "c", "class"]
    )
    fit = pf.LatentClass(2, random_state=0).fit(table)
    np.testing.assert_allclose(fit.model_.logpmf(table), fit.score_samples(table))
    np.testing.assert_allclose(
        fit.model_.predict_proba(table, "class_"), fit.predict_proba(table), atol=1e-12
    )
    np.testing.assert_allclose(
        fit.score_samples(table[["c", "a"]]), fit.model_.logpmf(table[["a", "c"]]), atol=1e-12
    )
    profiles = fit.profiles().to_pandas().set_index(["item", "state"])
    assert profiles.loc[("b", 2), "class 1"] == fit.model_.cpt("b").values[1, 2]


@pytest.mark.kernel
def test_thousands_of_items_do_not_underflow():
    rng = np.random.default_rng(0)
    X, classes = class_rows(40, [2] * 3000, 2, rng)
    fit = pf.LatentClass(2, prior=1, n_init=2, random_state=0).fit(X)
    by_class = sum(
        np.log(table[:, X[:, item] - fit.states_[item][0]]) for item, table in fit.probabilities_.items()
    )
    np.testing.assert_allclose(fit.score_samples(X), logsumexp(by_class.T + np.log(fit.weights_), axis=1))
    assert abs(np.corrcoef(fit.predict(X), classes)[0, 1]) == pytest.approx(1)


def test_gaussian_items_join_categorical_ones():
    rng = np.random.default_rng(2)
    codes, classes = class_rows(2000, [3, 3], 2, rng)
    height = blanked(rng.normal(160 + 20 * classes, 3 + 2 * classes), 0.1, rng)
    table = pd.DataFrame({"a": codes[:, 0], "height": height, "b": codes[:, 1]})
    fit = pf.LatentClass(2, gaussian=["height"], n_init=3, random_state=0).fit(table)
    np.testing.assert_allclose(np.sort(fit.means_["height"]), [160, 180], atol=0.5)
    densities = np.nan_to_num(
        norm(fit.means_["height"], fit.variances_["height"] ** 0.5).pdf(height[:, None]), nan=1
    )
    joint = (
        fit.weights_
        * densities
        * (fit.probabilities_["a"][:, codes[:, 0]] * fit.probabilities_["b"][:, codes[:, 1]]).T
    )
    np.testing.assert_allclose(fit.score_samples(table), np.log(joint.sum(axis=1)))
    assert fit.n_parameters_ == 1 + 2 * (2 + 2 + 2)
    assert not hasattr(fit, "model_")
    alone = pf.LatentClass(2, gaussian=["height"], n_init=3, random_state=0).fit(table[["height"]])
    assert alone.log_likelihood_ == pytest.approx(
        pf.GaussianMixture(2, n_init=3, random_state=0).fit(height).log_likelihood_
    )


def test_a_few_labels_name_the_classes():
    X, classes = class_rows(1500, [4] * 12, 3, np.random.default_rng(3))
    names = np.array(["flu", "cold", "well"], dtype=object)[classes]
    y = np.where((np.arange(1500) < 60) & (classes < 2), names, None)
    fit = pf.LatentClass(3, n_init=3, random_state=0).fit(X, y)
    assert list(fit.classes_) == ["cold", "flu", "0"]
    assert np.mean(fit.predict(X) == np.where(classes < 2, names, "0")) > 0.9
    table = pd.DataFrame(X).assign(illness=y)
    assert fit.log_likelihood_ == pytest.approx(
        fit.model_.logpmf(table.rename(columns={"illness": "class"})).sum()
    )
    by_name = pf.LatentClass(3, n_init=3, random_state=0).fit(table, "illness")
    np.testing.assert_allclose(by_name.predict_proba(table), fit.predict_proba(X))
    with pytest.raises(pf.DataError, match="2 labels"):
        pf.LatentClass(1).fit(X, y)


def test_too_many_classes_warn():
    X = class_rows(200, [2, 2, 2], 2, np.random.default_rng(0))[0]
    with pytest.warns(pf.DataWarning, match="11 parameters.*at most 7"):
        pf.LatentClass(3, n_init=1, random_state=0).fit(X)


def test_an_impossible_row_is_named():
    fit = pf.LatentClass(1).fit(pf.Dataset({"a": [0, 1], "b": [0, 0]}, states={"b": [0, 1]}))
    rows = {"a": [0, 1], "b": [0, 1]}
    np.testing.assert_allclose(fit.score_samples(rows), [-np.log(2), -np.inf])
    assert fit.score(rows, sample_weight=[1, 0]) == pytest.approx(-np.log(2))
    with pytest.raises(pf.ImpossibleEvidenceError, match="row 1"):
        fit.predict_proba(rows)


def test_bic_picks_the_planted_number_of_classes():
    X = class_rows(1500, [3] * 8, 3, np.random.default_rng(4))[0]
    table = pf.compare_latent_classes(X, range(1, 5), n_init=2, random_state=0)
    assert table["fit"][np.argmin(table["bic"])].n_components == 3
    assert "relative_entropy" in repr(table)


def test_every_way_to_mark_an_unknown_class():
    X, classes = class_rows(200, [3] * 5, 2, np.random.default_rng(0))
    known = np.arange(200) < 30

    def fit(y):
        return pf.LatentClass(2, n_init=2, random_state=0).fit(X, y)

    expected = fit(np.where(known, classes, None)).log_likelihood_
    for y in (np.where(known, classes, -1), pd.Series(classes, dtype="Int64").where(known)):
        assert fit(y).log_likelihood_ == expected
    for y in ([None] * 200, np.full(200, np.nan), np.full(200, -1)):
        assert fit(y).log_likelihood_ == fit(None).log_likelihood_
    assert list(fit(2 * classes - 1).classes_) == [-1, 1]
