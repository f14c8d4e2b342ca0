"""Two threads against one, on large work of each kind. The answers must be the same to the last bit."""

import numpy as np
import pytest

import pgmfast as pf
from peers import simulate


@pytest.fixture
def two_against_one(race):
    if pf.get_config().n_threads < 2:
        pytest.skip("this needs two cores")

    def run(work, call):
        def on(n_threads):
            with pf.config(n_threads=n_threads):
                return call()

        np.testing.assert_array_equal(*race(work, lambda: on(2), "one thread", lambda: on(1), target=1.8))

    return run


def test_counting(two_against_one, public_data):
    network = pf.read_model(public_data / "networks" / "alarm.bif.gz")
    rows, estimator = network.sample(10_000_000, rng=0), pf.BayesianNetworkEstimator(network.edges)
    two_against_one("Two threads: fit alarm to 10M complete rows", lambda: estimator.fit(rows).history_)


def test_em(two_against_one, public_data):
    network, frame = simulate(public_data, "alarm", 500_000, blanks=0.2)
    estimator = pf.BayesianNetworkEstimator(network.edges, max_iter=5, tol=0)
    two_against_one("Two threads: EM on alarm, 500,000 rows", lambda: estimator.fit(frame).history_)


def test_kernel_sum(two_against_one):
    points, queries = np.random.default_rng(0).normal(size=(2, 20_000, 8))
    density = pf.KernelDensity().fit(points)
    two_against_one("Two threads: Gaussian kernel sum, 8-D", lambda: density.score_samples(queries))


def test_gibbs(two_against_one):
    ising = pf.Ising.lattice((4096, 4096), coupling=0.35)
    two_against_one("Two threads: Gibbs on 16M sites", lambda: ising.gibbs(200, rng=0))
