import numpy as np
import pandas as pd
import pytest

import pgmfast as pf
from oracles.mixtures import blanked, clustered_points, gaussian_em_step, gaussian_row


def full_covariances(fit):
    n_classes, d = fit.means_.shape
    own = fit.covariances_[:, None] * np.eye(d) if fit.covariance_type == "diag" else fit.covariances_
    return np.broadcast_to(own, (n_classes, d, d))


def test_old_faithful(public_data):
    path = public_data / "tables/faithful.csv"
    assert pf.GaussianMixture(2, random_state=0).fit(path).log_likelihood_ == pytest.approx(
        -1130.264, abs=1e-3
    )
    tied = pf.GaussianMixture(3, covariance_type="tied", random_state=0).fit(path)
    assert tied.log_likelihood_ >= -1126.326
    assert tied.n_parameters_ == 11


@pytest.mark.kernel
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
@pytest.mark.parametrize(("d", "n_classes", "share"), [(1, 2, 0.1), (3, 9, 0.3), (7, 2, 0.0), (10, 3, 0.4)])
def test_scores_imputations_and_a_step_match_the_formulas(kind, d, n_classes, share):
    rng = np.random.default_rng(d)
    X, weights = blanked(clustered_points(135, d, 2, rng, distance=1)[0], share, rng), rng.random(135)
    options = {"n_components": n_classes, "covariance_type": kind, "max_iter": 1, "tol": 0}
    before = pf.GaussianMixture(**options, random_state=0).fit(X, sample_weight=weights)
    parameters = before.weights_, before.means_, full_covariances(before)
    logs, posteriors, fills, _ = map(np.array, zip(*(gaussian_row(row, *parameters) for row in X)))
    np.testing.assert_allclose(before.score_samples(X), logs, atol=1e-10)
    np.testing.assert_allclose(before.predict_proba(np.asfortranarray(X)), posteriors, atol=1e-10)
    np.testing.assert_allclose(before.impute(X), np.einsum("nk,nki->ni", posteriors, fills), atol=1e-10)
    if kind == "diag" and share:
        return  # its blanks drop out of the M-step, which is a longer step than this one
    after = pf.GaussianMixture(**options, init=before).fit(X, sample_weight=weights)
    class_weights, means, covariances = gaussian_em_step(X, weights, *parameters)
    if kind == "tied":
        covariances[:] = np.tensordot(class_weights, covariances, 1)
    order = np.argsort(-class_weights)
    np.testing.assert_allclose(after.means_, means[order], atol=1e-10)
    np.testing.assert_allclose(
        full_covariances(after), covariances[order] * (np.eye(d) if kind == "diag" else 1), atol=1e-10
    )


def test_one_diagonal_class_has_the_observed_moments():
    X = blanked(np.random.default_rng(0).normal(5, [1, 100], (300, 2)), 0.3, np.random.default_rng(1))
    fit = pf.GaussianMixture(covariance_type="diag").fit(X)
    np.testing.assert_allclose(
        [fit.means_[0], fit.covariances_[0]], [np.nanmean(X, axis=0), np.nanvar(X, axis=0)]
    )


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_units_and_offsets_do_not_matter(kind):
    X, scales = clustered_points(400, 3, 3, np.random.default_rng(1))[0], np.array([1e-9, 1, 1e7])
    mixture = pf.GaussianMixture(3, covariance_type=kind, n_init=2, random_state=0)
    plain = mixture.fit(X).log_likelihood_
    assert mixture.fit(X * scales + [0, 1e9, 0]).log_likelihood_ + 400 * np.log(
        scales
    ).sum() == pytest.approx(plain)


def test_tight_classes_far_apart_keep_their_own_variances():
    rng = np.random.default_rng(2)
    X = np.concatenate([rng.normal(0, 1, (300, 2)), rng.normal(1e7, 1, (200, 2))])
    fit = pf.GaussianMixture(2, n_init=2, random_state=0).fit(X)
    np.testing.assert_allclose(
        fit.covariances_, [np.cov(X[:300].T, bias=True), np.cov(X[300:].T, bias=True)], 1e-6
    )


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_repeated_points_cannot_take_a_class_to_infinity(kind):
    X = np.concatenate([np.random.default_rng(3).normal(size=(100, 2)), np.full((30, 2), 8.0)])
    with pytest.warns(pf.DataWarning, match="class 1 has no spread"):
        fit = pf.GaussianMixture(2, covariance_type=kind, n_init=2, random_state=0).fit(X)
    assert np.linalg.eigvalsh(full_covariances(fit)).min() > 1e-6
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum())


def test_a_start_that_collapses_loses_to_one_that_does_not():
    X = np.random.default_rng(5).normal(size=(40, 2))
    fit = pf.GaussianMixture(4, random_state=0).fit(X)
    assert np.linalg.eigvalsh(fit.covariances_).min() > 1e-5


def test_constant_and_collinear_columns_leave_the_classes_alone():
    X, classes = clustered_points(300, 2, 2, np.random.default_rng(4), distance=10)
    X = np.column_stack([X, X.sum(axis=1), np.full(300, 0.1)])
    found = pf.GaussianMixture(2, n_init=2, random_state=0).fit_predict(X)
    assert abs(np.corrcoef(found, classes)[0, 1]) == pytest.approx(1)


def test_impute_keeps_the_table():
    X = blanked(clustered_points(50, 2, 1, np.random.default_rng(0))[0], 0.2, np.random.default_rng(1))
    table = pd.DataFrame(X, columns=["u", "v"], index=range(100, 150))
    fit = pf.GaussianMixture().fit(table)
    filled = fit.impute(table[["v", "u"]])
    pd.testing.assert_frame_equal(filled.where(table.notna()), table[["v", "u"]])
    np.testing.assert_allclose(filled[["u", "v"]], fit.impute(X))


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_samples_refit_to_the_same_mixture(kind):
    options = {"n_components": 2, "covariance_type": kind, "n_init": 1, "random_state": 0}
    fit = pf.GaussianMixture(**options).fit(
        clustered_points(61, 2, 2, np.random.default_rng(4), distance=10)[0]
    )
    again = pf.GaussianMixture(**options).fit(fit.sample(60_000, rng=0))
    np.testing.assert_allclose(again.means_, fit.means_, atol=0.05)
    np.testing.assert_allclose(again.covariances_, fit.covariances_, atol=0.08)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[0.0, 1.0], [np.inf, 2.0]], "row 1"),
        ({"a": [0.0, 1.0], "b": [np.nan, np.nan]}, "'b' is blank in every row"),
        ([1.0], "2 classes"),
        ([1e200, -1e200, 0], "rescale"),
    ],
)
def test_unusable_data_are_refused(X, message):
    with pytest.raises(pf.DataError, match=message):
        pf.GaussianMixture(2).fit(X)
