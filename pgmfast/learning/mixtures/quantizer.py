"""The cooperative vector quantizer: a factorial code of hidden binary sources."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.core.rows import Points
from pgmfast.data.numeric import as_points
from pgmfast.learning.mixtures.estimator import RealValuedEstimator
from pgmfast.learning.mixtures.model import Block, HiddenProblem
from pgmfast.learning.mixtures.sources import BoundSources, Sources
from pgmfast.learning.mixtures.survey import Survey
from pgmfast.learning.mixtures.unmixing import Unmixing

_FEW_SOURCES = 12
_MOST_EXACT_SOURCES = 24
_LEAST_NOISE = 1e-8  # of the columns' squared scale


class CooperativeVectorQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RealValuedEstimator):
    """Each row is an offset, plus the vectors of the binary sources that are on, plus Gaussian noise.

    `method` is "exact", which sums over all ``2**n_components`` combinations; "mean_field", for which every
    log-likelihood is a lower bound; or "auto", which is exact up to 12 sources. NaN is a blank. The other
    options are those of `GaussianMixture`.

    A fit has `components_` (sources, columns), `offset_`, `probabilities_` (of each source being on),
    `noise_variance_`, `method_`, `log_likelihood_`, `n_parameters_`, `n_iter_`, `converged_` and `history_`.

    >>> X = [[0, 0], [3, 0], [0, 1], [3, 1]] * 5
    >>> CooperativeVectorQuantizer(2, random_state=0).fit(X).transform([[3, 0], [3, 1]]).round()
    array([[1., 0.],
           [1., 1.]])
    """

    _auto_starts = 50_000, 2, 6
    _model: Sources

    def __init__(
        self,
        n_components: int = 2,
        *,
        method: str = "auto",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-6,
        init: Self | None = None,
        callback: Callable[[Self], object] | None = None,
        random_state: RandomLike = None,
    ):
        self.n_components, self.method = n_components, method
        self.n_init, self.max_iter, self.tol = n_init, max_iter, tol
        self.init, self.callback, self.random_state = init, callback, random_state

    @single_threaded_blas()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to an (n, d) array, or to any table, stream or Dask frame. `y` is ignored."""
        rng = self._begin()
        check_choice("method", self.method, ["auto", "exact", "mean_field"])
        exact = self.method == "exact" or (self.method == "auto" and self.n_components <= _FEW_SOURCES)
        if exact and self.n_components > _MOST_EXACT_SOURCES:
            raise ModelError(
                f'exact inference is limited to {_MOST_EXACT_SOURCES} sources; use method="mean_field"'
            )
        table = self._read_fit(X, sample_weight)
        survey = Survey(table, self.n_components, rng)
        unmixing = Unmixing(survey, self.n_components)
        least_variance = _LEAST_NOISE * (unmixing.spread or float(np.mean(survey.scales**2)))
        sources = Sources(self.n_components, table.n_columns, least_variance, exact=exact)

        def start(rng: np.random.Generator, restart: int) -> np.ndarray:
            return sources.join(*unmixing.start(rng, restart))

        problem = HiddenProblem(sources, table.blocks.view(Block.of), table.total_weight, start)
        return self._climb(problem, table.n_rows, rng)

    def transform(self, X: Any) -> np.ndarray:
        """The code of each row: every source's posterior probability of being on, as (rows, sources)."""
        return self._each_row(X, lambda model, block: model.predict(block, posteriors=True).posteriors)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The expected rows for codes of shape (rows, sources)."""
        self._bound()
        codes = as_points(X).points().values
        if codes.shape[1] != len(self.components_):
            raise DataError(
                f"codes need a column for each of {len(self.components_)} sources, not {codes.shape[1]}"
            )
        return codes @ self.components_ + self.offset_

    def sample(self, n: int = 1, rng: RandomLike = None) -> np.ndarray:
        """`n` rows drawn from the model, as (n, d)."""
        self._bound()
        check_memory(24 * as_count("n", n, least=0) * sum(self.components_.shape), "The sample")
        generator = as_generator(rng)
        on = generator.random((n, len(self.components_))) < self.probabilities_
        return generator.normal(on @ self.components_ + self.offset_, self.noise_variance_**0.5)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _imputer(self) -> Callable[[Points], np.ndarray]:
        return partial(_imputed, self._model.bind(self._parameters))

    def _publish(self) -> None:
        self.probabilities_, self.noise_variance_, vectors = self._model.split(self._parameters.copy())
        self.components_, self.offset_ = vectors[:-1], vectors[-1]
        self.method_ = "exact" if self._model.exact else "mean_field"


def _imputed(model: BoundSources, points: Points) -> np.ndarray:
    codes = model.predict(Block.of(points), posteriors=True).posteriors
    return np.where(np.isnan(points.values), codes @ model.vectors + model.offset, points.values)
