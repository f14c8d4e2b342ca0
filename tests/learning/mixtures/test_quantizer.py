import numpy as np
import pytest

import pgmfast as pf
from oracles.mixtures import blanked, planted_sources, source_posteriors

Quantizer = pf.CooperativeVectorQuantizer


def posteriors_of(fit, X):
    return source_posteriors(X, fit.probabilities_, fit.components_, fit.offset_, fit.noise_variance_)


@pytest.mark.parametrize(
    ("n_sources", "n_columns", "share"), [(3, 3, 0), (6, 16, 0), (5, 20, 0.2), (20, 50, 0)]
)
def test_the_defaults_recover_planted_sources(n_sources, n_columns, share):
    rng = np.random.default_rng(n_sources)
    X, on, vectors = planted_sources(1000, n_columns, n_sources, rng, noise=0.1 * n_columns**0.5 / 2)
    fit = Quantizer(n_sources, random_state=0)
    codes = fit.fit_transform(blanked(X, share, rng))
    matches = np.linalg.norm(vectors[:, None] - fit.components_, axis=2).argmin(axis=1)
    np.testing.assert_allclose(fit.components_[matches], vectors, atol=0.15)
    assert np.mean(codes[:, matches].round() == on) > 0.98
    assert np.std(fit.inverse_transform(codes) - on @ vectors) < 0.1


def test_bars_are_recovered():
    rng = np.random.default_rng(0)
    bars = np.vstack([np.kron(np.eye(4), np.ones(4)), np.kron(np.ones(4), np.eye(4))])  # linearly dependent
    X = rng.normal((rng.random((800, 8)) < 0.3) @ bars, 0.25)
    found = Quantizer(8, random_state=0).fit(X).components_
    assert abs(bars[:, None] - found).max(axis=2).min(axis=1).max() < 0.15


@pytest.mark.kernel
@pytest.mark.parametrize(("n_sources", "share"), [(1, 0), (4, 0), (5, 0.3)])
def test_the_exact_step_matches_enumeration(n_sources, share):
    rng = np.random.default_rng(n_sources)
    X, weights = blanked(planted_sources(101, 6, n_sources, rng, noise=1)[0], share, rng), rng.random(101)
    before = Quantizer(n_sources, max_iter=2, tol=0, random_state=0).fit(X, sample_weight=weights)
    codes, logs, posteriors = posteriors_of(before, X)
    np.testing.assert_allclose(before.score_samples(X), logs, atol=1e-10)
    np.testing.assert_allclose(before.transform(X), posteriors @ codes, atol=1e-10)
    expected = posteriors @ codes @ before.components_ + before.offset_
    np.testing.assert_allclose(before.impute(X), np.where(np.isnan(X), expected, X), atol=1e-10)

    design, shares = np.column_stack([codes, np.ones(len(codes))]), posteriors * weights[:, None]
    seen, values = ~np.isnan(X), np.nan_to_num(X)
    normal = np.einsum("nc,nj,ck,cl->jkl", shares, seen, design, design, optimize=True)
    vectors = np.linalg.solve(normal, (values.T @ shares @ design)[..., None])[..., 0].T
    variance = (shares * np.nansum((X[:, None] - design @ vectors) ** 2, axis=2)).sum() / (
        weights @ seen
    ).sum()
    chances = shares.sum(axis=0) @ codes / weights.sum()
    after = Quantizer(n_sources, max_iter=1, tol=0, init=before).fit(X, sample_weight=weights)
    np.testing.assert_allclose(
        after.score_samples(X),
        source_posteriors(X, chances, vectors[:-1], vectors[-1], variance)[1],
        atol=1e-7,
    )


@pytest.mark.kernel
@pytest.mark.parametrize("share", [0, 0.2])
def test_mean_field_reports_the_bound_of_its_own_posterior(share):
    rng = np.random.default_rng(0)
    X = blanked(planted_sources(150, 8, 5, rng, noise=0.8)[0], share, rng)
    fit = Quantizer(5, method="mean_field", n_init=1, random_state=0).fit(X)
    codes, logs, posteriors = posteriors_of(fit, X)
    means = fit.transform(X)[:, None]
    q = np.where(codes, means, 1 - means).prod(axis=2)
    divergences = (q * np.log(np.maximum(q, 1e-300) / posteriors)).sum(axis=1)
    np.testing.assert_allclose(fit.score_samples(X), logs - divergences, atol=1e-5)
    assert 0 < divergences.mean() < 0.5
    assert fit.method_ == "mean_field"


def test_samples_have_the_models_moments():
    fit = Quantizer(2, n_init=1, random_state=0).fit(planted_sources(200, 3, 2, np.random.default_rng(0))[0])
    draws, on, vectors = fit.sample(50_000, rng=0), fit.probabilities_, fit.components_
    np.testing.assert_allclose(draws.mean(axis=0), on @ vectors + fit.offset_, atol=0.02)
    np.testing.assert_allclose(
        np.cov(draws.T), vectors.T * on * (1 - on) @ vectors + fit.noise_variance_ * np.eye(3), atol=0.02
    )


def test_exact_inference_has_a_limit():
    with pytest.raises(pf.ModelError, match="mean_field"):
        Quantizer(40, method="exact").fit(np.eye(50))
