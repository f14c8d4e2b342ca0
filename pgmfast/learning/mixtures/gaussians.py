"""Gaussian columns of a mixture. A class's parameters are its mean and then its covariance.

No covariance may fall below a floor in any direction. Clipping to that floor is the exact M-step under the
constraint, so the likelihood stays bounded and still rises, and a fit that never meets it is plain ML.
"""

from __future__ import annotations

from abc import abstractmethod
from functools import partial

import numpy as np

from pgmfast._kernels.mixture_gaussians import DiagonalPart, FullPart
from pgmfast.core.errors import ModelError
from pgmfast.core.options import as_amount
from pgmfast.learning.em import keep_positive
from pgmfast.learning.mixtures.mixture import Family, PartMaker
from pgmfast.learning.mixtures.model import Block
from pgmfast.learning.mixtures.survey import Survey

_AT_FLOOR = 1.001
_RESOLUTION = 1e-13  # an eigenvalue below this share of the largest is lost in rounding


class Gaussians(Family):
    """The floor of a column's variance is `min_variance` times its squared scale."""

    def __init__(self, survey: Survey, min_variance: float):
        if not as_amount("min_variance", min_variance):
            raise ModelError("min_variance must be positive, or the likelihood has no maximum")
        self.n_columns = len(survey.scales)
        self.floors = min_variance * survey.scales**2

    def means(self, parameters: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(parameters[:, : self.n_columns])

    @abstractmethod
    def covariances(self, parameters: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def from_variances(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The parameters of uncorrelated columns."""

    @abstractmethod
    def _n_floored(self, parameters: np.ndarray) -> np.ndarray:
        """Each class's number of directions at the floor."""

    def start(self, survey: Survey, n_classes: int, rng: np.random.Generator, restart: int) -> np.ndarray:
        """k-means finds classes that lie apart. Every other start is wide, for those that overlap."""
        if restart % 2 == 0:
            return self.from_variances(*survey.clusters(n_classes, rng))
        means = survey.draw_rows(n_classes, rng)
        return self.from_variances(means, np.broadcast_to(survey.deviations**2, means.shape))

    def collapsed(self, parameters: np.ndarray) -> np.ndarray:
        """A direction in which every class is flat, as along a constant column, is the data's own."""
        n_floored = self._n_floored(parameters)
        return n_floored > n_floored.min()


class DiagonalGaussians(Gaussians):
    """Columns that are independent given the class."""

    def __init__(self, survey: Survey, min_variance: float):
        super().__init__(survey, min_variance)
        d = self.n_columns
        self.width, self.ns_per_row, self.doubles_per_part = 2 * d, 0.3 * d, 40 * d

    def n_free(self, parameters: np.ndarray) -> int:
        return parameters.size

    def covariances(self, parameters: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(parameters[:, self.n_columns :])

    def from_variances(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return np.concatenate([means, np.maximum(variances, self.floors)], axis=1)

    def bind(self, parameters: np.ndarray) -> PartMaker:
        return partial(_diagonal_part, self.means(parameters), self.covariances(parameters))

    def maximize(self, statistics: np.ndarray, totals: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        weights = statistics[0]
        shifts, squares = statistics[1:] / np.where(weights > 0, weights, 1)
        variances = np.where(weights > 0, squares - shifts**2, self.covariances(parameters))
        return self.from_variances(self.means(parameters) + shifts, variances)

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray:
        variances = keep_positive(self.covariances(proposal), self.covariances(anchor))
        return self.from_variances(self.means(proposal), variances)

    def units(self, parameters: np.ndarray) -> np.ndarray:
        variances = self.covariances(parameters)
        return np.concatenate([np.sqrt(variances), variances], axis=1)

    def _n_floored(self, parameters: np.ndarray) -> np.ndarray:
        return (self.covariances(parameters) < _AT_FLOOR * self.floors).sum(axis=1)


class FullGaussians(Gaussians):
    """Correlated columns. If `tied`, every class holds a copy of one covariance."""

    def __init__(self, survey: Survey, min_variance: float, *, tied: bool = False):
        super().__init__(survey, min_variance)
        d, self.tied = self.n_columns, tied
        self.width, self.ns_per_row, self.doubles_per_part = (
            d + d * d,
            0.15 * d + 0.02 * d * d,
            (5 * d + 180) * d,
        )

    def n_free(self, parameters: np.ndarray) -> int:
        n_classes, d = len(parameters), self.n_columns
        return n_classes * d + (1 if self.tied else n_classes) * d * (d + 1) // 2

    def covariances(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[:, self.n_columns :].reshape(-1, self.n_columns, self.n_columns)

    def whiteners(self, parameters: np.ndarray) -> np.ndarray:
        """The inverses of the Cholesky factors, found from the correlations so that units do not matter."""
        covariances = self.covariances(parameters)
        deviations = _deviations(covariances)[:, None, :]
        correlations = covariances / (deviations * deviations.mT)
        return np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(correlations)) / deviations)

    def from_variances(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        variances = np.broadcast_to(variances.mean(axis=0), variances.shape) if self.tied else variances
        return self._join(means, variances[:, None, :] * np.eye(self.n_columns))

    def bind(self, parameters: np.ndarray) -> PartMaker:
        return partial(_full_part, self.means(parameters), self.whiteners(parameters))

    def maximize(
        self, statistics: tuple[np.ndarray, np.ndarray], totals: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        sums, products = statistics
        alive = totals > 0
        shifts = sums / np.where(alive, totals, 1)[:, None]
        scatters = products - totals[:, None, None] * (shifts[:, :, None] * shifts[:, None, :])
        covariances = self.covariances(parameters).copy()
        if self.tied:
            covariances[:] = scatters.sum(axis=0) / totals.sum()
        else:
            covariances[alive] = scatters[alive] / totals[alive, None, None]
        return self._join(self.means(parameters) + shifts, covariances)

    def repair(self, proposal: np.ndarray, anchor: np.ndarray) -> np.ndarray | None:
        covariances = self.covariances(proposal)
        if not _is_positive_definite(covariances - self.covariances(anchor) / 10):
            return None
        return self._join(self.means(proposal), covariances)

    def units(self, parameters: np.ndarray) -> np.ndarray:
        deviations = _deviations(self.covariances(parameters))
        products = deviations[:, :, None] * deviations[:, None, :]
        return np.concatenate([deviations, products.reshape(len(parameters), -1)], axis=1)

    def _join(self, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        floors = self.floors + _RESOLUTION * covariances.diagonal(0, 1, 2)
        if not _is_positive_definite(covariances - floors[:, None, :] * np.eye(self.n_columns)):
            units = _floor_units(floors)
            strengths, directions = np.linalg.eigh(covariances / units)
            lift = (directions * np.maximum(1 - strengths, 0)[:, None, :]) @ directions.mT
            covariances = covariances + (lift + lift.mT) / 2 * units
        return np.concatenate([means, covariances.reshape(len(means), -1)], axis=1)

    def _n_floored(self, parameters: np.ndarray) -> np.ndarray:
        covariances = self.covariances(parameters)
        units = _floor_units(self.floors + _RESOLUTION * covariances.diagonal(0, 1, 2))
        return (np.linalg.eigvalsh(covariances / units) < _AT_FLOOR).sum(axis=1)


def _deviations(covariances: np.ndarray) -> np.ndarray:
    return np.sqrt(covariances.diagonal(0, 1, 2))


def _floor_units(floors: np.ndarray) -> np.ndarray:
    """What to divide covariances by, so that their floor becomes the identity."""
    roots = np.sqrt(floors)
    return roots[:, :, None] * roots[:, None, :]


def _is_positive_definite(matrices: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def _diagonal_part(means: np.ndarray, variances: np.ndarray, block: Block) -> DiagonalPart:
    return DiagonalPart(block.points.values, means, variances)


def _full_part(means: np.ndarray, whiteners: np.ndarray, block: Block) -> FullPart:
    return FullPart(block.points.values, means, whiteners)
