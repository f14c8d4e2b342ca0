"""Gibbs sweeps on a lattice: the layout that the kernel needs, and the sharing of sweeps among threads."""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from pgmfast._kernels import spin_lattice
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import available_threads, parallel_map
from pgmfast.inference.spins.chain import (
    TILE,
    SpinChain,
    aligned_zeros,
    sweeps_in_round,
)
from pgmfast.inference.spins.system import SpinLattice

_SLAB_SITES = 2048
_CACHE_BYTES = 600_000  # what one core can count on keeping close
_SHORTEST_STRIP_NS = 1.5e5  # less work than this does not pay for a thread


class LatticeLayout:
    """A lattice as (layers, rows per layer, row length), with its parameters arranged like its spins."""

    def __init__(self, lattice: SpinLattice):
        sides = (1,) * (3 - len(lattice.shape)) + lattice.shape
        self._sides, absent = sides, 3 - len(lattice.shape)
        along = 2 if sides[2] >= 256 else max(range(3), key=lambda axis: (sides[axis], axis))
        self._axes = (*sorted({0, 1, 2} - {along}, key=lambda axis: -sides[axis]), along)
        self.shape = tuple(sides[axis] for axis in self._axes)
        wraps = [axis >= absent and lattice.wraps[axis - absent] for axis in self._axes]
        self.wraps = wraps[2]
        self.n_rows, self.length = self.shape[0] * self.shape[1], self.shape[2]
        self.pitch = -(-self.length // (2 * TILE)) * TILE + TILE
        halves = (self.length + 1) // 2, self.length // 2
        self.tiles_per_row = sum(-(-half // TILE) for half in halves) + (self.wraps and self.length % 2)
        self.n_cells = (self.n_rows + 1) * 2 * self.pitch

        bonded = [self._axes[axis] for axis in (2, 0, 1) if self.shape[axis] > 1]
        couplings = [lattice.couplings[axis - absent] for axis in bonded]
        self.uniform_bonds = all(values.ndim == 0 and values == couplings[0] for values in couplings)
        couplings += [np.array(0.0)] * (3 - len(couplings))
        parameters = [lattice.field, *couplings]
        n_arrays = sum(values.ndim > 0 for values in parameters)
        check_memory(self.n_cells * (6 + 12 * n_arrays) + 32 * self.n_rows, "Sampling this lattice")
        self.exact = [self.arrange(values, np.float64) for values in parameters]
        self.rough = [self.arrange(values, np.float32) for values in parameters]
        self.uniform = self.uniform_bonds and not n_arrays
        # The error of a single-precision local field. A large site field errs by more, but where p is 0 or 1.
        self.rounding = 2.0**-18 * sum(max(values.max(), -values.min()) for values in couplings) + 1e-36
        self.adjacent_rows = self._adjacent_rows(wraps)
        self.slab_starts = self._slab_starts()
        self.sweep_ns = self.n_cells * (0.04 if self.uniform else 0.2)
        self.slab_bytes = self.n_cells * (1 + 4 * n_arrays) // (len(self.slab_starts) - 1)

    def by_rows(self, flat: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(flat.reshape(self._sides).transpose(self._axes)).reshape(-1, self.length)

    def by_sites(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self.shape).transpose(np.argsort(self._axes)).ravel()

    def arrange(self, values: np.ndarray, dtype: type[np.generic]) -> np.ndarray:
        """Values for the sites as cells: a single row, if there is one value for all (0-d)."""
        rows = self.by_rows(values) if values.ndim else np.full((1, self.length), values)
        cells = aligned_zeros((len(rows) + (values.ndim > 0), 2, self.pitch), dtype)
        cells[: len(rows), 0, : (self.length + 1) // 2] = rows[:, 0::2]
        cells[: len(rows), 1, : self.length // 2] = rows[:, 1::2]
        cells[: len(rows), 0, -1] = rows[:, -1]  # the cell just before the odd half
        return cells

    def free_cells(self, clamps: np.ndarray | None) -> np.ndarray:
        """Masks of the cells to update: each row's two halves, and then the last site if it must wait."""
        masks = -self.arrange(np.array(1) if clamps is None else clamps == 0, np.int8)
        free = aligned_zeros((len(masks), 3, self.pitch), np.int8)
        free[:, :2] = masks
        if self.wraps and self.length % 2:
            last = self.length // 2
            free[:, 2, last], free[:, 0, last] = masks[:, 0, last], 0
        return free

    @cached_property
    def all_free(self) -> np.ndarray:
        return self.free_cells(None)

    def _adjacent_rows(self, wraps: list[bool]) -> np.ndarray:
        """Each row's previous and next along the two other axes; `n_rows` beyond an open edge."""
        rows = np.arange(self.n_rows).reshape(self.shape[:2])
        adjacent = np.empty((*rows.shape, 4), dtype=np.int64)
        for column, (axis, shift, edge) in enumerate([(0, 1, 0), (0, -1, -1), (1, 1, 0), (1, -1, -1)]):
            adjacent[..., column] = np.roll(rows, shift, axis)
            if not wraps[axis]:
                np.moveaxis(adjacent[..., column], axis, 0)[edge] = self.n_rows
        return adjacent.reshape(-1, 4)

    def _slab_starts(self) -> np.ndarray:
        """Whole layers, in one slab or an even number of them, so that odd and even alternate in a ring."""
        n_layers, rows_per_layer, length = self.shape
        count = n_layers // -(-_SLAB_SITES // (rows_per_layer * length))
        count = max(count - count % 2, 1)
        return np.arange(count + 1) * n_layers // count * rows_per_layer


class LatticeChain(SpinChain):
    """Single-site updates on a lattice.

    Threads take strips of slabs. Each does many sweeps alone, leaving out one more slab at both ends with
    every step; then the wedges left between strips are filled in. So threads meet twice a round, rather than
    twice a sweep.
    """

    def __init__(self, layout: LatticeLayout, clamps: np.ndarray | None, seed: int):
        self._layout, self._n_slabs = layout, len(layout.slab_starts) - 1
        self._cells = aligned_zeros((layout.n_rows + 1, 2, layout.pitch), np.int8)
        free = layout.all_free if clamps is None else layout.free_cells(clamps)
        generators = aligned_zeros((self._n_slabs, spin_lattice.GENERATOR_WORDS), np.uint64)
        self._kernel = spin_lattice.LatticeChain(layout, self._cells, free, generators, seed)
        self.sweeps_per_round = sweeps_in_round(layout.sweep_ns / 4)

    def load(self, spins: np.ndarray) -> None:
        self._kernel.load(self._layout.by_rows(spins))

    def spins(self) -> np.ndarray:
        rows = np.empty((self._layout.n_rows, self._layout.length), dtype=np.int8)
        self._kernel.store(rows)
        return self._layout.by_sites(rows)

    def site_totals(self) -> np.ndarray:
        rows = self._totals[:-1].transpose(0, 2, 1).reshape(self._layout.n_rows, -1)
        return self._layout.by_sites(rows[:, : self._layout.length])

    def advance(self, betas: np.ndarray, measures: np.ndarray | None = None) -> None:
        n_strips = self._count_strips(len(betas))
        depth = self._n_slabs // n_strips // 4 if n_strips else len(betas)  # wedges must not meet
        for start in range(0, len(betas), depth):
            part = betas[start : start + depth]
            by_slab = None if measures is None else np.empty((len(part), self._n_slabs, 2))
            workspace = aligned_zeros((len(part) * spin_lattice.HEAT_BYTES,), np.uint8)
            self._kernel.begin(part, workspace, by_slab, None if measures is None else self._totals)
            if n_strips:
                self._run_strips(n_strips)
            else:
                self._kernel.run()
            if measures is not None and by_slab is not None:
                measures[start : start + depth] = by_slab.sum(axis=1)

    def _count_strips(self, n_sweeps: int) -> int:
        """As many as there are threads with enough to do; 0 to sweep plainly."""
        layout = self._layout
        for count in range(min(available_threads(), self._n_slabs // 4), 1, -1):
            depth = min(n_sweeps, self._n_slabs // count // 4)
            if layout.sweep_ns * depth / count > _SHORTEST_STRIP_NS:
                return count
        return int(self._n_slabs >= 16 and layout.slab_bytes * self._n_slabs > _CACHE_BYTES)

    def _run_strips(self, count: int) -> None:
        edges = [2 * (i * self._n_slabs // (2 * count)) for i in range(count + 1)]
        band = max(_CACHE_BYTES // self._layout.slab_bytes, 8)
        parallel_map(lambda strip: self._kernel.run_trapezoid(*strip, 1, band), list(pairwise(edges)))
        parallel_map(lambda edge: self._kernel.run_trapezoid(edge, edge, -1, band), edges[:-1])

    @cached_property
    def _totals(self) -> np.ndarray:
        return aligned_zeros(self._cells.shape, np.int32)
