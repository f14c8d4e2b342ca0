"""The exact best state, by a minimum cut, of systems without frustration."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from pgmfast._kernels import min_cut
from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map
from pgmfast.inference.spins.system import Bonds, SpinGraph, SpinLattice, SpinSystem, fill_free

_STRIP_SITES = 2**14  # a strip of this size is solved in the cache


def best_state(system: SpinSystem, clamps: np.ndarray | None) -> np.ndarray | None:
    """The flat state of the highest score, or None if no change of signs makes all couplings attractive."""
    if isinstance(system, SpinLattice) and not any(system.wraps) and min(map(np.min, system.couplings)) >= 0:
        field = np.broadcast_to(system.field, system.shape).reshape(-1)
        return _cut_lattice(
            system, field if clamps is None else np.where(clamps, np.copysign(np.inf, clamps), field)
        )
    free, _ = system.without(clamps)
    signs = _attractive_signs(free)
    if signs is None:
        return None
    if (signs < 0).any():
        first, second, couplings = free.bonds
        free = SpinGraph(free.flat_field * signs, Bonds(first, second, abs(couplings)))
    return fill_free(clamps, _cut_graph(free) * signs)


def _attractive_signs(system: SpinSystem) -> np.ndarray | None:
    """Spins that satisfy every bond. They exist unless the bonds link some site's +1 to its own -1."""
    first, second, couplings = system.bonds
    n_sites = system.n_sites
    if (couplings > 0).all():
        return np.ones(n_sites, dtype=np.int8)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    up, partner = 2 * first.astype(np.int64), 2 * second.astype(np.int64) + (couplings < 0)
    ends = np.concatenate([up, up ^ 1]), np.concatenate([partner, partner ^ 1])
    links = coo_array((np.ones(len(ends[0])), ends), shape=(2 * n_sites, 2 * n_sites))
    parts = connected_components(links, directed=False)[1]
    signs = np.sign(parts[1::2] - parts[0::2]).astype(np.int8)
    return signs if signs.all() else None


def _cut_graph(system: SpinSystem) -> np.ndarray:
    if not len(system.bonds.first):
        return np.where(system.flat_field > 0, 1, -1).astype(np.int8)
    from scipy.sparse import csr_array

    starts, heads, couplings = system.rows
    numbered = csr_array((np.arange(len(heads)), heads, starts), shape=system.matrix.shape)
    rows = starts, heads, numbered.T.tocsr().data  # the transpose lists each arc's reverse
    cut = min_cut.MinCut(*_workspace(system.n_sites, len(heads), couplings), rows=rows)
    cut.plant(0, system.flat_field)
    cut.solve(0, system.n_sites, np.array([[0, system.n_sites]]), 0)
    return _read(cut, system.n_sites)


def _cut_lattice(lattice: SpinLattice, field: np.ndarray) -> np.ndarray:
    """Solve strips of whole layers side by side, then join neighbours in pairs until one is left."""
    shape, n_axes = lattice.shape, len(lattice.shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(n_axes)]
    memory, capacity, orphans = _workspace(lattice.n_sites, 2 * n_axes * lattice.n_sites)
    cut, layer = min_cut.MinCut(memory, capacity, orphans, strides), strides[0]

    def solve_strip(strip: tuple[int, int]) -> int:
        start, stop = strip
        _fill_capacities(lattice, capacity.reshape(*shape, n_axes, 2), start // layer, stop // layer)
        cut.plant(start, field[start:stop])
        return cut.solve(start, stop, np.array([strip]), 0)

    def join(cuts: list[int]) -> int:
        seams = [(seam - layer, seam + layer) for seam in cuts[1:-1]]
        return cut.solve(cuts[0], cuts[-1], np.array(seams, dtype=np.int64).reshape(-1, 2), time)

    cuts = [*range(0, lattice.n_sites, layer * max(_STRIP_SITES // layer, 16)), lattice.n_sites]
    time = max(parallel_map(solve_strip, list(pairwise(cuts))))
    while len(cuts) > 2:
        time = max(parallel_map(join, [cuts[i : i + 3] for i in range(0, len(cuts) - 1, 2)]))
        cuts = [*cuts[:-1:2], cuts[-1]]
    return _read(cut, lattice.n_sites)


def _fill_capacities(lattice: SpinLattice, capacity: np.ndarray, start: int, stop: int) -> None:
    """Set the forward and backward arcs of some layers. Arcs off the lattice keep no capacity."""
    for axis, coupling in enumerate(lattice.couplings):
        couplings = np.broadcast_to(coupling, lattice.shape)
        forward, backward = capacity[..., axis, 0], capacity[..., axis, 1]
        if axis == 0:
            forward[start : min(stop, len(forward) - 1)] = couplings[:-1][start:stop]
            backward[max(start, 1) : stop] = couplings[max(start, 1) - 1 : stop - 1]
        else:
            inner = np.moveaxis(couplings[start:stop], axis, -1)[..., :-1]
            np.moveaxis(forward[start:stop], axis, -1)[..., :-1] = inner
            np.moveaxis(backward[start:stop], axis, -1)[..., 1:] = inner


def _workspace(
    n_sites: int, n_arcs: int, capacity: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    check_memory((min_cut.SITE_BYTES + 4) * n_sites + 8 * n_arcs, "The graph cut")
    memory = np.empty(n_sites * min_cut.SITE_BYTES, dtype=np.uint8)
    return (
        memory,
        np.zeros(n_arcs) if capacity is None else capacity.copy(),
        np.empty(n_sites, dtype=np.int32),
    )


def _read(cut: min_cut.MinCut, n_sites: int) -> np.ndarray:
    spins = np.empty(n_sites, dtype=np.int8)
    cut.read(spins)
    return spins
