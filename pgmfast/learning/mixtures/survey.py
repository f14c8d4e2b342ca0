"""A sample of real-valued rows, from which fits take their scales and their starting points."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from pgmfast.core.errors import DataError
from pgmfast.core.rows import Points
from pgmfast.data.numeric import NumericTable

_SAMPLE_ROWS = 2048
_ROWS_PER_COMPONENT = 64
_LLOYD_STEPS = 4
_SAFE_SCALES = 1e-140, 1e140  # whose squares, and sums of squares, fit a float64


class Survey:
    """What a sample says about a table. It does not depend on how the rows are cut into blocks.

    `values` and `weights` are the sample, with each blank at its column's mean. `deviations` are the
    columns' standard deviations. `scales` are the same, unless outliers or wide gaps inflate those.
    """

    def __init__(self, table: NumericTable, n_components: int, rng: np.random.Generator):
        values, self.weights = _sample(table, max(_SAMPLE_ROWS, _ROWS_PER_COMPONENT * n_components), rng)
        seen = ~np.isnan(values)
        with np.errstate(invalid="ignore", over="ignore"):
            totals = self.weights @ seen
            self.means = self.weights @ np.where(seen, values, 0) / totals
            self.values = np.where(seen, values, self.means)
            self.deviations = np.sqrt(self.weights @ (self.values - self.means) ** 2 / totals)
            self.scales = np.minimum(self.deviations, _gapless_ranges(values))
        if len(flat := np.flatnonzero(~(self.scales > 0))):
            self._look_at_every_row(table, flat)
        if not (safe := (self.scales > _SAFE_SCALES[0]) & (self.deviations < _SAFE_SCALES[1])).all():
            raise DataError(
                f"the spread of {_name(table, safe.argmin())} is too extreme to square; rescale it"
            )

    def clusters(self, n_clusters: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances, each (clusters, columns), of a rough k-means on standardised columns."""
        points = (self.values - self.means) / self.deviations
        centres = _spread_out(points, self.weights, n_clusters, rng)
        for _ in range(_LLOYD_STEPS):
            nearest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
            shares = np.zeros((n_clusters, len(points)))
            shares[nearest, np.arange(len(points))] = self.weights
            totals = shares.sum(axis=1, keepdims=True)
            np.divide(shares @ points, totals, out=centres, where=totals > 0)
        scatters = shares @ (points - centres[nearest]) ** 2
        pooled, pull = scatters.sum(axis=0) / totals.sum(), totals.mean() / 10  # keeps small clusters wide
        variances = (scatters + pull * pooled) / (totals + pull)
        return self.means + centres * self.deviations, variances * self.deviations**2

    def draw_rows(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Rows of the sample, moved a little so that no two are equal."""
        rows = rng.choice(self.values, n, p=self.weights)
        return rows + rng.normal(0, self.scales / 10, rows.shape)

    def _look_at_every_row(self, table: NumericTable, columns: np.ndarray) -> None:
        """Find a scale for columns that are constant or blank throughout the sample."""
        ranges = np.array(list(table.blocks.results(partial(_extremes, columns))))
        low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
        if (low > high).any():
            raise DataError(f"{_name(table, columns[(low > high).argmax()])} is blank in every row; drop it")
        self.means[columns] = np.where(np.isnan(self.means[columns]), low, self.means[columns]).clip(
            low, high
        )
        self.values[:, columns] = self.means[columns]
        self.scales[columns] = self.deviations[columns] = np.where(
            high > low, high - low, np.where(low, abs(low), 1)
        )


def _sample(table: NumericTable, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """All rows if they are few; otherwise one from each of `size` equal stretches of the total weight.

    Rows come sorted by their values, so that a small table's order and its repeats do not matter.
    """
    marks = (np.arange(size) + rng.random(size)) * (table.total_weight / size)
    if table.n_rows <= size:
        points = table.points()
        weights = np.ones(table.n_rows) if points.weights is None else points.weights
        values, weights = points.values[weights > 0], weights[weights > 0]
        order = np.lexsort(values.T)
        return values[order], weights[order] / weights.sum()
    first_rows, totals = zip(*table.blocks.results(lambda points: (points.first_row, points.total_weight)))
    ends = np.cumsum(totals)
    pieces = np.split(marks, np.searchsorted(marks, ends))
    wanted = {row: piece - (end - total) for row, piece, end, total in zip(first_rows, pieces, ends, totals)}
    values = np.concatenate(list(table.blocks.results(partial(_rows_at, wanted))))
    return values, np.full(len(values), 1 / len(values))


def _rows_at(marks: Mapping[int, np.ndarray], points: Points) -> np.ndarray:
    own = marks[points.first_row]
    rows = (
        own.astype(np.int64)
        if points.weights is None
        else np.cumsum(points.weights).searchsorted(own, "right")
    )
    return points.values[rows.clip(0, len(points.values) - 1)]


def _extremes(columns: np.ndarray, points: Points) -> tuple[np.ndarray, np.ndarray]:
    values = points.values[:, columns]
    values = values if points.weights is None else values[points.weights > 0]
    return np.fmin.reduce(values, axis=0, initial=np.inf), np.fmax.reduce(values, axis=0, initial=-np.inf)


def _gapless_ranges(values: np.ndarray) -> np.ndarray:
    """Each column's range if all gaps between its distinct values had the median size; NaN if it has none."""
    ordered = np.sort(np.ascontiguousarray(values.T))
    gaps = np.diff(ordered, append=np.nan)
    real = gaps > 1e-14 * abs(ordered)  # not just rounding
    n_gaps = real.sum(axis=1)
    return n_gaps * np.sort(np.where(real, gaps, np.nan))[np.arange(len(gaps)), n_gaps // 2]


def _spread_out(points: np.ndarray, weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ centres. If there are too few points, they repeat."""
    from sklearn import config_context
    from sklearn.cluster import kmeans_plusplus

    seed = int(rng.integers(2**32))
    with config_context(assume_finite=True, skip_parameter_validation=True):
        centres, _ = kmeans_plusplus(points, min(n, len(points)), sample_weight=weights, random_state=seed)
    return np.resize(centres, (n, points.shape[1]))


def _name(table: NumericTable, position: int | np.integer) -> str:
    return f"column {table.names[position] if table.names else int(position)!r}"
