"""What the estimators of Markov networks and of Ising models share."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.options import as_amount, check_choice
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.learning.em import check_iteration_options
from pgmfast.learning.fields.family import Family
from pgmfast.learning.fields.fitting import Data, Options, find_graph, fit_family


class FieldEstimator(BaseEstimator):
    """Checks the common options, runs the fit, and records how it went."""

    method: str
    prior_sd: float | None
    penalty: float | None
    n_init: int | str
    max_iter: int
    tol: float
    random_state: RandomLike

    def _begin(self, data: Data) -> tuple[Options, np.random.Generator]:
        check_choice("method", self.method, ["auto", "ml", "sampled", "pseudolikelihood"])
        check_iteration_options(1 if self.n_init == "auto" else self.n_init, self.max_iter, self.tol)
        for name in ("prior_sd", "penalty"):
            if (value := getattr(self, name)) is not None and not 1e-100 < as_amount(name, value) < 1e100:
                raise ModelError(f"{name} must be a positive number or None, not {value!r}")
        check_weight(data, "fit")
        self.penalties_: np.ndarray | None = None
        return Options(*(getattr(self, name) for name in Options._fields)), as_generator(self.random_state)

    def _find_edges(self, data: Data, options: Options, rng: np.random.Generator) -> list[tuple[int, int]]:
        with single_threaded_blas():
            edges, self.penalties_ = find_graph(data, options, rng)
        return edges

    def _fit_family(
        self, family: Family, data: Data, options: Options, rng: np.random.Generator
    ) -> np.ndarray:
        with single_threaded_blas():
            estimate, self.method_, self.log_likelihood_ = fit_family(family, data, options, rng)
        self.n_iter_, self.converged_ = estimate.n_iter, estimate.converged
        return estimate.parameters

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def check_weight(data: Data, work: str) -> None:
    if not data.total_weight > 0:
        raise DataError(f"there is nothing to {work}: the table has no rows, or every weight is zero")
