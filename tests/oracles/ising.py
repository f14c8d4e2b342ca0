"""Ising models by brute force and in closed form."""

from itertools import product

import numpy as np
from scipy.special import ellipk, logsumexp


def lattice_matrix(shape, couplings, periodic):
    """The dense matrix of a lattice, bond by bond. `couplings` has a number or an array for each axis."""
    matrix = np.zeros((np.prod(shape),) * 2)
    for site in np.ndindex(*shape):
        for axis, side in enumerate(shape):
            if side > 1 and (site[axis] + 1 < side or periodic[axis]):
                after = (*site[:axis], (site[axis] + 1) % side, *site[axis + 1 :])
                coupling = couplings[axis][site] if np.ndim(couplings[axis]) else couplings[axis]
                matrix[np.ravel_multi_index(site, shape), np.ravel_multi_index(after, shape)] += coupling
    return matrix + matrix.T


class Enumeration:
    """Every state that agrees with `clamps` (0 for a free site), with its score and probability."""

    def __init__(self, matrix, field, clamps=None, beta=1.0):
        clamps = np.zeros(len(matrix), int) if clamps is None else np.ravel(clamps)
        self.states = np.array(list(product(*[[spin] if spin else [-1, 1] for spin in clamps])), dtype=float)
        self.scores = ((self.states @ matrix) * self.states).sum(axis=1) / 2 + self.states @ np.ravel(field)
        self.log_z = logsumexp(beta * self.scores)
        self.probabilities = np.exp(beta * self.scores - self.log_z)
        self.means = self.probabilities @ self.states
        self.moments = self.states.T @ (self.states * self.probabilities[:, None])
        self.free = clamps == 0

    def chi_squared(self, draws):
        """Pearson's statistic for independent draws, in standard deviations; rare states are pooled."""
        bits = np.reshape(draws, (len(draws), -1))[:, self.free] > 0
        seen = np.bincount(bits @ 2 ** np.arange(bits.shape[1])[::-1], minlength=len(self.states))
        expected = self.probabilities * len(draws)
        common = expected >= 5
        seen = np.append(seen[common], seen[~common].sum())
        expected = np.append(expected[common], max(expected[~common].sum(), 1))
        return (((seen - expected) ** 2 / expected).sum() - len(seen)) / np.sqrt(2 * len(seen))


def onsager_magnetization(coupling):
    return (1 - np.sinh(2 * coupling) ** -4) ** 0.125


def onsager_bond_moment(coupling):
    """The mean product of neighbouring spins on the infinite square lattice."""
    modulus = 2 * np.sinh(2 * coupling) / np.cosh(2 * coupling) ** 2
    elliptic = 2 / np.pi * (2 * np.tanh(2 * coupling) ** 2 - 1) * ellipk(modulus**2)
    return (1 + elliptic) / np.tanh(2 * coupling) / 2
