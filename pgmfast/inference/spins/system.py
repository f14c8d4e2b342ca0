"""Spins and their bonds as arrays: a `SpinGraph`, or a `SpinLattice` whose bonds are implicit.

Sites are numbered in C order. Where sites are clamped, `clamps` is a flat int8 array holding their spins,
with 0 for a free site.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map, split

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Bonds(NamedTuple):
    """Each coupled pair once, with a coupling that is not zero."""

    first: np.ndarray  # int32
    second: np.ndarray  # int32
    couplings: np.ndarray


class BondRows(NamedTuple):
    """Each site's bonds, in order of the neighbour: a compressed sparse matrix, as kernels take it."""

    starts: np.ndarray  # int64
    neighbours: np.ndarray  # int32
    couplings: np.ndarray


class SpinSystem(ABC):
    """What all algorithms may ask of a system."""

    def __init__(self, shape: tuple[int, ...], field: np.ndarray):
        self.shape, self.n_sites = shape, math.prod(shape)
        self.field = field  # one number (0-d), or an array of `shape`

    @property
    @abstractmethod
    def bonds(self) -> Bonds: ...

    @cached_property
    def flat_field(self) -> np.ndarray:
        return np.broadcast_to(self.field, self.shape).flatten()

    @cached_property
    def matrix(self) -> csr_array:
        """The symmetric matrix of couplings, with sorted indices."""
        from scipy.sparse import coo_array

        first, second, couplings = self.bonds
        half = coo_array((couplings, (first, second)), shape=(self.n_sites, self.n_sites)).tocsr()
        return half + half.T

    @cached_property
    def rows(self) -> BondRows:
        matrix = self.matrix
        return BondRows(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data
        )

    def log_score(self, spins: np.ndarray) -> np.ndarray:
        """The unnormalised log-probability of each row of a (states, sites) array."""
        first, second, couplings = self.bonds
        pairs = np.einsum("nb,b->n", spins[:, first] * spins[:, second], couplings)
        return pairs + np.einsum("ns,s->n", spins, self.flat_field)

    def log_scores(self, spins: np.ndarray) -> np.ndarray:
        """`log_score` for any number of states, a few at a time."""
        chunks = split(len(spins), 4 * self.n_sites)
        return np.concatenate(parallel_map(lambda chunk: self.log_score(spins[slice(*chunk)]), chunks))

    def without(self, clamps: np.ndarray | None) -> tuple[SpinSystem, float]:
        """The system of the free sites, and the log-score that the clamped ones contribute alone."""
        if clamps is None:
            return self, 0.0
        free = clamps == 0
        first, second, couplings = self.bonds
        inner = free[first] & free[second]
        position = np.cumsum(free, dtype=np.int32) - 1
        bonds = Bonds(position[first[inner]], position[second[inner]], couplings[inner])
        field = self.flat_field + self.matrix @ clamps
        return SpinGraph(field[free], bonds), float(self.log_score(clamps[None])[0])


class SpinGraph(SpinSystem):
    """Spins on any graph."""

    def __init__(self, field: np.ndarray, bonds: Bonds):
        super().__init__(field.shape, field)
        self._bonds = bonds

    @property
    def bonds(self) -> Bonds:
        return self._bonds

    def __reduce__(self) -> tuple[Any, ...]:
        return SpinGraph, (self.field, self.bonds)


class SpinLattice(SpinSystem):
    """Spins on a rectangular lattice of up to three axes.

    ``couplings[axis]`` is one number (0-d), or an array of `shape` whose entry joins that site to the next
    along the axis. On an open axis, the last layer of such an array is zero.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        field: np.ndarray,
        couplings: tuple[np.ndarray, ...],
        periodic: tuple[bool, ...],
    ):
        super().__init__(shape, field)
        self.couplings, self.periodic = couplings, periodic
        self.wraps = tuple(wrap and side > 1 for wrap, side in zip(periodic, shape))  # no site joins itself

    def pairs(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The two ends of every bond along `axis`, in the shape of `bond_shape`."""
        sites = np.arange(self.n_sites, dtype=np.int32).reshape(self.shape)
        part = self.bond_slices(axis)
        return sites[part], np.roll(sites, -1, axis)[part]

    def bond_slices(self, axis: int) -> tuple[slice, ...]:
        """The sites that have a next site along `axis`."""
        return (*[slice(None)] * axis, slice(None if self.wraps[axis] else -1))

    @cached_property
    def bonds(self) -> Bonds:
        check_memory(48 * self.n_sites * len(self.shape), "Listing the lattice's bonds")
        parts = []
        for axis, coupling in enumerate(self.couplings):
            values = np.broadcast_to(coupling, self.shape)[self.bond_slices(axis)]
            present = values != 0
            parts.append([array[present] for array in (*self.pairs(axis), values)])
        return Bonds(*map(np.concatenate, zip(*parts)))

    def log_score(self, spins: np.ndarray) -> np.ndarray:
        states = spins.reshape(-1, *self.shape)
        total = _weighted_sum(states, self.field)
        for axis, coupling in enumerate(self.couplings):
            products = states * np.roll(states, -1, axis + 1)
            if not self.wraps[axis]:
                np.moveaxis(products, axis + 1, 0)[-1] = 0
            total += _weighted_sum(products, coupling)
        return total

    def __reduce__(self) -> tuple[Any, ...]:
        return SpinLattice, (self.shape, self.field, self.couplings, self.periodic)


def fill_free(
    clamps: np.ndarray | None, values: np.ndarray, clamped: np.ndarray | float | None = None
) -> np.ndarray:
    """Spread the free sites' values (the last axis) over all sites; the rest get `clamped`, or their spin."""
    if clamps is None:
        return values
    whole = np.empty((*values.shape[:-1], len(clamps)), dtype=values.dtype)
    whole[...] = clamps if clamped is None else clamped
    whole[..., clamps == 0] = values
    return whole


def _weighted_sum(states: np.ndarray, weights: np.ndarray) -> np.ndarray:
    flat = states.reshape(len(states), math.prod(states.shape[1:]))
    return np.einsum("ns,s->n", flat, weights.ravel()) if weights.ndim else flat.sum(axis=1) * weights
