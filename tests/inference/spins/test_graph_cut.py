import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

import pgmfast as pf
from oracles.ising import Enumeration, lattice_matrix


def best_score(model):
    """By SciPy's maximum flow, for attractive whole-number parameters."""
    field = model.field.ravel()
    source, sink = np.append(np.maximum(field, 0), [0, 0]), np.maximum(-field, 0)
    upper = sparse.hstack([model.couplings, np.zeros((len(field), 1)), sink[:, None]])
    network = sparse.vstack([upper, source[None], 0 * source[None]]).tocsr().astype(np.int32)
    cut = maximum_flow(network, len(field), len(field) + 1).flow_value
    return model.couplings.sum() / 2 + abs(field).sum() - 2 * cut


@pytest.mark.parametrize("seed", range(40))
def test_small_lattices_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    shape = [(9,), (3, 4), (2, 2, 3), (1, 6), (1,)][seed % 5]
    periodic = rng.random(len(shape)) < 0.3
    couplings = rng.exponential(size=(len(shape), *shape)) * rng.choice(
        [[1, 0], [1, 1], [-1, 1]][seed % 3], shape
    )
    field, clamps = rng.normal(size=shape), rng.choice([-1, 0, 0, 0, 0, 1], shape) * (seed % 2)
    best = pf.Ising.lattice(shape, couplings, field, periodic).mpe(clamps)
    truth = Enumeration(lattice_matrix(shape, couplings, periodic), field, clamps)
    assert (best.assignment.ravel() == truth.states[truth.scores.argmax()]).all()
    assert best.log_score == pytest.approx(truth.scores.max())


@pytest.mark.parametrize(
    ("shape", "periodic"), [((330, 170), False), ((50, 30, 25), False), ((40_000,), False), ((90, 91), True)]
)
def test_large_lattices_match_a_maximum_flow(shape, periodic):
    rng = np.random.default_rng(0)
    couplings, field = rng.integers(0, 6, (len(shape), *shape)), rng.integers(-9, 10, shape)
    model = pf.Ising.lattice(shape, couplings, field, periodic)
    assert model.mpe().log_score == best_score(model)


def test_turning_spins_over_keeps_a_wide_model_solvable():
    rng = np.random.default_rng(1)
    model = pf.Ising.lattice((80, 80), rng.integers(1, 4, (2, 80, 80)), rng.integers(-5, 6, (80, 80)))
    signs = sparse.diags_array(rng.choice([-1.0, 1.0], model.n_sites))
    turned = pf.Ising(signs @ model.couplings @ signs, signs @ model.field.ravel())
    assert turned.mpe().log_score == best_score(model)
