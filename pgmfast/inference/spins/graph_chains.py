"""Chains on any graph: Gibbs sweeps by tiles or by flips, and cluster updates."""

from __future__ import annotations

from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from pgmfast._kernels import spin_graph
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import available_threads, parallel_map
from pgmfast.inference.spins.chain import (
    SpinChain,
    aligned_zeros,
    generators,
    rounding_bound,
    sweeps_in_round,
)
from pgmfast.inference.spins.system import BondRows, Bonds, SpinSystem

_TILE = 64
_GROUP = 16  # tiles that share a generator
_MOST_BONDS_PER_SITE = 64  # beyond this, padding included, it is cheaper to pay only for flips
_SHORTEST_SHARE_NS = 6e4  # less work than this does not pay for a thread


class TileLayout:
    """Sites given places by colour and then by degree, so that tiles of 64 share no bond and waste little.

    Row ``tile_starts[t] + k`` of `neighbours` and `rough_couplings` holds the k-th bonds of tile t's sites.
    """

    def __init__(self, system: SpinSystem):
        self.system, self.rows = system, system.rows
        degrees = np.diff(self.rows.starts)
        colours = np.empty(system.n_sites, dtype=np.int32)
        spin_graph.colour_greedily(
            self.rows.starts, self.rows.neighbours, colours, np.full(degrees.max() + 2, -1)
        )
        keys = colours * (degrees.max() + 1) + (degrees.max() - degrees)
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        sizes = np.bincount(colours)
        n_tiles = -(-sizes // _TILE)
        first_tiles = np.cumsum(n_tiles) - n_tiles
        places = np.arange(system.n_sites) + np.repeat(
            first_tiles * _TILE - (np.cumsum(sizes) - sizes), sizes
        )
        self.places = np.empty(system.n_sites, dtype=np.int32)
        self.places[order] = places
        self.sites = np.zeros(n_tiles.sum() * _TILE, dtype=np.int64)
        self.sites[places] = order
        self.tile_starts = np.append(0, np.cumsum(degrees[self.sites[::_TILE]]))
        groups = [np.arange(first, first + count, _GROUP) for first, count in zip(first_tiles, n_tiles)]
        self.group_starts = np.append(np.concatenate(groups), n_tiles.sum())
        self.colour_starts = np.cumsum([0, *map(len, groups)]).tolist()  # in groups
        self.n_bonds = int(self.tile_starts[-1]) * _TILE
        self.sweep_ns = 0.2 * (self.n_bonds + len(self.sites))

    def pays_off(self) -> bool:
        return self.n_bonds + len(self.sites) <= _MOST_BONDS_PER_SITE * self.system.n_sites

    def fill(self) -> None:
        check_memory(8 * self.n_bonds, "Sampling this graph")
        self.neighbours = aligned_zeros((self.tile_starts[-1], _TILE), np.int32)
        self.rough_couplings = aligned_zeros(self.neighbours.shape, np.float32)
        spin_graph.fill_tiles(self)
        self.field = self.arrange(self.system.flat_field, np.float64)
        self.rough_field = self.arrange(self.system.flat_field, np.float32)
        most = int(np.diff(self.tile_starts).max())
        self.rounding = rounding_bound(most, most * abs(self.rows.couplings).max(initial=0))
        first, second, couplings = self.system.bonds
        self.bonds = Bonds(self.places[first], self.places[second], couplings)

    def arrange(self, values: np.ndarray, dtype: type[np.generic]) -> np.ndarray:
        arranged = aligned_zeros(self.sites.shape, dtype)
        arranged[self.places] = values
        return arranged


def tile_layout(system: SpinSystem) -> TileLayout | None:
    """The layout for `TileChain`, or None where `FlipChain` is the faster."""
    most = min(_MOST_BONDS_PER_SITE, system.n_sites / 16)
    if system.n_sites < 2 * _TILE or 2 * len(system.bonds.first) > most * system.n_sites:
        return None
    layout = TileLayout(system)
    if not layout.pays_off():
        return None
    layout.fill()
    return layout


def flip_rows(system: SpinSystem) -> BondRows:
    """The rows for `FlipChain`: in a dense graph, full, padded to whole vectors, and with no neighbours."""
    n_sites = system.n_sites
    if 8 * len(system.rows.couplings) <= n_sites**2:
        return system.rows
    check_memory(16 * n_sites**2, "Sampling this graph")
    full = aligned_zeros((n_sites, n_sites + -n_sites % 8), np.float64)
    full[:, :n_sites] = system.matrix.toarray()
    return BondRows(np.arange(n_sites + 1) * full.shape[1], np.empty(0, dtype=np.int32), full.ravel())


class _GraphChain(SpinChain):
    _kernel: spin_graph.GraphChain
    _spins: np.ndarray
    _places: np.ndarray | slice = slice(None)  # where each site lies in `_spins`

    def load(self, spins: np.ndarray) -> None:
        self._spins[self._places] = spins

    def spins(self) -> np.ndarray:
        return self._spins[self._places].copy()

    def site_totals(self) -> np.ndarray:
        return self._totals[self._places]

    def advance(self, betas: np.ndarray, measures: np.ndarray | None = None) -> None:
        self._kernel.run(betas, measures, None if measures is None else self._totals)

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.zeros(len(self._spins), dtype=np.int32)

    def _in_site_order(self, system: SpinSystem, clamps: np.ndarray | None, seed: int) -> spin_graph.Common:
        self._spins = np.zeros(system.n_sites, dtype=np.int8)
        return self._spins, _free(system, clamps), system.flat_field, system.bonds, seed


class FlipChain(_GraphChain):
    """Single-site updates that keep every local field, for small or dense graphs."""

    def __init__(self, system: SpinSystem, rows: BondRows, clamps: np.ndarray | None, seed: int):
        common = self._in_site_order(system, clamps, seed)
        self._kernel = spin_graph.FlipChain(common, *rows, aligned_zeros((system.n_sites + 7,), np.float64))
        self.sweeps_per_round = sweeps_in_round(3 * system.n_sites + 0.1 * len(system.rows.couplings))


class TileChain(_GraphChain):
    """Single-site updates by colour, for large sparse graphs. Threads share each colour."""

    _kernel: spin_graph.TileChain

    def __init__(self, layout: TileLayout, clamps: np.ndarray | None, seed: int):
        self._layout, self._places = layout, layout.places
        self._spins = aligned_zeros(layout.sites.shape, np.int8)
        free = layout.arrange(_free(layout.system, clamps), np.int8)
        common = self._spins, free, layout.field, layout.bonds, seed
        self._kernel = spin_graph.TileChain(common, layout, generators(layout.colour_starts[-1]), seed)
        self.sweeps_per_round = sweeps_in_round(layout.sweep_ns)

    def advance(self, betas: np.ndarray, measures: np.ndarray | None = None) -> None:
        colours = [self._shares(*groups) for groups in pairwise(self._layout.colour_starts)]
        if max(map(len, colours)) == 1:
            super().advance(betas, measures)
            return
        for sweep, beta in enumerate(betas):
            for shares in colours:
                parallel_map(partial(self._update_share, beta), shares)
            self._kernel.end_sweep(*(() if measures is None else (measures[sweep], self._totals)))

    def _shares(self, start: int, stop: int) -> list[tuple[int, int]]:
        """One colour's groups, cut so that threads get equally many bonds."""
        layout = self._layout
        tiles = layout.group_starts[start : stop + 1]
        work = (layout.tile_starts[tiles] + tiles) * (0.2 * _TILE)
        count = int(min(available_threads(), max((work[-1] - work[0]) // _SHORTEST_SHARE_NS, 1)))
        cuts = start + np.searchsorted(work, np.linspace(work[0], work[-1], count + 1)[1:-1])
        return list(pairwise([start, *cuts.tolist(), stop]))

    def _update_share(self, beta: float, share: tuple[int, int]) -> None:
        self._kernel.update_groups(*share, beta)


class ClusterChain(_GraphChain):
    """Swendsen-Wang updates, each of which counts as a sweep."""

    def __init__(self, system: SpinSystem, clamps: np.ndarray | None, seed: int):
        n_sites, n_bonds = system.n_sites, len(system.bonds.first)
        work = np.empty(n_sites, dtype=np.int32), np.empty(n_sites), np.empty(n_bonds)
        self._kernel = spin_graph.ClusterChain(self._in_site_order(system, clamps, seed), *work)
        self.sweeps_per_round = sweeps_in_round(3 * (n_sites + n_bonds))


def _free(system: SpinSystem, clamps: np.ndarray | None) -> np.ndarray:
    return np.full(system.n_sites, -1, dtype=np.int8) if clamps is None else abs(clamps) - 1
