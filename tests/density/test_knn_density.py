"""Neighbour searches against all-pairs distances, and the estimate built on them."""

import numpy as np
import pytest

import pgmfast as pf
from oracles.densities import CLOUDS, cloud, distances


@pytest.mark.kernel
@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize(("d", "k"), [(1, 1), (2, 10), (3, 70), (7, 5), (19, 10), (64, 60)])
def test_searches_are_exact(kind, d, k):
    X, Q = cloud(kind, 900, d), cloud(kind, 70, d, seed=1)
    knn, every = pf.KNNDensity(k).fit(X), distances(X, Q)
    found, rows = knn.kneighbors(Q)
    np.testing.assert_allclose(found, np.sort(every)[:, :k], rtol=1e-14)
    np.testing.assert_allclose(found, np.take_along_axis(every, rows, axis=1), rtol=1e-14)
    assert (np.diff(np.sort(rows)) > 0).all()
    radius = np.median(every) * 1.001
    np.testing.assert_array_equal(knn.radius_count(Q, radius), (every <= radius).sum(axis=1))
    assert (knn.radius_count(Q, found[:, -1]) >= k).all()


@pytest.mark.kernel
@pytest.mark.parametrize("d", [1, 32])
def test_offset_costs_no_accuracy(d):
    X, Q = np.full((3, d), 1e9), np.full((20, d), 1e9)
    X[:, 0] += [0, 1, 3]
    Q[:, 0] += 2.75
    np.testing.assert_array_equal(pf.KNNDensity(2).fit(X).kneighbors(Q)[0], [[0.25, 1.75]] * 20)


@pytest.mark.parametrize("d", [2, 16])
@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_extreme_units_and_an_extreme_outlier(d, unit):
    X, Q = cloud("normal", 400, d), cloud("normal", 20, d, seed=1)
    X[0] = 1e60
    found = pf.KNNDensity(3).fit(X * unit).kneighbors(Q * unit)[0]
    np.testing.assert_allclose(found / unit, np.sort(distances(X, Q))[:, :3], rtol=1e-14)


def test_ties_and_duplicates():
    knn = pf.KNNDensity(2).fit([0, 0, 0, 1, 3])
    assert np.exp(knn.score_samples([2])) == pytest.approx([0.2])
    with pytest.warns(pf.DataWarning, match="duplicates are the training rows 0, 1, 2"):
        assert knn.score_samples([0])[0] == np.inf
    assert not hasattr(knn, "score")


def test_estimate_is_k_over_n_v():
    X, Q = cloud("normal", 200, 3), cloud("normal", 10, 3, seed=1)
    knn = pf.KNNDensity(5).fit(X)
    volumes = 4 / 3 * np.pi * np.sort(distances(X, Q))[:, 4] ** 3
    np.testing.assert_allclose(np.exp(knn.score_samples(Q)), 5 / (200 * volumes))
    assert knn.loo_scores()[0] == pytest.approx(pf.KNNDensity(5).fit(X[1:]).score_samples(X[:1])[0])


def test_a_weight_is_a_frequency():
    X, Q = cloud("clustered", 300, 2), cloud("clustered", 40, 2, seed=1)
    weights = np.random.default_rng(0).choice([0, 1, 1, 4], 300)
    weighted = pf.KNNDensity(10).fit(X, sample_weight=weights)
    repeated = pf.KNNDensity(10).fit(X.repeat(weights, axis=0))
    np.testing.assert_allclose(weighted.score_samples(Q), repeated.score_samples(Q))
    np.testing.assert_allclose(weighted.loo_scores().repeat(weights), repeated.loo_scores())
    np.testing.assert_array_equal(weighted.radius_count(Q, 1), repeated.radius_count(Q, 1))
    found, rows = weighted.kneighbors(Q)
    assert weights[rows].all()
    np.testing.assert_allclose(found, np.linalg.norm(X[rows] - Q[:, None], axis=2))
    tenths = pf.KNNDensity(1).fit(X, sample_weight=weights / 10)
    np.testing.assert_allclose(tenths.score_samples(Q), repeated.score_samples(Q))


def test_refusals():
    knn = pf.KNNDensity(5).fit([1, 2, 3])
    for call in (knn.score_samples, knn.kneighbors):
        with pytest.raises(pf.DataError, match="only 3 training rows"):
            call([0])
    with pytest.raises(pf.DataError, match="overflows"):
        knn.kneighbors([1e300], 1)
    for radius in (-1, np.nan, [1, 2], "far"):
        with pytest.raises(pf.ModelError):
            knn.radius_count([0], radius)
    for k in (0, 2.5, None):
        with pytest.raises(pf.ModelError):
            pf.KNNDensity(k).fit([1, 2, 3])
