"""Chains on any graph: Gibbs sweeps by tiles or site by site, and cluster updates.

Both kinds of sweep keep every site's local field, so that only a flip costs a pass over bonds. Those passes
write all over the graph, so they take one thread and are slow outside the cache. A large graph with many
flips therefore sums its local fields afresh, which reads the bonds in order and which threads can share.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise

import numpy as np

from pgmfast._kernels import spin_graph
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import available_threads, parallel_sum
from pgmfast.inference.factor_graph import starts_of
from pgmfast.inference.spins.chain import TILE, SpinChain, aligned_zeros, sweeps_in_round
from pgmfast.inference.spins.system import BondRows, Bonds, SpinSystem

_GROUP = 16  # tiles of one colour that are decided together
_FEWEST_SITES_PER_TILE = 6  # with emptier tiles, it is quicker to go site by site
_CACHED_LINKS = 2**21  # up to here, passes over the bonds of flips stay in the cache
_SCATTERED_LINK_COST = 4  # beyond it, such a link costs as much as this many that are read in order
_LINKS_PER_THREAD = 2**16  # fewer do not pay for waking one


class TileLayout:
    """Sites given places by colour and then by falling degree, so that the 64 of a tile share no bond.

    From ``starts[place]`` on, `links` holds each bond's other place and its coupling in whole quanta.
    """

    def __init__(self, system: SpinSystem, colours: np.ndarray):
        self.system, self.rows = system, system.rows
        check_memory(24 * len(self.rows.couplings) + 64 * system.n_sites, "Sampling this graph")
        degrees = np.diff(self.rows.starts)
        self._place_sites(colours, degrees)
        self.starts = starts_of(self.arrange(degrees, np.int64))
        strongest = abs(self.rows.couplings).max(initial=1e-20)
        self.quantum = _quantum(self.rows)
        self.rounding_per_bond = self.quantum + strongest * 2**-21
        self.links = np.empty((len(self.rows.couplings) + 1, 2), dtype=np.int32)  # never empty
        spin_graph.fill_links(self)
        self.field = self.arrange(system.flat_field, np.float64)
        self.rough_field = self.arrange(system.flat_field, np.float32)
        first, second, couplings = system.bonds
        self.bonds = Bonds(self.places[first], self.places[second], couplings)

    def arrange(self, values: np.ndarray, dtype: type[np.generic]) -> np.ndarray:
        arranged = aligned_zeros(self.sites.shape, dtype)
        arranged[self.places] = values
        return arranged

    def shares(self, n_threads: int) -> list[list[tuple[int, int]]]:
        """For each colour, ranges of groups that have about equal work."""
        work = self.starts[self.group_starts * TILE] + 2 * TILE * self.group_starts
        shares = []
        for first, stop in pairwise(self.colour_starts):
            count = int(np.clip((work[stop] - work[first]) // _LINKS_PER_THREAD, 1, n_threads))
            cuts = np.searchsorted(work, np.linspace(work[first], work[stop], count + 1))
            shares.append(list(pairwise(cuts.tolist())))
        return shares

    def _place_sites(self, colours: np.ndarray, degrees: np.ndarray) -> None:
        keys = colours * (degrees.max() + 1) + (degrees.max() - degrees)
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        sizes = np.bincount(colours)
        tiles = starts_of(-(-sizes // TILE))
        places = np.arange(len(order)) + np.repeat((tiles * TILE - starts_of(sizes))[:-1], sizes)
        self.places, self.sites = (
            np.empty(len(order), dtype=np.int32),
            np.zeros(tiles[-1] * TILE, dtype=np.int64),
        )
        self.places[order], self.sites[places] = places, order
        groups = [np.arange(start, stop, _GROUP) for start, stop in pairwise(tiles)]
        self.group_starts = np.concatenate([*groups, tiles[-1:]])
        self.colour_starts = starts_of(np.array([len(own) for own in groups])).tolist()  # in groups


def tile_layout(system: SpinSystem) -> TileLayout | None:
    """The layout for `TileChain`, or None where `FlipChain` is the faster."""
    if _is_dense(system):
        return None
    starts, neighbours, _ = system.rows
    colours = np.empty(system.n_sites, dtype=np.int32)
    spin_graph.colour_greedily(starts, neighbours, colours, np.full(np.diff(starts).max() + 2, -1))
    n_tiles = (-(-np.bincount(colours) // TILE)).sum()
    return TileLayout(system, colours) if system.n_sites >= _FEWEST_SITES_PER_TILE * n_tiles else None


def _is_dense(system: SpinSystem) -> bool:
    """Whether vectors over a full row beat a pass over its bonds."""
    return 16 * len(system.bonds.first) > system.n_sites**2


def _quantum(rows: BondRows) -> float:
    """The unit of rounded couplings, in which twice any site's sum fits in 32 bits."""
    return max(np.diff(rows.starts).max(), 1) * abs(rows.couplings).max(initial=1e-20) / 2**29


class FlipLayout:
    """From ``starts[site]`` on, its `couplings` in whole quanta: if `dense`, a full row in whole vectors."""

    def __init__(self, system: SpinSystem):
        self.rows, self.dense, self.quantum = system.rows, _is_dense(system), _quantum(system.rows)
        self.starts, self.couplings = self.rows.starts, (self.rows.couplings / self.quantum).astype(np.int32)
        n_sites, degrees = system.n_sites, np.diff(self.starts)
        self.doubt = int(degrees.max()) + 2  # bounds the quanta lost in rounding a site's bonds and threshold
        if self.dense:
            check_memory(4 * n_sites**2, "Sampling this graph")
            full = aligned_zeros((n_sites, n_sites + -n_sites % 16), np.int32)
            full[np.repeat(np.arange(n_sites), degrees), self.rows.neighbours] = self.couplings
            self.starts, self.couplings = np.arange(n_sites + 1) * full.shape[1], full.ravel()


class _GraphChain(SpinChain):
    _kernel: spin_graph.GraphChain
    _spins: np.ndarray
    _places: np.ndarray | slice = slice(None)  # where each site lies in `_spins`

    def load(self, spins: np.ndarray) -> None:
        self._spins[self._places] = spins
        self._kernel.prepare()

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
    """Single-site updates, one at a time, for small or dense graphs."""

    def __init__(self, system: SpinSystem, layout: FlipLayout, clamps: np.ndarray | None, seed: int):
        common = self._in_site_order(system, clamps, seed)
        self._kernel = spin_graph.FlipChain(common, layout, aligned_zeros((system.n_sites + 15,), np.int32))
        self.sweeps_per_round = sweeps_in_round(3 * system.n_sites + 0.1 * len(system.rows.couplings))


class TileChain(_GraphChain):
    """Single-site updates, 64 at a time, for sparse graphs."""

    _kernel: spin_graph.TileChain

    def __init__(self, layout: TileLayout, clamps: np.ndarray | None, seed: int):
        self._places, self._spins = layout.places, aligned_zeros(layout.sites.shape, np.int8)
        free = layout.arrange(_free(layout.system, clamps), np.int8)
        common = self._spins, free, layout.field, layout.bonds, seed
        generators = aligned_zeros((layout.colour_starts[-1], spin_graph.GENERATOR_WORDS), np.uint64)
        quanta = aligned_zeros(free.shape, np.int32)
        self._layout, self._kernel = layout, spin_graph.TileChain(common, layout, quanta, generators, seed)
        self.sweeps_per_round = sweeps_in_round(len(free) + 0.3 * len(layout.links))

    def advance(self, betas: np.ndarray, measures: np.ndarray | None = None) -> None:
        if len(self._layout.links) <= _CACHED_LINKS:
            super().advance(betas, measures)
            return
        shares = self._layout.shares(available_threads())
        speed = _SCATTERED_LINK_COST * max(map(len, shares))
        for sweep, beta in enumerate(betas):
            if self._kernel.n_flips * speed < len(self._spins):
                super().advance(betas[sweep, None], None if measures is None else measures[sweep, None])
            else:
                record = () if measures is None else (measures[sweep], self._totals)
                self._kernel.end_redrawing(sum(self._redraw(colour, beta) for colour in shares), *record)

    def _redraw(self, colour: list[tuple[int, int]], beta: float) -> int:
        return parallel_sum(lambda share: self._kernel.redraw(*share, beta), colour)


class ClusterChain(_GraphChain):
    """Swendsen-Wang updates, each of which counts as a sweep."""

    def __init__(self, system: SpinSystem, clamps: np.ndarray | None, seed: int):
        n_sites, n_bonds = system.n_sites, len(system.bonds.first)
        work = np.empty(n_sites, dtype=np.int32), np.empty(n_sites), np.empty(n_bonds)
        self._kernel = spin_graph.ClusterChain(self._in_site_order(system, clamps, seed), *work)
        self.sweeps_per_round = sweeps_in_round(3 * (n_sites + n_bonds))


def _free(system: SpinSystem, clamps: np.ndarray | None) -> np.ndarray:
    return np.full(system.n_sites, -1, dtype=np.int8) if clamps is None else abs(clamps) - 1
