"""A histogram's bin edges: given, equally spaced, or by one of NumPy's rules."""

from __future__ import annotations

import math
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError, ModelError
from pgmfast.core.options import as_count, check_choice
from pgmfast.core.rows import Points
from pgmfast.data.blocks import Blocks
from pgmfast.data.numeric import NumericTable
from pgmfast.density import summaries

RULES = ("auto", "fd", "scott", "sturges", "doane", "rice", "sqrt")

_MOST_BINS = 2**30
_TAILS = 1 / 4, 1 / 16, 1 / 64, 1 / 256
_FENCE = 5  # interquartile ranges beyond the quartiles, where equal bins may give way to widening ones


def choose_edges(table: NumericTable, bins: Any, limits: np.ndarray) -> list[np.ndarray]:
    """Each column's edges. `limits` holds lows and highs; an infinite one stands for the data's own."""
    choices = _one_per_column(bins, table.n_columns)
    blocks, n_rows, weight = table.blocks, table.n_rows, table.total_weight
    if any(isinstance(choice, str) for choice in choices):
        if n_rows > 1:
            summaries.check_weight_for_rule(weight, n_rows, "a rule for bins")
        if np.isfinite(limits).any():  # a rule should look only at the rows that will be counted
            blocks = blocks.view(partial(_within, limits))
            weight = blocks.sum(attrgetter("total_weight"))
            if not weight:
                raise DataError("no row lies within the range")
    chooser = _EdgeChooser(blocks, max(weight, 1), table.n_columns)
    return list(map(chooser.edges, range(table.n_columns), choices, *limits))


def _within(limits: np.ndarray, block: Points) -> Points:
    inside = ((block.values >= limits[0]) & (block.values <= limits[1])).all(axis=1)
    if inside.all():
        return block
    return Points(block.values[inside], None if block.weights is None else block.weights[inside])


def _one_per_column(bins: Any, n_axes: int) -> list[Any]:
    """The `bins` option as a rule, a count or an array of edges for each column."""
    if isinstance(bins, str) or not np.iterable(bins):
        return [bins] * n_axes
    parts = list(bins)
    is_flat = not any(isinstance(part, str) or np.iterable(part) for part in parts)
    are_counts = len(parts) == n_axes and all(
        isinstance(part, int | np.integer) and part > 0 for part in parts
    )
    if is_flat and not are_counts:
        return [parts] * n_axes
    if len(parts) != n_axes:
        raise ModelError(f"bins lists {len(parts)} columns, but X has {n_axes}")
    return parts


class _EdgeChooser:
    """Chooses each column's edges, and makes only those passes over the data that the choice needs."""

    def __init__(self, blocks: Blocks[Points], weight: float, n_axes: int):
        self.blocks, self.weight = blocks, weight
        # The best width shrinks as n^(-1/(d + 2)), so this many rows would have it in one dimension.
        self.n = weight ** (3 / (n_axes + 2))

    def edges(self, column: int, bins: Any, low: float, high: float) -> np.ndarray:
        """Edges from `low` to `high`; an infinite end stands for the data's own."""
        if np.iterable(bins) and not isinstance(bins, str):
            return _checked_edges(bins)
        low = low if low > -math.inf else min(self._extent.low[column], high)
        high = high if high < math.inf else max(self._extent.high[column], low)
        if low == high:
            margin = max(0.5, abs(low) * 1e-12)
            low, high = low - margin, high + margin
        if not math.isfinite(float(high) - float(low)):
            raise ModelError(f"the range ({low}, {high}) is too wide for double precision")
        if not isinstance(bins, str):
            return _equal_bins(low, high, as_count("bins", bins))
        check_choice("a rule for bins", bins, RULES)
        if self._extent.low[column] == self._extent.high[column]:
            return np.array([low, high])
        if bins in ("auto", "fd"):
            return self._freedman_diaconis(column, bins, low, high)
        return _bins_of_width(low, high, self._width(column, bins))

    @cached_property
    def _extent(self) -> summaries.Extent:
        return summaries.extent(self.blocks)

    @cached_property
    def _moments(self) -> summaries.Moments:
        return summaries.moments(self.blocks, self._extent)

    def _width(self, column: int, rule: str) -> float:
        n, span = self.n, self._extent.high[column] - self._extent.low[column]
        if rule == "scott":
            return (24 * math.sqrt(math.pi) / n) ** (1 / 3) * self._moments.deviation[column]
        count = {"rice": 2 * n ** (1 / 3), "sqrt": math.sqrt(n)}.get(rule, math.log2(n) + 1)
        if rule == "doane" and n > 2:
            noise = math.sqrt(6 * (n - 2) / (n + 1) / (n + 3))
            count += math.log2(1 + abs(self._moments.skewness[column]) / noise)
        return span / count

    def _freedman_diaconis(self, column: int, rule: str, low: float, high: float) -> np.ndarray:
        """Equal bins, which give way to widening ones if outliers would need too many."""
        lower, upper = self._bulk(column, high - low)
        width, sturges = 2 * (upper - lower) * self.n ** (-1 / 3), self._width(column, "sturges")
        if rule == "auto" or width == 0:
            width = min(width, sturges) or min(sturges, self._width(column, "sqrt") / 2)
        start, stop = max(low, lower - _FENCE * (upper - lower)), min(high, upper + _FENCE * (upper - lower))
        most = max(1000, 2 * math.sqrt(self.n) + 1)
        if high - low <= width * most or start >= stop:
            return _bins_of_width(low, high, max(width, (high - low) / most))
        left, right = start - _doubling(width, start - low), stop + _doubling(width, high - stop)
        return np.unique(np.concatenate([[low, high], left, _bins_of_width(start, stop, width), right]))

    def _bulk(self, column: int, span: float) -> tuple[float, float]:
        """The quartiles. If they are equal and there are outliers, the nearest quantiles that differ."""
        for tail in _TAILS:
            lower, upper = summaries.quantiles(
                self.blocks, column, self._extent, self.weight, (tail, 1 - tail)
            )
            if lower < upper:
                break
        return (lower, upper) if tail == _TAILS[0] or span > 100 * (upper - lower) else (lower, lower)


def _doubling(width: float, gap: float) -> np.ndarray:
    """The inner edges of bins that cross a gap, each twice as wide as the one before."""
    count = int(math.log2(gap + width) - math.log2(width))
    return np.ldexp(width, np.arange(1, count)) - width


def _bins_of_width(low: float, high: float, width: float) -> np.ndarray:
    return _equal_bins(low, high, max(1, math.ceil((high - low) / width)))


def _equal_bins(low: float, high: float, count: int) -> np.ndarray:
    """Edges that rounding makes equal are merged."""
    check_memory(min(48 * count, 10**300), f"A histogram with {count} bins", "use fewer bins")
    if count > _MOST_BINS:
        raise ModelError(f"a column may have at most {_MOST_BINS} bins, not {count}")
    return np.unique(np.linspace(low, high, count + 1))


def _checked_edges(bins: Any) -> np.ndarray:
    try:
        edges = np.array(bins, dtype=float)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.ndim != 1 or len(edges) < 2 or not np.isfinite(edges).all() or not (np.diff(edges) > 0).all():
        raise ModelError(f"bin edges must be two or more finite numbers in increasing order, not {bins!r}")
    return edges
