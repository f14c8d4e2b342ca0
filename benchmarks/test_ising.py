"""Gibbs sweeps, graph cuts and structure learning for Ising models."""

import numpy as np
import pytest
from scipy import ndimage, sparse
from sklearn.linear_model import LogisticRegression

import pgmfast as pf

SIDE = 1024


def random_graph(n_sites, degree, rng, scale=0.3):
    ends = rng.integers(n_sites, size=(2, n_sites * degree // 2))
    ends = np.unique(np.sort(ends[:, ends[0] != ends[1]], axis=0), axis=1)
    half = sparse.coo_array((rng.normal(0, scale, ends.shape[1]), tuple(ends)), shape=(n_sites, n_sites))
    return (half + half.T).tocsr()


@pytest.fixture(scope="module")
def numba_sweeps():
    """The plain chequerboard heat-bath loop, on a periodic lattice."""
    numba = pytest.importorskip("numba")

    @numba.njit
    def sweeps(spins, coupling, field, n_sweeps):
        height, width = spins.shape
        for _ in range(n_sweeps):
            for colour in range(2):
                for i in range(height):
                    up, down = i - 1, i + 1 if i + 1 < height else 0
                    for j in range((i + colour) % 2, width, 2):
                        right = j + 1 if j + 1 < width else 0
                        total = spins[up, j] + spins[down, j] + spins[i, j - 1] + spins[i, right]
                        chance = 1 / (1 + np.exp(-2 * (coupling * total + field)))
                        spins[i, j] = 1 if np.random.random() < chance else -1  # noqa: NPY002
        return spins

    sweeps(np.ones((4, 4), np.int8), 0.5, 0.0, 1)
    return sweeps


@pytest.mark.parametrize(
    ("kind", "target"),
    [("uniform", 100), ("odd sides", 100), ("per-site fields", 15), ("per-bond couplings", 15)],
)
def test_lattice_sweeps(race, numba_sweeps, kind, target):
    """Fields and couplings barely vary, so that the peer's uniform answer checks ours."""
    rng, shape = np.random.default_rng(0), (1001, 1001) if kind == "odd sides" else (SIDE, SIDE)
    field = rng.normal(0, 1e-3, shape) if kind.startswith("per") else 0.0
    coupling = list(rng.normal(0.35, 1e-3, (2, *shape))) if kind == "per-bond couplings" else 0.35
    start = np.where(rng.random(shape) < 0.5, 1, -1).astype(np.int8)
    ours, theirs = race(
        f"Gibbs sweep of a million-site lattice, {kind}",
        lambda: pf.Ising.lattice(shape, coupling, field, periodic=True).gibbs(500, start, rng=0),
        "a Numba chequerboard loop",
        lambda: numba_sweeps(start.copy(), 0.35, 0.0, 40),
        target=target,
        units=500,
        peer_units=40,
    )
    agreement = [np.mean(spins * np.roll(spins, 1, 0)) for spins in (ours, theirs)]
    assert agreement[0] == pytest.approx(agreement[1], abs=0.01)


@pytest.mark.parametrize(
    ("n_sites", "degree", "n_sweeps"),
    [(1000, 4, 5000), (100_000, 6, 200), (10_000, 16, 1000), (5000, 40, 1000), (500, 499, 3000)],
)
def test_graph_sweeps(race, n_sites, degree, n_sweeps):
    dimod, samplers = pytest.importorskip("dimod"), pytest.importorskip("dwave.samplers")
    rng = np.random.default_rng(0)
    couplings, field = random_graph(n_sites, degree, rng, 0.7 / degree**0.5), rng.normal(0, 0.1, n_sites)
    upper = sparse.triu(couplings, format="coo")
    model = dimod.BinaryQuadraticModel.from_numpy_vectors(-field, (*upper.coords, -upper.data), 0, "SPIN")
    ours, theirs = race(
        f"Gibbs sweep of a random graph of {n_sites:,} sites, mean degree {2 * upper.nnz // n_sites}",
        lambda: pf.Ising(couplings, field).gibbs(n_sweeps, rng=0),
        "dwave-samplers",
        lambda: samplers.SimulatedAnnealingSampler().sample(
            model, beta_range=(1, 1), num_sweeps=n_sweeps, proposal_acceptance_criteria="Gibbs", seed=0
        ),
        target=4,
        units=n_sweeps,
    )
    assert pf.Ising(couplings, field).energy(ours) == pytest.approx(theirs.first.energy, abs=4 * n_sites**0.5)


@pytest.mark.parametrize("noise", ["flips", "gaussian", "weak"])
def test_graph_cut(race, noise):
    maxflow = pytest.importorskip("maxflow")
    rng = np.random.default_rng(0)
    image = np.sign(ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), 12))
    field = {
        "flips": 1.1 * np.where(rng.random(image.shape) < 0.1, -image, image),
        "gaussian": image + rng.normal(size=image.shape),
        "weak": (image + rng.normal(0, 3, image.shape)) / 9,
    }[noise]

    def peer():
        graph = maxflow.Graph[float](image.size, 2 * image.size)
        nodes = graph.add_grid_nodes(image.shape)
        graph.add_grid_edges(nodes, 0.8, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
        graph.add_grid_tedges(nodes, np.maximum(field, 0), np.maximum(-field, 0))
        graph.maxflow()
        return graph.get_grid_segments(nodes)

    ours, down = race(
        f"Graph cut of a megapixel image, {noise}",
        lambda: pf.Ising.lattice(image.shape, 0.8, field).mpe(),
        "PyMaxflow",
        peer,
        target=2,
    )
    energy = pf.Ising.lattice(image.shape, 0.8, field).energy(np.where(down, -1, 1))
    assert ours.log_score == pytest.approx(-energy, rel=1e-11)


def test_graph_learning(race):
    """Ours chooses penalties and refits as well. The peer is scaled from a few of the 100 regressions."""
    joblib = pytest.importorskip("joblib")
    rng, n_sites, n_rows, sampled = np.random.default_rng(0), 100, 50_000, range(0, 100, 25)
    couplings = random_graph(n_sites, 4, rng)
    couplings.data = np.sign(couplings.data) * (0.15 + abs(couplings.data) / 2)
    copies = pf.Ising(sparse.kron(sparse.eye(n_rows // 10), couplings), 0.05)
    spins = np.vstack([copies.gibbs(60, rng=rng).reshape(-1, n_sites) for _ in range(10)])
    penalties = 0.5 ** np.arange(1, 7)  # ours halve in the same way, down to about 0.01

    def strongest_neighbours(site):
        others = np.delete(np.arange(n_sites), site)
        features = spins[:, others].astype(np.float64)
        for penalty in penalties:
            lasso = LogisticRegression(C=2 / (n_rows * penalty), l1_ratio=1, solver="liblinear")
            weights = lasso.fit(features, spins[:, site]).coef_[0]
        return others[abs(weights) > 0.1].tolist()

    fit, neighbours = race(
        "Learning a 100-spin graph from 50,000 rows",
        lambda: pf.IsingEstimator().fit(spins),
        "scikit-learn's L1 logistic regressions",
        lambda: joblib.Parallel(-1, prefer="threads")(map(joblib.delayed(strongest_neighbours), sampled)),
        target=10,
        units=1,
        peer_units=len(sampled) / n_sites,
    )
    assert ((fit.model_.couplings != 0) != (couplings != 0)).nnz == 0
    assert neighbours == [fit.model_.couplings[[site]].indices.tolist() for site in sampled]
