"""A mixture of Gaussians, with exact EM over blank cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from pgmfast._kernels.mixture_gaussians import FullPart
from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Points
from pgmfast.learning.mixtures.estimator import MixtureEstimator, RealValuedEstimator, posteriors
from pgmfast.learning.mixtures.gaussians import DiagonalGaussians, FullGaussians, Gaussians
from pgmfast.learning.mixtures.mixture import Mixture
from pgmfast.learning.mixtures.model import Block, HiddenProblem
from pgmfast.learning.mixtures.survey import Survey


class GaussianMixture(MixtureEstimator, RealValuedEstimator):
    """A mixture of `n_components` Gaussians. NaN is a blank, which EM integrates out exactly.

    `covariance_type` is "full", "tied" (one matrix for all classes) or "diag". No variance falls below
    `min_variance` times its column's squared scale. EM runs from `n_init` starts, or from the fitted
    mixture `init`, until a cycle gains less than `tol` per row or `max_iter` passes are made. `callback`
    gets a fitted copy after each step, and stops the fit by returning True.

    A fit has `weights_`, `means_` and `covariances_` (shaped as in scikit-learn, largest class first),
    `log_likelihood_`, `n_parameters_`, `n_iter_`, `converged_` and `history_`.

    >>> GaussianMixture(2, random_state=0).fit([0.0, 1.0, 2.0, 50.0, 52.0]).means_.round(6)
    array([[ 1.],
           [51.]])
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        min_variance: float = 1e-6,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-8,
        init: Self | None = None,
        callback: Callable[[Self], object] | None = None,
        random_state: RandomLike = None,
    ):
        self.n_components, self.covariance_type = n_components, covariance_type
        self.min_variance = min_variance
        self.n_init, self.max_iter, self.tol = n_init, max_iter, tol
        self.init, self.callback, self.random_state = init, callback, random_state

    @single_threaded_blas()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to an (n,) or (n, d) array, or to any table, stream or Dask frame. `y` is ignored."""
        rng = self._begin()
        check_choice("covariance_type", self.covariance_type, ["full", "tied", "diag"])
        table = self._read_fit(X, sample_weight)
        if max(table.n_rows, table.total_weight) < self.n_components:
            raise DataError(
                f"{self.n_components} classes need as many rows, but X has {table.n_rows} samples"
            )
        survey = Survey(table, self.n_components, rng)
        self._family: Gaussians = (
            DiagonalGaussians(survey, self.min_variance)
            if self.covariance_type == "diag"
            else FullGaussians(survey, self.min_variance, tied=self.covariance_type == "tied")
        )
        mixture = Mixture(self.n_components, [self._family])

        def start(rng: np.random.Generator, restart: int) -> np.ndarray:
            return mixture.evenly_weighted([self._family.start(survey, self.n_components, rng, restart)])

        problem = HiddenProblem(mixture, table.blocks.view(Block.of), table.total_weight, start)
        return self._climb(problem, table.n_rows, rng)

    def sample(self, n: int = 1, rng: RandomLike = None) -> np.ndarray:
        """`n` rows drawn from the mixture, as (n, d)."""
        self._bound()
        check_memory(24 * as_count("n", n, least=0) * self.n_features_in_, "The sample")
        generator = as_generator(rng)
        classes = generator.choice(len(self.weights_), n, p=self.weights_)
        values = generator.standard_normal((n, self.n_features_in_))
        for k, covariance in enumerate(self._family.covariances(self._model.split(self._parameters)[1][0])):
            noise = values[classes == k]
            noise = (
                noise * np.sqrt(covariance)
                if covariance.ndim == 1
                else noise @ np.linalg.cholesky(covariance).T
            )
            values[classes == k] = self.means_[k] + noise
        return values

    def _imputer(self) -> Callable[[Points], np.ndarray]:
        return partial(_imputed, self._model, self._family, self._parameters)

    def _layout(self) -> object:
        return super()._layout(), self.covariance_type

    def _publish(self) -> None:
        self.weights_, (own,) = self._model.split(self._parameters.copy())
        self.means_, covariances = self._family.means(own), self._family.covariances(own)
        self.covariances_ = covariances[0] if self.covariance_type == "tied" else covariances


def _imputed(mixture: Mixture, family: Gaussians, parameters: np.ndarray, points: Points) -> np.ndarray:
    model, (own,) = mixture.bind(parameters), mixture.split(parameters)[1]
    means, block = family.means(own), Block.of(replace(points, weights=None))
    if not isinstance(family, FullGaussians):
        return np.where(np.isnan(points.values), posteriors(model, block) @ means, points.values)
    values, whiteners = points.values.copy(), family.whiteners(own)
    replace(model, makers=[lambda block: FullPart(points.values, means, whiteners, values)]).expect(block)
    return values
