"""Spins as a factor graph, for the general engines. State 0 is the spin -1, and state 1 is +1."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.rows import Rows
from pgmfast.inference.exact import ExactEngine
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.inference.spins.system import SpinLattice, SpinSystem

SITE_SIGNS = np.array([-1.0, 1.0])
BOND_SIGNS = np.array([1.0, -1.0, -1.0, 1.0])

_HOPELESS_SIDE = 40


class SpinTables:
    """One factor for each free site, and then one for each bond between two of them."""

    def __init__(self, system: SpinSystem, clamps: np.ndarray | None = None):
        free, clamped_score = system.without(clamps)
        first, second, couplings = free.bonds
        check_memory(300 * (free.n_sites + len(first)), "Writing this model as tables")
        self.graph = spin_graph(free.n_sites, first, second)
        self.logs = np.append(np.outer(free.flat_field, SITE_SIGNS), np.outer(couplings, BOND_SIGNS))
        self.potentials = Potentials.from_logs(self.graph, self.logs)
        self.potentials.log_scale += clamped_score
        self.evidence = Evidence.empty(self.graph)
        self.problem = self.graph, self.potentials, self.evidence

    @cached_property
    def engine(self) -> ExactEngine:
        return ExactEngine(self.graph)

    def draw(self, n: int, seed: int) -> np.ndarray:
        """Exact draws of the free spins, as an (n, sites) int8 array."""
        columns = self.engine.sample(self.potentials, self.evidence, n, seed)
        codes = np.array(columns, dtype=np.int8).reshape(len(columns), n)
        return (codes + codes - 1).T


def spin_graph(n_sites: int, first: np.ndarray, second: np.ndarray) -> FactorGraph:
    sites = [(site,) for site in range(n_sites)]
    return FactorGraph([2] * n_sites, sites + list(zip(first.tolist(), second.tolist())))


def spin_rows(states: np.ndarray, weights: np.ndarray | None = None) -> Rows:
    """The rows of codes for a (states, sites) int8 array of spins, with 0 for a blank."""
    by_site = np.ascontiguousarray(states.T)
    codes = (by_site > 0).view(np.int8) - (by_site == 0).view(np.int8)
    return Rows(list(codes), [2] * len(codes), len(states), weights)


def least_table_bytes(system: SpinSystem, clamps: np.ndarray | None) -> float:
    """A quick lower bound on the largest table of exact inference: a k by k grid has treewidth k."""
    if not isinstance(system, SpinLattice) or len(system.shape) < 2:
        return 0
    axes = np.argsort(system.shape)[-2:].tolist()
    intact = np.ones(system.shape, dtype=bool) if clamps is None else clamps.reshape(system.shape) == 0
    for axis in axes:
        intact[system.bond_slices(axis)] &= np.broadcast_to(system.couplings[axis] != 0, system.shape)[
            system.bond_slices(axis)
        ]
    side = min(system.shape[axes[0]], _HOPELESS_SIDE)
    for axis in axes:
        blocks = np.moveaxis(intact, axis, 0)[: system.shape[axis] // side * side]
        intact = np.moveaxis(
            np.logical_and.reduce(blocks.reshape(-1, side, *blocks.shape[1:]), axis=1), 0, axis
        )
    return 8 * 2.0**side if intact.any() else 0
