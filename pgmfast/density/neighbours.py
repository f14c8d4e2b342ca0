"""Exact nearest-neighbour and radius searches in Euclidean distance."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from pgmfast._kernels import compact_sums, nearest_points
from pgmfast._kernels.leaf_tiles import TileReader
from pgmfast._kernels.point_tree import Walker
from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError
from pgmfast.density.tree import FEWEST_AXES_TO_SCREEN, PointTree


class NeighbourIndex:
    """A search tree over C-ordered rows with positive weights. Built when first needed; not pickled."""

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None):
        self.rows, self.weights = rows, weights
        self.n_axes = rows.shape[1]
        # Data in extreme units are scaled by a power of two, which is exact, so that squares stay in range.
        steps = np.abs(np.diff(rows[:: 1 + len(rows) // 64] / 2, axis=0, prepend=0)).max(axis=1)
        steps = np.sort(steps[steps > 0])
        exponent = math.frexp(steps[(len(steps) - 1) // 2])[1] if len(steps) else 0
        self.scale = math.ldexp(1, -max(exponent, -1000)) if abs(exponent) > 32 else 1.0

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighbourIndex, (self.rows, self.weights)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The distances to each query's k nearest rows, ascending, and those rows' positions."""
        check_memory(32 * len(queries) * k, f"Listing {k} neighbours of {len(queries)} rows")
        distances, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        tiles = self._tree.screen(len(queries))
        rows, query_rows = (self._scaled(self.rows), self._scaled(queries)) if tiles else (None, None)

        def visit(walker: Walker) -> None:
            nearest_points.search(walker, tiles and TileReader(*tiles), rows, query_rows, distances, found)

        self._tree.walk(queries, visit, 30 * k + self._ns_per_query(k))
        if (lost := np.flatnonzero(found[:, -1] < 0)).size:
            raise DataError(
                f"row {lost[0]} is so far from its neighbours that the squared distance overflows"
            )
        if self.scale != 1:
            distances /= self.scale
        return distances, found

    def weight_within(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """The total weight of the rows that are no farther from each query than its radius."""
        out, scaled = np.empty(len(queries)), self._scaled(radii)
        tiles = self._tree.screen(len(queries))

        def visit(walker: Walker) -> None:
            compact_sums.weighted_sums(
                walker, tiles and TileReader(*tiles), None, "tophat", scaled, None, out
            )

        self._tree.walk(queries, visit, self._ns_per_query(len(self.rows) ** (1 - 1 / self.n_axes)))
        return out

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(values if self.scale == 1 else values * self.scale)

    def _ns_per_query(self, n_wanted: float) -> float:
        n_scanned = min(len(self.rows), (30 + n_wanted) * 2.0 ** min(self.n_axes, 60))
        return 100 + n_scanned * (0.1 + 0.02 * self.n_axes)

    @cached_property
    def _tree(self) -> PointTree:
        leaf_size = 64 if self.n_axes <= 4 else 128 if self.n_axes < FEWEST_AXES_TO_SCREEN else 256
        return PointTree(self.rows, self.weights, np.full((self.n_axes, 1), self.scale), leaf_size)
