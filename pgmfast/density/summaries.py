"""Ranges, moments and exact quantiles of weighted columns, from blocks that may not fit in memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from pgmfast._kernels import bin_counts
from pgmfast.core.errors import DataError
from pgmfast.core.parallel import add, parallel_sum, split
from pgmfast.core.rows import Points
from pgmfast.data.blocks import Blocks

R = TypeVar("R")

_SIEVE_BINS = 4096
_MOST_KEPT = 2**17  # distinct values that are brought together to find a quantile


def total(
    blocks: Blocks[Points], statistic: Callable[[Points], R], ns_per_value: float, ns_per_call: float = 0
) -> R:
    """A statistic that adds, over pieces of the blocks, on the pool. No piece is empty."""
    parts = blocks.results(partial(_block_total, statistic, ns_per_value, ns_per_call))
    return reduce(add, (part for part in parts if part is not None))


def _block_total(
    statistic: Callable[[Points], R], ns_per_value: float, ns_per_call: float, block: Points
) -> R | None:
    def of_piece(chunk: tuple[int, int]) -> R:
        rows = slice(*chunk)
        return statistic(Points(block.values[rows], None if block.weights is None else block.weights[rows]))

    n_rows, n_columns = block.values.shape
    chunks = split(n_rows, ns_per_value * n_columns, ns_per_chunk=ns_per_call)
    return parallel_sum(of_piece, chunks) if n_rows else None


def counted(block: Points) -> Points:
    """The block without its rows of weight zero, which count for nothing."""
    if block.weights is None or block.weights.all():
        return block
    return Points(block.values[block.weights > 0], block.weights[block.weights > 0])


def check_weight_for_rule(weight: float, n_rows: int, rule: str) -> None:
    """Rules depend on the number of observations, which weights scaled to total 1 no longer tell."""
    if weight > 1 + 1e-9:
        return
    if n_rows == 1:
        raise DataError(f"{rule} needs more than 1 sample; give a number instead")
    raise DataError(
        f"{rule} needs weights that total more than 1, not {weight:.6g}. Weights count observations: "
        "rescale them to total the number of rows"
    )


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value of each column."""

    low: np.ndarray
    high: np.ndarray

    def __add__(self, other: Extent) -> Extent:
        return Extent(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


def extent(blocks: Blocks[Points]) -> Extent:
    """The columns' extent."""
    ends = total(blocks, _extent, 0.3, 2e4)
    if not (ends.high / 4 - ends.low / 4 < np.finfo(float).max / 16).all():
        raise DataError("the values span too wide a range for double precision; rescale them")
    return ends


def _extent(piece: Points) -> Extent:
    return Extent(*bin_counts.extremes(piece.values))


class Moments(NamedTuple):
    """The total weight, and each column's standard deviation (over that weight) and skewness."""

    weight: float
    deviation: np.ndarray
    skewness: np.ndarray


def moments(blocks: Blocks[Points], ends: Extent) -> Moments:
    """In units of each column's range, and about a point near the mean, so that nothing cancels."""
    unit = np.maximum(ends.high - ends.low, 1e-300)
    origin = ends.low / 2 + ends.high / 2
    weight, sums = total(blocks, partial(_power_sums, origin, unit), 0.5, 2e4)
    if (sums[0] / weight * sums[0] > 0.99 * sums[1]).any():  # the middle of the range was ten deviations out
        sums = total(blocks, partial(_power_sums, origin + sums[0] / weight * unit, unit), 0.5, 2e4)[1]
    first, second, third = sums / weight
    variance = np.maximum(second - first**2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        skewness = np.nan_to_num((third - 3 * first * variance - first**3) / variance**1.5)
    return Moments(weight, np.sqrt(variance) * unit, skewness)


def _power_sums(origin: np.ndarray, unit: np.ndarray, piece: Points) -> tuple[float, np.ndarray]:
    return piece.total_weight, bin_counts.power_sums(piece.values, piece.weights, origin, 1 / unit)


def quantiles(
    blocks: Blocks[Points], column: int, ends: Extent, weight: float, levels: Sequence[float]
) -> list[float]:
    """What ``numpy.quantile`` would give if each row were repeated as often as its weight says."""
    places = [level * max(weight - 1, 0) for level in levels]
    ranks = sorted({rounded(place) for place in places for rounded in (math.floor, math.ceil)})
    value = _select(blocks, column, ends.low[column], ends.high[column], 0.0, ranks)
    below, above = ([value[rounded(place)] for place in places] for rounded in (math.floor, math.ceil))
    return [low + (high - low) * (place % 1) for low, high, place in zip(below, above, places)]


@dataclass(frozen=True)
class _Values:
    """The distinct values in an interval with their weights; or, once there are too many, only its ends."""

    values: np.ndarray
    weights: np.ndarray | None

    def __add__(self, other: _Values) -> _Values:
        values = np.append(self.values, other.values)
        if self.weights is None or other.weights is None:
            return _Values(np.array([values.min(), values.max()]), None)
        joined = _Values(values, np.append(self.weights, other.weights))
        return joined.merged() if len(values) > _MOST_KEPT else joined

    def merged(self) -> _Values:
        values, inverse = np.unique(self.values, return_inverse=True)
        if len(values) > _MOST_KEPT // 2:
            return _Values(values[[0, -1]], None)
        return _Values(values, np.bincount(inverse, self.weights))


def _select(
    blocks: Blocks[Points], column: int, low: float, high: float, below: float, ranks: list[int]
) -> dict[int, float]:
    """The values at some ranks, all between `low` and `high`, under which lies the weight `below`.

    One pass finds each rank's bin, and a second gathers those bins; a bin that is too full is sieved again.
    """
    if low == high:
        return dict.fromkeys(ranks, low)
    edges = np.unique(np.linspace(low, high, _SIEVE_BINS + 1))
    counts = total(blocks, partial(_sieve, column, bin_counts.Bins([edges]), len(edges) - 1), 1, 1e4)[1:]
    starts = below + np.append(0, counts.cumsum())
    homes = np.searchsorted(starts[1:], ranks, side="right").clip(max=np.flatnonzero(counts)[-1])
    tops = np.append(np.nextafter(edges[1:-1], -np.inf), high)
    wanted = np.unique(homes)
    found: dict[int, float] = {}
    for home, inside in zip(wanted, total(blocks, partial(_gather, column, edges[wanted], tops[wanted]), 1)):
        its_ranks = [rank for rank, its_home in zip(ranks, homes) if its_home == home]
        if inside.weights is not None:
            inside = inside.merged()
        if inside.weights is None:
            found |= _select(blocks, column, inside.values[0], inside.values[1], starts[home], its_ranks)
        else:
            places = np.searchsorted(starts[home] + inside.weights.cumsum(), its_ranks, side="right")
            found |= dict(zip(its_ranks, inside.values.take(places, mode="clip").tolist()))
    return found


def _sieve(column: int, bins: bin_counts.Bins, n_bins: int, piece: Points) -> np.ndarray:
    return bins.count(piece.values[:, column : column + 1], piece.weights, n_bins)


def _gather(column: int, lows: np.ndarray, highs: np.ndarray, piece: Points) -> tuple[_Values, ...]:
    values = np.ascontiguousarray(piece.values[:, column])
    chosen = [np.flatnonzero((values >= low) & (values <= high)) for low, high in zip(lows, highs)]
    return tuple(
        _Values(values[rows], np.ones(len(rows)) if piece.weights is None else piece.weights[rows])
        for rows in chosen
    )
