"""Chains for one system: which kind to use, and runs of a single chain."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.options import check_choice
from pgmfast.core.progress import Progress
from pgmfast.core.random import draw_seed
from pgmfast.inference.spins.chain import SpinChain
from pgmfast.inference.spins.graph_chains import (
    ClusterChain,
    FlipChain,
    FlipLayout,
    TileChain,
    TileLayout,
    tile_layout,
)
from pgmfast.inference.spins.lattice_chain import LatticeChain, LatticeLayout
from pgmfast.inference.spins.system import SpinLattice, SpinSystem


class Simulation(NamedTuple):
    """What `Ising.simulate` gathered."""

    spins: np.ndarray
    """The last state."""
    energy: np.ndarray
    """After each measured sweep, minus the log-score: for the whole system, and whatever `beta` was."""
    magnetization: np.ndarray
    """After each measured sweep, the mean spin."""
    site_means: np.ndarray
    """Each site's mean spin over the measured sweeps."""


class SpinSampler:
    """Starts chains, which share the layouts that it keeps."""

    def __init__(self, system: SpinSystem):
        self.system = system

    def start(
        self, update: str, init: np.ndarray | None, clamps: np.ndarray | None, rng: np.random.Generator
    ) -> SpinChain:
        """A chain of ``"site"`` or ``"cluster"`` updates, at `init` or else at a random state."""
        check_choice("update", update, ["site", "cluster"])
        n_sites, seed = self.system.n_sites, draw_seed(rng)
        chain: SpinChain
        if update == "cluster":
            chain = ClusterChain(self.system, clamps, seed)
        elif self._lattice_layout:
            chain = LatticeChain(self._lattice_layout, clamps, seed)
        elif self._tile_layout:
            chain = TileChain(self._tile_layout, clamps, seed)
        else:
            chain = FlipChain(self.system, self._flip_layout, clamps, seed)
        if init is None:
            bits = np.unpackbits(np.frombuffer(rng.bytes(n_sites // 8 + 1), np.uint8), count=n_sites)
            init = (bits + bits).view(np.int8) - 1
        chain.load(init if clamps is None else np.where(clamps, clamps, init))
        return chain

    def simulate(self, chain: SpinChain, betas: np.ndarray, burn_in: int) -> Simulation:
        """Run a new chain, measuring all but the first `burn_in` sweeps."""
        shape, n_measured = self.system.shape, len(betas) - burn_in
        check_memory(32 * n_measured + 16 * self.system.n_sites, "Recording these sweeps")
        measures = np.empty((n_measured, 2))
        with Progress("Sampling", len(betas), "sweep") as progress:
            chain.run(betas[:burn_in], progress)
            chain.run(betas[burn_in:], progress, measures)
        site_means = chain.site_totals().reshape(shape) / n_measured
        return Simulation(
            chain.spins().reshape(shape), -measures[:, 0], measures[:, 1] / site_means.size, site_means
        )

    @cached_property
    def _lattice_layout(self) -> LatticeLayout | None:
        return LatticeLayout(self.system) if isinstance(self.system, SpinLattice) else None

    @cached_property
    def _tile_layout(self) -> TileLayout | None:
        return tile_layout(self.system)

    @cached_property
    def _flip_layout(self) -> FlipLayout:
        return FlipLayout(self.system)
