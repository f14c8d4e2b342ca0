"""Bounded support: the mass that a kernel would put beyond a wall is mirrored back inside."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import ModelError
from pgmfast.density.kernel_sums import KernelSum
from pgmfast.density.kernels import Kernel

_QUERIES_AT_ONCE = 2**16
_WIDEST = 100
_SAFETY = 1e-3  # images that are dropped are each this far below the tolerance, and fall off geometrically


def as_intervals(intervals: Any, n_axes: int, option: str) -> np.ndarray:
    """(low, high), or one such pair per column, as a (2, d) array. None stands for an open end or ends."""
    try:
        pairs: list[Any] = [None] * n_axes if intervals is None else list(intervals)
        if len(pairs) == 2 and all(np.ndim(end) == 0 for end in pairs):
            pairs = [pairs] * n_axes
        ends = np.array([(None, None) if pair is None else pair for pair in pairs], dtype=float).T
    except (TypeError, ValueError):
        ends = np.empty(0)
    if ends.shape != (2, n_axes):
        raise ModelError(f"{option} must be (low, high), or {n_axes} such pairs, not {intervals!r}")
    ends = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
    if not (ends[0] < ends[1]).all():
        raise ModelError(f"in {option}, each low end must be below its high end: {intervals!r}")
    return ends


class _Images(NamedTuple):
    owners: np.ndarray  # the query that each one mirrors
    points: np.ndarray


@dataclass(frozen=True, eq=False)
class Support:
    """A box, whose sides may be at infinity."""

    low: np.ndarray
    high: np.ndarray

    @property
    def is_bounded(self) -> np.ndarray:
        """For each axis, whether it has a wall."""
        return np.isfinite(self.low) | np.isfinite(self.high)

    def check(self, bandwidth: np.ndarray, kernel: Kernel) -> None:
        """Refuse a bandwidth that reflection cannot serve."""
        mixed = bandwidth * (1 - np.eye(len(bandwidth))) != 0
        if (mixed | mixed.T)[self.is_bounded].any():
            raise ModelError("reflection needs a bandwidth matrix that mixes no bounded column with another")
        if (np.abs(self.equivalent(bandwidth, kernel).diagonal()) > _WIDEST * (self.high - self.low)).any():
            raise ModelError(f"the bandwidth may be at most {_WIDEST} times the distance between the bounds")

    def equivalent(self, bandwidth: np.ndarray, kernel: Kernel) -> np.ndarray:
        """A bandwidth that gives the same estimate from fewer images.

        Between walls L apart, a Gaussian of width 3 L or more is flat to within 2 exp(-9 pi^2 / 2) = 1e-19.
        """
        limits = 3 * (self.high - self.low)
        return np.clip(bandwidth, -limits, limits) if kernel.name == "gaussian" else bandwidth

    def contains(self, rows: np.ndarray) -> np.ndarray:
        """For each value, whether it lies between its axis's walls."""
        return (rows >= self.low) & (rows <= self.high)

    def fold(self, rows: np.ndarray) -> np.ndarray:
        """Mirror points in the walls until they are inside, in place."""
        for axis in np.flatnonzero(self.is_bounded):
            values, low, high = rows[:, axis], self.low[axis], self.high[axis]
            if math.isfinite(high - low):
                values = low + (values - low) % (2 * (high - low))
            values = np.where(values > high, high - (values - high), values)
            rows[:, axis] = np.clip(np.where(values < low, low + (low - values), values), low, high)
        return rows

    def mirrored(self, values: np.ndarray, axis: int, bounces: int) -> list[np.ndarray]:
        """The images of values after this many bounces between an axis's walls: none, one or two arrays."""
        low, high = self.low[axis], self.high[axis]
        if not math.isfinite(high - low):
            return [wall + (wall - values) for wall in (low, high) if math.isfinite(wall) and bounces == 1]
        shift = (bounces - bounces % 2) * (high - low)
        if bounces % 2:
            return [low + (low - values - shift), high + (high - values + shift)]
        return [values - shift, values + shift]

    def log_sums(
        self, sums: KernelSum, queries: np.ndarray, left_out: np.ndarray | None = None
    ) -> np.ndarray:
        """Kernel sums with reflection. Kernels are symmetric, so the queries are mirrored, not the data."""
        if not self.is_bounded.any():
            return sums.log_sums(queries, left_out)
        out = np.full(len(queries), -np.inf)
        inside = np.flatnonzero(self.contains(queries).all(axis=1))
        step = max(_QUERIES_AT_ONCE >> min(int(self.is_bounded.sum()), 12), 16)
        out[inside] = sums.log_sums(queries[inside], None if left_out is None else left_out[inside])
        for start in range(0, len(inside), step):
            chunk = inside[start : start + step]
            owners, points = self._images(sums, queries[chunk], out[chunk])
            owners = chunk[owners]
            np.logaddexp.at(
                out, owners, sums.log_sums(points, None if left_out is None else left_out[owners])
            )
        return out

    def _images(self, sums: KernelSum, queries: np.ndarray, direct: np.ndarray) -> _Images:
        """The queries' images that could add a noticeable part of their `direct` sums."""
        total_weight = len(sums.rows) if sums.weights is None else sums.weights.sum()
        floors = direct + sums.log_volume + math.log(_SAFETY * sums.tolerance / total_weight)
        floors[np.isneginf(direct)] = np.inf  # an image is never nearer to a point than the query itself
        images = _Images(np.arange(len(queries)), queries)
        for axis in np.flatnonzero(self.is_bounded).tolist():
            found, bounces, n_images = [images], 1, 0
            while further := self._bounce(sums, images, axis, bounces, floors):
                found, bounces = found + further, bounces + 1
                n_images += sum(len(part.owners) for part in further)
                check_memory(
                    32 * n_images * (sums.n_axes + 1), "Reflection in the bounds", "use a smaller bandwidth"
                )
            images = _Images(*map(np.concatenate, zip(*found)))
        return _Images(images.owners[len(queries) :], images.points[len(queries) :])

    def _bounce(
        self, sums: KernelSum, images: _Images, axis: int, bounces: int, floors: np.ndarray
    ) -> list[_Images]:
        further = []
        for values in self.mirrored(images.points[:, axis], axis, bounces):
            points = images.points.copy()
            points[:, axis] = values
            beyond = (points - np.clip(points, self.low, self.high))[:, self.is_bounded]
            kept = sums.kernel.log_ceiling(beyond / sums.widths[self.is_bounded]) > floors[images.owners]
            if kept.any():
                further.append(_Images(images.owners[kept], points[kept]))
        return further
