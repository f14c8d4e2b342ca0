"""Kernel sums, grids, histograms and neighbour searches on clustered data, timing fit and query together."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.stats import gaussian_kde
from sklearn import neighbors

import pgmfast as pf

THREADS = pf.get_config().n_threads


def clustered(n, d, seed=0):
    """Ten unit Gaussians whose centres have standard deviation 3."""
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(d + 100).normal(0, 3, (10, d))
    return centres[rng.integers(10, size=n)] + rng.standard_normal((n, d))


def race_scipy(race, work, X, Q, n_sampled, rtol, target):
    """Both sides use SciPy's own bandwidth, Scott's factor times the Cholesky factor of the covariance."""

    def ours():
        n, d = X.shape
        H = n ** (-1 / (d + 4)) * np.linalg.cholesky(np.atleast_2d(np.cov(X.T)))
        return pf.KernelDensity(H, rtol=rtol).fit(X).score_samples(Q)

    def peer():
        return gaussian_kde(X.T).pdf(Q[:n_sampled].T)

    got, want = race(work, ours, "SciPy", peer, target=target, units=len(Q), peer_units=n_sampled)
    np.testing.assert_allclose(got[:n_sampled], np.log(want), rtol=0, atol=max(rtol, 1e-10))


@pytest.mark.parametrize("d", [1, 2, 3, 4, 8, 16])
def test_gaussian_kernel(race, d):
    work = f"Gaussian kernel, 50k points, 5k queries, {d}-D (per query)"
    race_scipy(race, work, clustered(50_000, d), clustered(5000, d, 1), 500, 1e-12, target=15)


@pytest.mark.parametrize("d", [1, 2])
def test_gaussian_kernel_at_scale(race, d):
    work = f"Gaussian kernel, 500k points, 500k queries, {d}-D, rtol 1e-6 (per query)"
    race_scipy(race, work, clustered(500_000, d), clustered(500_000, d, 1), 100, 1e-6, target=1000)


def blocked_product(X, Q, widths, block=64):
    """The log-density by matrix products, in blocks that are worked on in place."""
    centre = X.mean(axis=0)
    X, Q = (X - centre) / widths, (Q - centre) / widths
    halves, scores = (X**2).sum(axis=1) / 2, []
    for queries in np.array_split(Q, len(Q) // block):
        exponents = queries @ X.T
        exponents -= halves
        top = exponents.max(axis=1, keepdims=True)
        exponents -= top
        sums = np.exp(exponents, out=exponents).sum(axis=1)
        scores.append(np.log(sums) + top[:, 0] - (queries**2).sum(axis=1) / 2)
    return np.concatenate(scores) - np.log(len(X)) - np.log(np.sqrt(2 * np.pi) * widths).sum()


def test_gaussian_kernel_in_64_dimensions(race):
    X, Q = clustered(50_000, 64), clustered(5000, 64, 1)
    got, want = race(
        "Gaussian kernel, 50k points, 5k queries, 64-D",
        lambda: pf.KernelDensity().fit(X).score_samples(Q),
        "NumPy matrix product",
        lambda: blocked_product(X, Q, X.std(axis=0, ddof=1) * len(X) ** (-1 / 68)),
        target=5,
    )
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-10)


@pytest.mark.parametrize("d", [1, 2])
def test_compact_kernel(race, d):
    X, Q = clustered(200_000, d), clustered(20_000, d, 1)
    got, want = race(
        f"Epanechnikov kernel, 200k points, 20k queries, {d}-D (per query)",
        lambda: pf.KernelDensity(0.5, "epanechnikov").fit(X).score_samples(Q),
        "scikit-learn",
        lambda: neighbors.KernelDensity(bandwidth=0.5, kernel="epanechnikov").fit(X).score_samples(Q[:2000]),
        units=len(Q),
        peer_units=2000,
    )
    np.testing.assert_allclose(np.exp(got[:2000]), np.exp(want), atol=1e-9)


def test_grid(race):
    kdepy = pytest.importorskip("KDEpy")
    X, h = clustered(5_000_000, 2), 0.25
    ends = np.array([X.min(axis=0) - 1, X.max(axis=0) + 1]).T
    nodes = np.stack(np.meshgrid(*(np.linspace(*pair, 512) for pair in ends), indexing="ij"), -1).reshape(
        -1, 2
    )
    got, want = race(
        "Kernel grid, 5M points, 512 x 512",
        lambda: pf.KernelDensity(h).fit(X).grid(512, range=ends)[1],
        "KDEpy",
        lambda: kdepy.FFTKDE(bw=h).fit(X).evaluate(nodes),
        target=3,
    )
    np.testing.assert_allclose(got.ravel(), want, rtol=0, atol=2e-3 * want.max())


def test_histogram(race):
    boost = pytest.importorskip("boost_histogram")
    x = clustered(10_000_000, 1)[:, 0]
    got, want = race(
        "Histogram of 10M values",
        lambda: pf.HistogramDensity(100, range=(-20, 20)).fit(x).counts_,
        "boost-histogram",
        lambda: boost.Histogram(boost.axis.Regular(100, -20, 20)).fill(x, threads=THREADS).values(),
        target=1,
    )
    np.testing.assert_array_equal(got, want)


def pykdtree_distances(X, Q):
    return pytest.importorskip("pykdtree.kdtree").KDTree(X).query(Q, k=10)[0]


def scipy_distances(X, Q):
    return cKDTree(X, balanced_tree=False, compact_nodes=False).query(Q, k=10, workers=THREADS)[0]


def brute_force_distances(X, Q):
    return neighbors.NearestNeighbors(n_neighbors=10, algorithm="brute").fit(X).kneighbors(Q)[0]


SEARCHES = {"pykdtree": pykdtree_distances, "SciPy": scipy_distances, "scikit-learn": brute_force_distances}


@pytest.mark.parametrize(
    ("d", "n", "n_queries", "peer"),
    [
        *((d, 500_000, 100_000, peer) for d in (2, 3) for peer in ("pykdtree", "SciPy")),
        *((d, 50_000, 5000, peer) for d in (8, 16) for peer in SEARCHES),
        *((d, 50_000, 5000, "scikit-learn") for d in (32, 64)),  # the trees are several times slower here
    ],
)
def test_neighbours(race, d, n, n_queries, peer):
    X, Q = clustered(n, d), clustered(n_queries, d, 1)
    got, want = race(
        f"10 neighbours, {n // 1000}k points, {n_queries // 1000}k queries, {d}-D",
        lambda: pf.KNNDensity(10).fit(X).kneighbors(Q)[0],
        peer,
        lambda: SEARCHES[peer](X, Q),
        target=2,
    )
    np.testing.assert_allclose(got, want, rtol=1e-9)
