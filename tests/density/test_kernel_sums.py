"""Every way of summing kernels keeps its tolerance against a direct log-sum-exp."""

import numpy as np
import pytest

import pgmfast as pf
from oracles.densities import CLOUDS, COMPACT, KERNELS, cloud, log_density, loo_weights

pytestmark = pytest.mark.kernel


def assert_within(got, want, rtol=1e-12):
    np.testing.assert_allclose(got, want, atol=rtol, rtol=8 * np.finfo(float).eps)


def near_and_far(kind, n, d):
    """Queries like the data; of the first 24, which the oracle checks, most are moved out into the tails."""
    queries = cloud(kind, n, d, seed=1)
    queries[:24] += np.random.default_rng(2).standard_normal((24, d)) * np.tile([0, 1, 10, 1000], 6)[:, None]
    return queries


def test_far_tail_of_two_points():
    assert pf.KernelDensity(1).fit([0, 1]).score_samples([100])[0] == pytest.approx(
        -4902.1120857138, abs=1e-9
    )


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize(
    ("d", "n", "n_queries", "h"),
    [
        (1, 4000, 100, 0.3),
        (2, 6000, 400, 0.5),
        (2, 500, 24, 1e-3),
        (5, 1000, 24, 0.2),
        (16, 1500, 130, 1.5),
        (64, 900, 130, 0.05),
    ],
)
def test_gaussian_sums_near_and_far(kind, d, n, n_queries, h):
    X, Q = cloud(kind, n, d), near_and_far(kind, n_queries, d)
    want = log_density(X, Q[:24], h * np.eye(d))
    for rtol in (1e-12, 1e-6, 1e-2):
        assert_within(pf.KernelDensity(h, rtol=rtol).fit(X).score_samples(Q)[:24], want, rtol)


@pytest.mark.parametrize("rtol", [1e-12, 1e-5])
def test_proxy_points_in_three_dimensions(rtol):
    X, Q = cloud("clustered", 6000, 3), near_and_far("clustered", 2200, 3)
    got = pf.KernelDensity(4, rtol=rtol).fit(X).score_samples(Q)
    assert_within(got[:24], log_density(X, Q[:24], 4 * np.eye(3)), rtol)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("d", [1, 2, 4])
def test_weights_a_full_matrix_and_leaving_one_out(kernel, d):
    rng = np.random.default_rng(d)
    X, weights = cloud("offset", 2500, d), rng.choice([0, 0.3, 1, 2, 50], 2500)
    H = 5 * np.eye(d) + rng.random((d, d))
    kde = pf.KernelDensity(H, kernel).fit(X, sample_weight=weights)
    Q = near_and_far("offset", 250, d)
    assert_within(kde.score_samples(Q)[:24], log_density(X, Q[:24], H, kernel, weights))
    others = loo_weights(weights, np.arange(24))
    assert_within(kde.loo_scores()[:24], log_density(X, X[:24], H, kernel, others))


@pytest.mark.parametrize("kernel", COMPACT)
@pytest.mark.parametrize("h", [6.0, [6.0, 14.0]])
def test_points_exactly_on_the_edge(kernel, h):
    X = np.stack(np.meshgrid(np.arange(5.0, 25), np.arange(5.0, 25)), axis=-1).reshape(-1, 2)
    Q = np.array([[10, 10], [-1, 5], [2, 5], [27, 24], [30, 24]], float)
    kde = pf.KernelDensity(h, kernel).fit(X)
    assert_within(kde.score_samples(Q), log_density(X, Q, kde.bandwidth_, kernel))


def test_an_isolated_row_is_not_lost_beside_its_own_term():
    X = np.append(cloud("normal", 3000, 1), 500.0)[:, None]
    want = log_density(X[:-1], X[-1:], np.eye(1))
    assert_within(pf.KernelDensity(1).fit(X).loo_scores()[-1:], want)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov", "parzen"])
@pytest.mark.parametrize("d", [1, 5])
def test_queries_whose_squares_overflow(kernel, d):
    Q = np.repeat([1e200, -1.7e308], 100)[:, None] * np.ones(d)
    assert (pf.KernelDensity(0.3, kernel).fit(cloud("normal", 900, d)).score_samples(Q) < -1e150).all()


def test_result_does_not_depend_on_threads():
    X, Q = cloud("clustered", 20_000, 2), cloud("clustered", 3000, 2, seed=1)
    results = []
    for n_threads in (1, 3):
        with pf.config(n_threads=n_threads):
            results.append(pf.KernelDensity(rtol=1e-4).fit(X).score_samples(Q))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kernel", ["exponential", "tophat", "epanechnikov"])
@pytest.mark.parametrize("kind", ["clustered", "heavy"])
def test_other_kernels_through_the_matrix_product(kernel, kind):
    X, weights, H = cloud(kind, 800, 20), np.random.default_rng(0).choice([0.5, 3], 800), 7 * np.eye(20)
    want = log_density(X, X[:24], H, kernel, loo_weights(weights, np.arange(24)))
    assert_within(pf.KernelDensity(7, kernel).fit(X, sample_weight=weights).loo_scores()[:24], want)
