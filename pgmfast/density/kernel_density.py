"""Kernel density estimation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.options import as_amount, as_count, check_choice
from pgmfast.core.random import RandomLike, as_generator
from pgmfast.data.blocks import MemoryBlocks
from pgmfast.density import bandwidth as rules
from pgmfast.density import summaries
from pgmfast.density.base import NormalisedDensity, own_copy, weight_of_others
from pgmfast.density.grid import grid_sums
from pgmfast.density.kernel_sums import KernelSum
from pgmfast.density.kernels import KERNELS
from pgmfast.density.reflection import Support, as_intervals

_SEARCH_RTOL = 1e-8


class KernelDensity(NormalisedDensity):
    """The weighted mean of a kernel placed on each row: f(q) = mean of K(inv(H) (q - x)) / det(H).

    Parameters
    ----------
    bandwidth
        A number h (a Gaussian's standard deviation, the side of the "parzen" cube, another compact kernel's
        radius), one number per column, the matrix H, or a rule that follows each column's scale: "scott",
        "silverman", "sheather_jones", or "loo" (the best leave-one-out likelihood).
    kernel
        "gaussian", "exponential", "parzen", "tophat", "epanechnikov", "biweight", "triweight", "triangular",
        "tricube" or "cosine".
    rtol
        Every log-density is within this, plus a few of its own ulps, however far out in the tails.
    bounds
        (low, high), or one such pair per column, with None for an open end. Mass beyond a bound is
        reflected back inside.

    Attributes
    ----------
    bandwidth_
        The (d, d) matrix H.

    Examples
    --------
    >>> kde = KernelDensity(bandwidth=1.0).fit([0.0, 1.0])
    >>> kde.score_samples([0.0, 100.0]).round(3).tolist()
    [-1.138, -4902.112]
    """

    _last_result = "bandwidth_"

    def __init__(
        self, bandwidth: Any = "scott", kernel: str = "gaussian", rtol: float = 1e-12, *, bounds: Any = None
    ):
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.rtol = rtol
        self.bounds = bounds

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep the rows of X, of shape (n,) or (n, d), and settle the bandwidth."""
        check_choice("kernel", self.kernel, KERNELS)
        rtol = as_amount("rtol", self.rtol)
        self._points = own_copy(self._read_fit(X, sample_weight).points())
        self._counted = summaries.counted(self._points)
        self._weight = self._counted.total_weight
        self._extent = summaries.extent(MemoryBlocks([self._counted]))
        self._support = self._checked_support()
        self._kernel = KERNELS[self.kernel]
        matrix = self._choose_bandwidth()
        self._sums = self._sums_for(matrix, rtol)
        self.bandwidth_ = matrix.copy()
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row; -inf outside the bounds or beyond a compact kernel's reach."""
        return self._per_row(X, self._log_density)

    def loo_scores(self) -> np.ndarray:
        """The log-density of each training row, with one unit of its own weight (at most all of it) left out.

        These are spread like the scores of new rows, so an anomaly threshold set on them holds on new data.
        """
        check_is_fitted(self)
        return self._loo_scores(self._sums)

    def sample(self, n: int = 1, rng: RandomLike = None) -> np.ndarray:
        """Draws from the estimate, of shape (n, d)."""
        check_is_fitted(self)
        n, n_axes, generator = as_count("n", n, least=0), self.n_features_in_, as_generator(rng)
        check_memory(32 * n * n_axes, "The sample")
        rows, weights = self._counted.values, self._counted.weights
        centres = rows[generator.choice(len(rows), n, p=None if weights is None else weights / weights.sum())]
        centres += self._kernel.draw(generator, n, n_axes) @ self._sums.bandwidth.T
        return self._support.fold(centres)

    def grid(
        self, size: int | Sequence[int] = 256, *, range: Any = None, rtol: float = 1e-3
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The density (not its logarithm) on a regular grid, within `rtol` times the grid's largest value.

        `size` is the number of points along every axis, or along each. `range` is (low, high) or one such
        pair per column; by default the grid covers the data and the kernel's reach. Returns one array of
        coordinates per column, and the density, with ``density[i, j]`` at ``axes[0][i], axes[1][j]``.
        """
        check_is_fitted(self)
        n_axes, matrix = self.n_features_in_, self._sums.bandwidth
        sizes = [as_count("size", n, least=2) for n in (np.ravel(size) if np.ndim(size) else [size] * n_axes)]
        if len(sizes) != n_axes:
            raise ModelError(
                f"size must be one number, or one for each of the {n_axes} columns, not {size!r}"
            )
        check_memory(min(16 * math.prod(sizes), 10**300), "The grid", "ask for fewer points")
        norm = np.add if self._kernel.name == "parzen" else np.hypot
        reach = self._kernel.reach * norm.reduce(abs(matrix), axis=1)
        usual = np.clip(
            [self._extent.low - reach, self._extent.high + reach], self._support.low, self._support.high
        )
        ends = as_intervals(range, n_axes, "range")
        low, high = as_intervals(np.where(np.isinf(ends), usual, ends).T, n_axes, "range")
        axes = [np.linspace(*ends) for ends in zip(low, high, sizes)]
        sums = self._sums_for(matrix, as_amount("rtol", rtol))
        return axes, grid_sums(sums, self._support, self._extent, axes) / self._weight

    def _log_density(self, queries: np.ndarray) -> np.ndarray:
        return self._support.log_sums(self._sums, queries) - math.log(self._weight)

    def _checked_support(self) -> Support:
        support = Support(*as_intervals(self.bounds, self.n_features_in_, "bounds"))
        if not support.contains(np.array([self._extent.low, self._extent.high])).all():
            outside = ~support.contains(self._points.values)
            if self._points.weights is not None:
                outside[self._points.weights == 0] = False
            row, column = np.argwhere(outside)[0]
            raise DataError(
                f"row {row} has {self._points.values[row, column]} in {self._column_name(column)}, outside "
                f"the bounds ({support.low[column]}, {support.high[column]})"
            )
        return support

    def _choose_bandwidth(self) -> np.ndarray:
        n_axes = self.n_features_in_
        if not (isinstance(self.bandwidth, str) and self.bandwidth in rules.RULES):
            matrix = rules.as_matrix(self.bandwidth, n_axes)
            self._support.check(matrix, self._kernel)
            return matrix
        widths = rules.gaussian_widths(self.bandwidth, self._counted, self._extent, self._column_name)
        matrix = rules.as_matrix(widths / self._kernel.deviation(n_axes), n_axes)
        if self.bandwidth != "loo":
            return matrix

        def likelihood(factor: float) -> float:
            return self._mean(
                self._loo_scores(self._sums_for(factor * matrix, _SEARCH_RTOL)), self._points.weights
            )

        # Between two bounds, a kernel as wide as the space is already nearly flat.
        largest = ((self._support.high - self._support.low) / widths).min()
        return rules.best_multiple(likelihood, largest) * matrix

    def _sums_for(self, matrix: np.ndarray, rtol: float) -> KernelSum:
        matrix = self._support.equivalent(matrix, self._kernel)
        return KernelSum(self._counted.values, self._counted.weights, matrix, self._kernel, rtol)

    def _loo_scores(self, sums: KernelSum) -> np.ndarray:
        rows, weights = self._points.values, self._points.weights
        own = (
            np.arange(len(rows)) if weights is None else np.where(weights > 0, (weights > 0).cumsum() - 1, -1)
        )
        log_others = np.log(weight_of_others(self._points))
        return self._support.log_sums(sums, rows, own) - log_others
