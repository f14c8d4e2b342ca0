"""The chains behind `Ising.gibbs` and `Ising.simulate`, against enumeration and closed forms."""

import numpy as np
import pytest
from scipy import sparse

import pgmfast as pf
from oracles.ising import Enumeration, lattice_matrix, onsager_bond_moment, onsager_magnetization
from pgmfast.inference.spins import graph_chains

LATTICES = [
    ((1,), True),
    ((2,), True),
    ((7,), True),
    ((8,), False),
    ((3, 3), True),
    ((4, 2), True),
    ((3, 4), False),
    ((5, 2), (True, False)),
    ((1, 5), True),
    ((2, 3, 2), True),
    ((3, 2, 2), False),
]


def random_lattice(shape, periodic, rng, varying=True):
    couplings = list(rng.normal(0, 0.4, (len(shape), *shape))) if varying else [0.3] * len(shape)
    field = rng.normal(0, 0.4, shape) if varying else np.full(shape, -0.1)
    matrix = lattice_matrix(shape, couplings, np.broadcast_to(periodic, len(shape)))
    return pf.Ising.lattice(shape, couplings, field, periodic), matrix, field


def random_matrix(n_sites, density, rng):
    upper = np.triu(rng.normal(0, 0.5, (n_sites, n_sites)) * (rng.random((n_sites, n_sites)) < density), 1)
    return upper + upper.T


@pytest.mark.kernel
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(("shape", "periodic"), LATTICES)
def test_lattice_averages_match_enumeration(shape, periodic, varying):
    rng = np.random.default_rng(1)
    model, matrix, field = random_lattice(shape, periodic, rng, varying)
    clamps = rng.choice([-1, 0, 0, 0, 0, 1], shape) * varying
    truth = Enumeration(matrix, field, clamps, beta=0.8)
    for update in ("site", "cluster"):
        run = model.simulate(40_000, rng=0, burn_in=100, given=clamps, beta=0.8, update=update)
        assert run.site_means.ravel() == pytest.approx(truth.means, abs=0.06)
        assert run.energy.mean() == pytest.approx(-truth.probabilities @ truth.scores, abs=0.08)
        assert run.magnetization.mean() == pytest.approx(run.site_means.mean())


@pytest.mark.kernel
@pytest.mark.parametrize("update", ["site", "cluster"])
@pytest.mark.parametrize("density", [0.4, 1.0])
def test_copies_of_a_graph_have_its_distribution(update, density):
    rng = np.random.default_rng(2)
    matrix, field, clamps = random_matrix(7, density, rng), rng.normal(0, 0.3, 7), [0, 0, 0, -1, 0, 0, 0]
    copies = pf.Ising(sparse.kron(sparse.eye(10_000), matrix), np.tile(field, 10_000))
    spins = copies.gibbs(40, rng=0, given=np.tile(clamps, 10_000), update=update).reshape(-1, 7)
    assert (spins[:, 3] == -1).all()
    assert Enumeration(matrix, field, clamps).chi_squared(spins) < 4


@pytest.mark.kernel
def test_blocks_of_a_large_lattice_have_their_distribution():
    rng = np.random.default_rng(3)
    couplings, field = rng.normal(0, 0.5, (2, 2, 3)), rng.normal(0, 0.3, (2, 3))
    couplings[0, -1] = couplings[1, :, -1] = 0
    model = pf.Ising.lattice((200, 603), np.tile(couplings, (1, 100, 201)), np.tile(field, (100, 201)))
    blocks = model.gibbs(60, rng=0).reshape(100, 2, 201, 3).swapaxes(1, 2).reshape(-1, 6)
    assert Enumeration(lattice_matrix((2, 3), couplings, (False, False)), field).chi_squared(blocks) < 4


@pytest.mark.kernel
@pytest.mark.parametrize("density", [0.1, 1.0])
def test_small_graph_averages_match_enumeration(density):
    rng = np.random.default_rng(4)
    matrix, field = random_matrix(11, density, rng) / 2, rng.normal(0, 0.3, 11)
    run = pf.Ising(matrix, field).simulate(100_000, rng=0)
    assert run.site_means == pytest.approx(Enumeration(matrix, field).means, abs=0.03)


@pytest.mark.kernel
@pytest.mark.parametrize("shape", [(256, 256), (251, 301)])
def test_onsager(shape):
    run = pf.Ising.lattice(shape, 0.5, periodic=True).simulate(1200, init=1, rng=0, burn_in=200)
    assert run.magnetization.mean() == pytest.approx(onsager_magnetization(0.5), abs=1e-3)
    assert -run.energy.mean() / run.spins.size == pytest.approx(onsager_bond_moment(0.5), abs=1e-3)


@pytest.mark.kernel
@pytest.mark.parametrize("jitter", [0, 1e-12])
def test_chances_finer_than_the_first_random_bits_are_exact(jitter):
    field = -6.5 + jitter * np.random.default_rng(5).normal(size=(512, 512))
    run = pf.Ising.lattice(field.shape, 0.0, field).simulate(600, rng=0)
    expected = 600 * field.size / (1 + np.exp(13))
    assert (run.site_means.mean() + 1) / 2 * 600 * field.size == pytest.approx(
        expected, abs=4 * expected**0.5
    )


@pytest.mark.kernel
@pytest.mark.parametrize(("shape", "coupling"), [((131, 259), 0.44), ((21, 9, 130), -0.2), ((5000,), 1e7)])
def test_table_and_single_precision_paths_agree_spin_for_spin(shape, coupling):
    jitter = 1e-15 * np.random.default_rng(6).normal(size=shape)
    models = [
        pf.Ising.lattice(shape, coupling, 0.01, True),
        pf.Ising.lattice(shape, coupling, 0.01 + jitter, True),
        pf.Ising.lattice(shape, [coupling * (1 + jitter / abs(coupling) ** 2)] * len(shape), 0.01, True),
    ]
    first, *others = (model.gibbs(30, rng=0, beta=np.linspace(0, 1.2, 30)) for model in models)
    assert all((first == other).all() for other in others)


@pytest.mark.parametrize("kind", ["uniform", "varying", "cube", "graph"])
def test_threads_change_nothing_and_measures_are_of_the_state(kind):
    rng = np.random.default_rng(7)
    shape = (61, 40, 70) if kind == "cube" else (701, 513)
    couplings = 0.4 if kind == "uniform" else list(rng.normal(0, 0.4, (len(shape), *shape)))
    model = pf.Ising.lattice(shape, couplings, 0.1 if kind == "uniform" else rng.normal(size=shape), True)
    model = pf.Ising(model.couplings, model.field.ravel()) if kind == "graph" else model
    n_sweeps, runs = 90 if kind == "uniform" else 14, []
    for n_threads in (1, 2, 5):
        with pf.config(n_threads=n_threads):
            runs.append(model.simulate(n_sweeps, rng=0, burn_in=1))
    for run in runs:
        assert all(np.array_equal(ours, first) for ours, first in zip(run, runs[0]))
    for sweeps in (2, n_sweeps):
        spins = model.gibbs(sweeps, rng=0)
        assert runs[0].energy[sweeps - 2] == pytest.approx(model.energy(spins), rel=1e-10)
        assert runs[0].magnetization[sweeps - 2] == pytest.approx(spins.mean())


def test_annealing_finds_the_ground_state_of_a_frustrated_model():
    model, matrix, field = random_lattice((3, 4), True, np.random.default_rng(8))
    spins = model.gibbs(20_000, rng=0, beta=np.geomspace(0.1, 100, 20_000))
    assert -model.energy(spins) == pytest.approx(Enumeration(matrix, field).scores.max())


@pytest.mark.parametrize("update", ["site", "cluster"])
@pytest.mark.parametrize("size", [1000, 1e30])
def test_huge_parameters_freeze_the_state(update, size):
    lattice = pf.Ising.lattice((20, 30), size, field=size / 10)
    for model in (lattice, pf.Ising(lattice.couplings, size / 10)):
        assert (model.gibbs(5, init=1, rng=0, update=update, beta=size) == 1).all()
        assert abs(model.gibbs(1, init=1, rng=0, update=update, beta=0).mean()) < 0.2


@pytest.mark.kernel
def test_fresh_and_kept_local_fields_agree_spin_for_spin(monkeypatch):
    rng = np.random.default_rng(9)
    lattice = pf.Ising.lattice((91, 93), list(rng.normal(size=(2, 91, 93))), periodic=True)
    model, clamps = pf.Ising(lattice.couplings, 0.1), rng.choice([-1, 0, 0, 0, 1], lattice.n_sites)
    betas = np.tile(np.geomspace(0.1, 50, 10), 2)  # flips become rare, and common again
    kept = model.simulate(20, rng=0, burn_in=3, given=clamps, beta=betas)
    monkeypatch.setattr(graph_chains, "_CACHED_LINKS", 0)
    monkeypatch.setattr(graph_chains, "_LINKS_PER_THREAD", 100)
    for n_threads in (1, 2, 7):
        with pf.config(n_threads=n_threads):
            fresh = model.simulate(20, rng=0, burn_in=3, given=clamps, beta=betas)
        assert all(map(np.array_equal, fresh, kept))


@pytest.mark.kernel
def test_weak_couplings_count_beside_a_huge_one():
    matrix = np.zeros((4, 4))
    matrix[0, 1], matrix[2, 3] = 1e12, 0.5
    run = pf.Ising(matrix + matrix.T, [0, 0, 0.7, 0]).simulate(20_000, init=1, rng=0)
    assert run.site_means[3] == pytest.approx(np.tanh(0.7) * np.tanh(0.5), abs=0.04)
