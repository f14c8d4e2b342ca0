import numpy as np
import pytest

import pgmfast as pf
from oracles.network_em import as_table, draw_codes


@pytest.fixture(scope="session")
def chain():
    return pf.BayesianNetwork(
        [
            pf.CPT("a", [0, 1], [0.35, 0.65]),
            pf.CPT("b", [0, 1, 2], [[0.6, 0.3, 0.1], [0.15, 0.25, 0.6]], parents=["a"]),
            pf.CPT("c", [0, 1], [[0.85, 0.15], [0.5, 0.5], [0.2, 0.8]], parents=["b"]),
        ]
    )


@pytest.fixture(scope="session")
def classes():
    """A class with five noisy signs."""
    signs = [
        pf.CPT(f"x{i}", [0, 1], [[0.7 + i / 50, 0.3 - i / 50], [0.3, 0.7]], parents=["z"]) for i in range(5)
    ]
    return pf.BayesianNetwork([*signs, pf.CPT("z", [0, 1], [0.4, 0.6])])


@pytest.fixture(scope="session")
def simulate():
    def draw(network, n_rows, blanks=0.0, seed=0, drop=()):
        rng = np.random.default_rng(seed)
        codes = draw_codes(rng, network.graph, network.potentials.values, n_rows)
        codes[rng.random(codes.shape) < blanks] = -1
        return {
            name: column for name, column in as_table(codes, network.variables).items() if name not in drop
        }

    return draw
