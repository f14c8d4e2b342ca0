"""What estimators of real-valued data share: reading X, and scikit-learn's conventions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.errors import DataError
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.rows import Points
from pgmfast.data.numeric import NumericTable, as_points
from pgmfast.data.results import per_block


def own_copy(points: Points) -> Points:
    """Points, by row, that later changes to the caller's arrays cannot reach."""
    values = np.empty(points.values.shape)
    chunks = [slice(*chunk) for chunk in split(len(values), 2 * points.values.shape[1])]
    parallel_map(lambda rows: np.copyto(values[rows], points.values[rows]), chunks)
    return Points(values, None if points.weights is None else points.weights.copy())


def weight_of_others(points: Points) -> np.ndarray:
    """For each row, the total weight once one unit of its own (at most all of it) is left out."""
    weights = np.ones(len(points.values)) if points.weights is None else points.weights
    others = points.total_weight - np.minimum(weights, 1)
    heaviest = weights.argmax()  # only this row can be so near the total that subtraction would cancel
    others[heaviest] = np.delete(weights, heaviest).sum() + max(weights[heaviest] - 1, 0)
    if not others[heaviest] > 0:
        raise DataError("leaving one out needs more than 1 sample")
    return others


class NumericEstimator(BaseEstimator):
    """An estimator that remembers the columns that it was fitted on, and asks for the same ones later."""

    _allow_nan: ClassVar[bool] = False
    # What `fit` sets last. It is removed first, so a fit that fails leaves no half-changed estimate to query.
    _last_result: ClassVar[str] = "n_features_in_"

    n_features_in_: int
    feature_names_in_: np.ndarray

    def _read_fit(self, X: Any, sample_weight: Any = None, *, check: bool = True) -> NumericTable:
        """The training table. Records its columns. Without `check`, values that are not finite may pass."""
        for name in (self._last_result, "feature_names_in_"):
            self.__dict__.pop(name, None)
        table = as_points(X, sample_weight=sample_weight, allow_nan=self._allow_nan, check=check)
        if not table.total_weight > 0:
            cause = "every sample weight is zero" if table.n_rows else "X has 0 samples"
            raise DataError(f"there is nothing to fit: {cause}")
        self.n_features_in_ = table.n_columns
        self._columns = table.names
        if table.names is not None and all(isinstance(name, str) for name in table.names):
            self.feature_names_in_ = np.array(table.names, dtype=object)
        return table

    def _read_query(self, X: Any, sample_weight: Any = None) -> NumericTable:
        """A table to evaluate, with the training table's columns in their order."""
        check_is_fitted(self)
        table = as_points(X, sample_weight=sample_weight, allow_nan=self._allow_nan, columns=self._columns)
        if table.n_columns != self.n_features_in_:
            raise DataError(
                f"X has {table.n_columns} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return table

    def _per_row(self, X: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a function of (n, d) values: block by block for a stream, and lazily for Dask."""
        check_is_fitted(self)
        return per_block(X, partial(self._apply, function))

    def _apply(self, function: Callable[[np.ndarray], np.ndarray], block: Any) -> np.ndarray:
        return function(self._read_query(block).points().values)

    def _column_name(self, position: int) -> str:
        """A column as messages name it."""
        return f"column {position if self._columns is None else self._columns[position]!r}"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._last_result)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = self._allow_nan
        return tags


class NormalisedDensity(NumericEstimator, ABC):
    """A density that integrates to one, so that its likelihood can compare models."""

    @abstractmethod
    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows, weighted if `sample_weight` is given."""
        points = self._read_query(X, sample_weight).points()
        if not points.total_weight > 0:
            raise DataError("there is nothing to score: X has no rows, or every sample weight is zero")
        return self._mean(self._held_out_scores(points.values), points.weights)

    def _held_out_scores(self, rows: np.ndarray) -> np.ndarray:
        return self.score_samples(rows)

    @staticmethod
    def _mean(scores: np.ndarray, weights: np.ndarray | None) -> float:
        if weights is None:
            return float(scores.mean())
        counted = weights > 0  # a row of weight zero may have density zero
        return float(np.average(scores[counted], weights=weights[counted]))
