"""Starting points for binary sources, by independent component analysis of a sample.

From random vectors EM often ends with sources that are mixtures of the true ones. Binary sources are far
from Gaussian, so rotating the principal components until they are too finds them directly.
"""

from __future__ import annotations

import numpy as np

from pgmfast.learning.mixtures.survey import Survey

_MOST_STEPS = 60
_SETTLED = 1e-5
_RAREST = 0.02


class Unmixing:
    """The sample's principal components, which each start rotates in its own way."""

    def __init__(self, survey: Survey, n_sources: int):
        self.n_sources, self.means, self.weights = n_sources, survey.means, survey.weights
        centred = survey.values - survey.means
        _, strengths, directions = np.linalg.svd(
            centred * np.sqrt(self.weights)[:, None], full_matrices=False
        )
        rank = min(n_sources, int((strengths > 1e-7 * strengths[0]).sum()))
        largest = directions[np.arange(rank), abs(directions[:rank]).argmax(axis=1)]
        directions = directions[:rank] * np.sign(largest)[:, None]  # the SVD's signs are arbitrary
        self.loadings = strengths[:rank, None] * directions
        self.whitened = centred @ (directions.T / strengths[:rank])
        self.spread = float((strengths**2).sum() / len(self.means))
        left_over = (strengths[rank:] ** 2).sum() / max(len(self.means) - rank, 1)
        self.variance = max(float(left_over), self.spread / 50)

    def start(self, rng: np.random.Generator, restart: int) -> tuple[np.ndarray, float, np.ndarray]:
        """Chances, a noise variance, and the vectors with the offset. Every third start is left random."""
        n, rank = self.n_sources, len(self.loadings)
        axes = _orthonormal(rng.standard_normal((n, rank)))
        if rank and restart % 3 != 2 and (n == rank or restart % 3 == 0):
            axes[:rank] = self._independent(_orthonormal(axes[:rank]))
            axes[rank:] /= 4
        skews = self.weights @ (self.whitened @ axes.T) ** 3
        chances = (0.5 - skews / (2 * np.sqrt(4 + skews**2))).clip(
            _RAREST, 1 - _RAREST
        )  # a Bernoulli's, by its skew
        vectors = axes @ self.loadings / np.sqrt(chances * (1 - chances))[:, None]
        return chances, self.variance, np.vstack([vectors, self.means - chances @ vectors])

    def _independent(self, axes: np.ndarray) -> np.ndarray:
        """Fixed-point steps that raise each component's squared skewness and kurtosis.

        A Bernoulli variable may have none of either, but never of both.
        """
        for _ in range(_MOST_STEPS):
            components = axes @ self.whitened.T
            squares = components * components * self.weights
            by_skew = squares @ self.whitened
            by_kurtosis = (squares * components) @ self.whitened - 3 * axes
            skews, kurtoses = ((pull * axes).sum(axis=1, keepdims=True) for pull in (by_skew, by_kurtosis))
            previous, axes = axes, _orthonormal(3 * skews * by_skew + kurtoses * by_kurtosis + 1e-3 * axes)
            if abs((previous * axes).sum(axis=1)).min() > 1 - _SETTLED:
                break
        return axes


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right
