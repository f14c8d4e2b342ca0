"""Conjugate priors for Gaussian data. A prior whose mean is a number gives numbers; otherwise, arrays."""

from __future__ import annotations

from dataclasses import dataclass
from math import log, log1p, pi
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.errors import ModelError
from pgmfast.core.options import as_positive
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Points
from pgmfast.density.conjugate.base import ConjugateFamily, finite_array, require, total
from pgmfast.density.dirichlet import log_rising


class Gaussian(NamedTuple):
    """A Gaussian's parameters. For one-dimensional data, `covariance` is the variance."""

    mean: Any
    covariance: Any


@dataclass(frozen=True, eq=False)
class Moments:
    """Some rows' weight, their mean, and their summed outer products about it, so offsets cost nothing."""

    weight: float
    mean: np.ndarray
    scatter: np.ndarray

    def __add__(self, other: Moments) -> Moments:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        scatter = self.scatter + other.scatter + self.weight * share * gap[:, None] * gap
        return Moments(weight, self.mean + share * gap, scatter)


class NormalFamily(ConjugateFamily):
    """Reads Gaussian data, in the dimensions of the prior's `mean`."""

    def __init__(self, mean: Any):
        given = finite_array("mean", mean)
        if given.ndim > 1:
            raise ModelError(f"mean must be a number or a vector, not of shape {given.shape}")
        self._prior_mean, self._is_scalar, self._n_columns = given.ravel(), given.ndim == 0, given.size
        self._seen = Moments(0.0, self._prior_mean, np.zeros((given.size, given.size)))

    def _summarise(self, points: Points) -> Moments:
        weight = points.total_weight
        with np.errstate(invalid="ignore"):
            columns = np.subtract(points.values.T, points.values[:1].T, dtype=np.float64, order="C")
            shift = total(columns.T, points.weights) / (weight or 1)
        if not np.isfinite(shift).all():
            require(np.isfinite(points.values), points, "values must be finite")
        if not weight:
            return Moments(0.0, self._prior_mean, 0 * self._seen.scatter)
        columns -= shift[:, None]
        if points.weights is not None:
            columns *= np.sqrt(points.weights)
        scatter = columns @ columns.T if len(columns) > 1 else np.einsum("in,jn->ij", columns, columns)
        return Moments(weight, points.values[0] + shift, scatter)

    def _matrix(self, name: str, value: Any) -> np.ndarray:
        """A positive definite matrix, from itself, its diagonal or one number."""
        matrix, d = finite_array(name, value), self._n_columns
        if matrix.shape not in ((), (d,), (d, d)):
            raise ModelError(
                f"{name} must be a number, {d} numbers or a ({d}, {d}) matrix, not {matrix.shape}"
            )
        matrix = matrix if matrix.ndim == 2 else matrix * np.eye(d)
        scales = np.sqrt(np.abs(matrix.diagonal()))
        if not scales.all() or (abs(matrix - matrix.T) > 1e-8 * np.outer(scales, scales)).any():
            raise ModelError(f"{name} must be symmetric and positive definite")
        if np.linalg.eigvalsh(matrix / np.outer(scales, scales))[0] <= 0:
            raise ModelError(f"{name} must be positive definite")
        return (matrix + matrix.T) / 2

    def _shaped(self, array: np.ndarray) -> Any:
        return array.item() if self._is_scalar else array.copy()


class NormalNormal(NormalFamily):
    """A Gaussian(`mean`, `covariance`) prior on the mean of Gaussian data with known `noise_covariance`.

    Each covariance is a matrix, a diagonal, or one variance (never a standard deviation).

    >>> NormalNormal(0, 1, noise_covariance=4).update([2, 4, 3, 3]).mean
    1.5
    """

    def __init__(self, mean: Any = 0.0, covariance: Any = 1.0, noise_covariance: Any = 1.0):
        super().__init__(mean)
        self._prior_covariance = self._matrix("covariance", covariance)
        self._noise = self._matrix("noise_covariance", noise_covariance)

    @property
    def mle(self) -> Any:
        """The data's mean."""
        self._need_data()
        return self._shaped(self._seen.mean)

    @property
    def map(self) -> Any:
        """The posterior's mode, which is its mean."""
        return self.mean

    @property
    def mean(self) -> Any:
        """The posterior's mean."""
        return self._shaped(self._belief().mean)

    @property
    def log_evidence(self) -> float:
        """The log marginal density of the rows seen."""
        n, gap = self._seen.weight, self._seen.mean - self._prior_mean
        pooled = self._noise + n * self._prior_covariance  # n times the covariance of the data's mean
        within = np.trace(np.linalg.solve(self._noise, self._seen.scatter))
        between = n * gap @ np.linalg.solve(pooled, gap)
        volumes = n * self._n_columns * log(2 * pi) + (n - 1) * _log_det(self._noise) + _log_det(pooled)
        return float(0 - (within + between + volumes) / 2)

    @property
    def posterior(self) -> Any:
        """A frozen `scipy.stats.norm` or `multivariate_normal`."""
        return self._frozen(*self._belief())

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.norm` or `multivariate_normal`."""
        mean, covariance = self._belief()
        return self._frozen(mean, covariance + self._noise)

    def _draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        draws = rng.multivariate_normal(*self._belief(), n, method="cholesky")
        return draws[:, 0] if self._is_scalar else draws

    def _belief(self) -> Gaussian:
        n, prior = self._seen.weight, self._prior_covariance
        gain = np.linalg.solve(self._noise + n * prior, prior).T
        covariance = gain @ self._noise
        mean = self._prior_mean + n * gain @ (self._seen.mean - self._prior_mean)
        return Gaussian(mean, (covariance + covariance.T) / 2)

    def _frozen(self, mean: np.ndarray, covariance: np.ndarray) -> Any:
        from scipy.stats import Covariance, multivariate_normal, norm

        if self._is_scalar:
            return norm(mean.item(), covariance.item() ** 0.5)
        # Given only the matrix, SciPy would take columns in very different units for a singular one.
        return multivariate_normal(mean, Covariance.from_cholesky(np.linalg.cholesky(covariance)))

    def _marginals(self) -> Any:
        from scipy.stats import norm

        mean, covariance = self._belief()
        return norm(self._shaped(mean), self._shaped(np.sqrt(covariance.diagonal())))

    def _hyperparameters(self) -> dict[str, Any]:
        return {name: self._shaped(value) for name, value in self._belief()._asdict().items()}


class NormalWishart(NormalFamily):
    """A prior on both the mean and the covariance of Gaussian data. Estimates are (mean, covariance) pairs.

    The precision is Wishart with `dof` degrees of freedom (d + 2 by default) and scale ``inv(scatter)``.
    Given it, the mean is Gaussian about `mean`, with the certainty of `kappa` observations.

    >>> NormalWishart(0, kappa=1, dof=3, scatter=1).update([1, 2, 3]).mean
    Gaussian(mean=1.5, covariance=1.5)
    """

    def __init__(self, mean: Any = 0.0, kappa: float = 1.0, dof: float | None = None, scatter: Any = 1.0):
        super().__init__(mean)
        self._prior = Moments(as_positive("kappa", kappa), self._prior_mean, self._matrix("scatter", scatter))
        self._prior_dof = self._n_columns + 2.0 if dof is None else as_positive("dof", dof)
        if not self._prior_dof > self._n_columns - 1:
            raise ModelError(f"dof must exceed {self._n_columns - 1}, the dimensions less one, but is {dof}")

    @property
    def mle(self) -> Gaussian:
        """The data's mean and covariance (divided by n)."""
        self._need_data()
        return self._estimate(self._seen, self._seen.weight)

    @property
    def map(self) -> Gaussian:
        """The mode of the joint density of the mean and the covariance."""
        return self._estimate(self._prior + self._seen, self._dof + self._n_columns + 2)

    @property
    def mean(self) -> Gaussian:
        """The posterior means of the mean and the covariance; the latter exists only if dof > d + 1."""
        if not self._dof > self._n_columns + 1:
            raise ModelError(
                f"the covariance has no finite mean until dof exceeds {self._n_columns + 1}; use map"
            )
        return self._estimate(self._prior + self._seen, self._dof - self._n_columns - 1)

    @property
    def log_evidence(self) -> float:
        """The log marginal density of the rows seen."""
        n, d = self._seen.weight, self._n_columns
        gammas = log_rising((self._prior_dof - np.arange(d)) / 2, n / 2).sum()
        before, after = _log_det(self._prior.scatter), _log_det((self._prior + self._seen).scatter)
        volumes = n * d * log(pi) + d * log1p(n / self._prior.weight)
        return float(gammas + (self._prior_dof * before - self._dof * after - volumes) / 2)

    @property
    def posterior(self) -> NormalInverseWishart:
        """The joint distribution of the mean and the covariance, with SciPy's for each margin."""
        return NormalInverseWishart(self._prior + self._seen, self._dof, self._is_scalar)

    @property
    def predictive(self) -> Any:
        """A frozen `scipy.stats.t` or `multivariate_t`."""
        return self.posterior.student(1 + 1 / (self._prior.weight + self._seen.weight))

    def interval(self, confidence: float = 0.95) -> tuple[Gaussian, Gaussian]:
        """Equal-tailed credible intervals (low, high) for each column's mean and for its variance."""
        from scipy.stats import invgamma

        means = super().interval(confidence)
        scatters = self._shaped((self._prior + self._seen).scatter.diagonal())
        variances = invgamma((self._dof - self._n_columns + 1) / 2, scale=scatters / 2).interval(confidence)
        return Gaussian(means[0], variances[0]), Gaussian(means[1], variances[1])

    @property
    def _dof(self) -> float:
        return self._prior_dof + self._seen.weight

    def _estimate(self, moments: Moments, divisor: float) -> Gaussian:
        return Gaussian(self._shaped(moments.mean), self._shaped(moments.scatter / divisor))

    def _marginals(self) -> Any:
        from scipy.stats import t

        moments, dof = self._prior + self._seen, self._dof - self._n_columns + 1
        scales = np.sqrt(moments.scatter.diagonal() / (moments.weight * dof))
        return t(dof, self._shaped(moments.mean), self._shaped(scales))

    def _hyperparameters(self) -> dict[str, Any]:
        moments = self._prior + self._seen
        mean, scatter = self._estimate(moments, 1)
        return {"mean": mean, "kappa": moments.weight, "dof": self._dof, "scatter": scatter}


class NormalInverseWishart:
    """The posterior of a `NormalWishart`, a family that SciPy lacks."""

    def __init__(self, moments: Moments, dof: float, is_scalar: bool):
        self._moments, self._dof, self._is_scalar = moments, dof, is_scalar

    @property
    def location(self) -> Any:
        """The margin of the mean: a frozen `scipy.stats.t` or `multivariate_t`."""
        return self.student(1 / self._moments.weight)

    @property
    def covariance(self) -> Any:
        """The margin of the covariance: a frozen `scipy.stats.invwishart`."""
        from scipy.stats import invwishart

        return invwishart(self._dof, self._moments.scatter)

    @property
    def precision(self) -> Any:
        """The margin of the precision: a frozen `scipy.stats.wishart`."""
        from scipy.stats import wishart

        return wishart(self._dof, np.linalg.inv(self._moments.scatter))

    def logpdf(self, mean: Any, covariance: Any) -> float:
        """The joint log-density at one mean and covariance."""
        gap, spread = np.ravel(mean) - self._moments.mean, np.atleast_2d(covariance) / self._moments.weight
        given_covariance = -(gap @ np.linalg.solve(spread, gap) + _log_det(2 * pi * spread)) / 2
        return float(given_covariance + self.covariance.logpdf(covariance))

    def rvs(self, size: int = 1, random_state: RandomLike = None) -> Gaussian:
        """`size` joint draws, along the first axis of each."""
        rng, d = as_generator(random_state), len(self._moments.mean)
        covariances = np.reshape(self.covariance.rvs(size, random_state=rng) if size else [], (size, d, d))
        noise = np.linalg.cholesky(covariances / self._moments.weight) @ rng.standard_normal((size, d, 1))
        means = self._moments.mean + noise[..., 0]
        return (
            Gaussian(means.ravel(), covariances.ravel()) if self._is_scalar else Gaussian(means, covariances)
        )

    def student(self, factor: float) -> Any:
        """The margin of a Gaussian vector about the mean's centre, with `factor` times the covariance."""
        from scipy.stats import multivariate_t, t

        dof = self._dof - len(self._moments.mean) + 1
        shape = self._moments.scatter * factor / dof
        if self._is_scalar:
            return t(dof, self._moments.mean.item(), shape.item() ** 0.5)
        return multivariate_t(self._moments.mean, shape, df=dof)


def _log_det(matrix: np.ndarray) -> float:
    return float(np.linalg.slogdet(matrix).logabsdet)
