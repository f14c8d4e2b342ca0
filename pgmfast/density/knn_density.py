"""The nearest-neighbour density estimate."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.errors import DataError, ModelError, listing, warn
from pgmfast.core.options import as_count
from pgmfast.density.base import NumericEstimator, own_copy, weight_of_others
from pgmfast.density.kernels import log_ball_volume
from pgmfast.density.neighbours import NeighbourIndex
from pgmfast.density.summaries import counted

_NEIGHBOURS_AT_ONCE = 2**22
_SLACK = 1 - 1e-12  # ten weights of 0.1 make one neighbour, however their sum rounds


class KNNDensity(NumericEstimator):
    """f(q) = K / (N V), where V is the volume of the smallest ball about q that holds K of the N rows.

    The estimate does not integrate to one, so a likelihood cannot choose K and there is no `score`.
    Distances are Euclidean: put the columns on comparable scales first.

    Examples
    --------
    >>> knn = KNNDensity(n_neighbors=2).fit([0, 0, 0, 1, 3])
    >>> np.exp(knn.score_samples([2])).round(3).tolist()
    [0.2]
    """

    _last_result = "_index"

    def __init__(self, n_neighbors: int = 10):
        self.n_neighbors = n_neighbors

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep the rows of X, of shape (n,) or (n, d). A row counts as often as its weight says."""
        k = as_count("n_neighbors", self.n_neighbors)
        self._points = own_copy(self._read_fit(X, sample_weight).points())
        self._k = k
        kept = counted(self._points)
        self._index = NeighbourIndex(kept.values, kept.weights)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """ln(K / (N V)) for each row; +inf, with a warning, where K training rows coincide with it."""
        return self._per_row(X, self._log_density)

    def loo_scores(self) -> np.ndarray:
        """The score of each training row, with one unit of its own weight (at most all of it) left out."""
        check_is_fitted(self)
        rows, weights = self._points.values, self._points.weights
        own = np.ones(len(rows)) if weights is None else np.minimum(weights, 1)
        return self._scores(rows, self._k + own, weight_of_others(self._points))

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(distances, indices) of each row's nearest training rows, nearest first; each is (n, n_neighbors).

        A training row is listed once whatever its weight, and never if that is zero.
        """
        queries = self._read_query(X).points().values
        k = self._k if n_neighbors is None else as_count("n_neighbors", n_neighbors)
        n_rows = len(self._index.rows)
        if k > n_rows:
            raise DataError(f"n_neighbors is {k}, but there are only {n_rows} training rows")
        distances, found = self._index.nearest(queries, k)
        weights = self._points.weights
        return distances, found if weights is None else np.flatnonzero(weights)[found]

    def radius_count(self, X: Any, r: Any) -> np.ndarray:
        """How many training rows (with weights, how much weight) lie at distance `r` or less from each row.

        `r` is a number, or one for each row.
        """
        queries = self._read_query(X).points().values
        radii = np.asarray(r)
        if (
            radii.dtype.kind not in "iuf"
            or radii.shape not in ((), (len(queries),))
            or not (radii >= 0).all()
        ):
            raise ModelError(f"r must be a number, or one for each row, and not negative; got {r!r}")
        weight = self._index.weight_within(queries, np.broadcast_to(radii.astype(float), len(queries)))
        return weight.astype(np.int64) if self._points.weights is None else weight

    def _log_density(self, queries: np.ndarray) -> np.ndarray:
        return self._scores(queries, np.full(len(queries), float(self._k)), self._points.total_weight)

    def _scores(self, queries: np.ndarray, wanted: np.ndarray, n_others: np.ndarray | float) -> np.ndarray:
        """The estimate from the ball about each query that holds its `wanted` weight."""
        if np.any(n_others < self._k * _SLACK):
            raise DataError(
                f"n_neighbors is {self._k}, but there are only {np.min(n_others):g} training rows to count "
                "(weights count rows, so rescale any that were made to total 1)"
            )
        radii = self._radii(queries, wanted)
        if not radii.all():
            self._warn_of_duplicates(queries, np.flatnonzero(radii == 0))
        n_axes = self.n_features_in_
        with np.errstate(divide="ignore"):
            return math.log(self._k) - np.log(n_others) - log_ball_volume(n_axes) - n_axes * np.log(radii)

    def _radii(self, queries: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Light rows may leave a ball short of its weight: those queries are asked again for more rows."""
        n_rows, weights = len(self._index.rows), self._index.weights
        radii, pending = np.full(len(queries), np.nan), np.arange(len(queries))
        k = min(math.ceil(wanted.max(initial=1) * (n_rows / self._points.total_weight)), n_rows)
        while len(pending):
            step = max(1, _NEIGHBOURS_AT_ONCE // k)
            for start in range(0, len(pending), step):
                chunk = pending[start : start + step]
                distances, found = self._index.nearest(queries[chunk], k)
                if weights is None:
                    radii[chunk] = distances[:, -1]
                    continue
                n_short = (weights[found].cumsum(axis=1) < wanted[chunk, None] * _SLACK).sum(axis=1)
                last = distances[np.arange(len(chunk)), np.minimum(n_short, k - 1)]
                radii[chunk] = np.where((n_short < k) | (k == n_rows), last, np.nan)
            pending, k = np.flatnonzero(np.isnan(radii)), min(2 * k + 2, n_rows)
        return radii

    def _warn_of_duplicates(self, queries: np.ndarray, rows: np.ndarray) -> None:
        point = queries[rows[0]]
        twins = np.flatnonzero((self._points.values == point).all(axis=1))
        warn(
            f"the density is infinite at {len(rows)} of the {len(queries)} rows, where {self._k} or more "
            f"training rows coincide. The first is row {rows[0]}, at ({listing(point.tolist(), 8)}), whose "
            f"duplicates are the training rows {listing(twins.tolist(), 8)}. Raise n_neighbors."
        )
