"""Draws and marginals from several chains, which run until they agree and are then thinned as they need."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.parallel import parallel_map
from pgmfast.core.progress import Progress
from pgmfast.inference.diagnostics import Diagnostics
from pgmfast.inference.spins.sampler import SpinSampler
from pgmfast.inference.spins.system import SpinLattice

_N_CHAINS = 4
_SHORTEST_WARM_UP = 32
_LONGEST_WARM_UP = 2**13
_WARM_UP_UPDATES = 2**28  # per chain, of a site or a bond; on a large system this ends the warm-up first
_TIMES_PER_WARM_UP = 10  # a shorter series cannot tell its own autocorrelation time
_R_HAT_LIMIT = 1.1
_THREADED_SITES = 2**13
_SLICE_UPDATES = 2**22  # work between looks at Ctrl-C


class EstimatedArray(np.ndarray):
    """An array that came from an approximate method. What is computed from it is a plain array."""

    diagnostics: Diagnostics | None = None

    @classmethod
    def of(cls, values: np.ndarray, diagnostics: Diagnostics) -> EstimatedArray:
        array = values.view(cls)
        array.diagnostics = diagnostics
        return array

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self.diagnostics)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _Walker:
    """A chain whose step is a cluster update, if asked for, and some single-site sweeps.

    Clusters cross between the phases that trap single sites, and sweeps relax what a field pins.
    """

    def __init__(
        self,
        sampler: SpinSampler,
        method: str,
        init: np.ndarray | None,
        clamps: np.ndarray | None,
        rng: np.random.Generator,
    ):
        self.sites = sampler.start("site", init, clamps, rng)
        self.clusters = sampler.start("cluster", init, clamps, rng) if method == "cluster" else None
        self.betas = np.ones(16 if isinstance(sampler.system, SpinLattice) else 4)  # about equally long

    def step(self, measures: np.ndarray | None = None) -> None:
        if self.clusters:
            self.clusters.load(self.sites.spins())
            self.clusters.advance(self.betas[:1])
            self.sites.load(self.clusters.spins())
        self.sites.run(self.betas[1:])
        self.sites.advance(self.betas[:1], measures)


class Ensemble:
    """Warmed-up chains, from ordered and from random starts. `method` is ``"cluster"`` or ``"gibbs"``."""

    def __init__(
        self, sampler: SpinSampler, method: str, clamps: np.ndarray | None, rng: np.random.Generator
    ):
        self._n_sites, self._method = sampler.system.n_sites, method
        up = np.ones(self._n_sites, dtype=np.int8)
        self._walkers = [_Walker(sampler, method, init, clamps, rng) for init in (up, -up, None, None)]
        self._step_updates = 3 * self._n_sites + 500
        self._n_steps = 0
        self._warm_up()

    def draw(self, n: int) -> tuple[np.ndarray, Diagnostics]:
        """Nearly independent flat states."""
        check_memory(n * self._n_sites, f"{n:,} states")
        draws = np.empty((n, self._n_sites), dtype=np.int8)
        spacing = self._spacing()

        def advance(chain: int, step: int) -> None:
            row = step // spacing * _N_CHAINS + chain
            if row < n:
                self._walkers[chain].step()
                if (step + 1) % spacing == 0:
                    draws[row] = self._walkers[chain].sites.spins()

        self._run(advance, -(-n // _N_CHAINS) * spacing)
        return draws, self._report(n * spacing)

    def marginals(self, n_samples: int) -> tuple[np.ndarray, Diagnostics]:
        """P(+1) at each site, over about `n_samples` steps. Errors come from the spread of batches."""
        n_batches, measures = 4, np.empty((_N_CHAINS, 1, 2))
        length = -(-n_samples // (_N_CHAINS * n_batches))
        sums, squares = np.zeros(self._n_sites), np.zeros(self._n_sites)
        for _ in range(n_batches):
            before = [walker.sites.site_totals().copy() for walker in self._walkers]
            self._run(lambda chain, _: self._walkers[chain].step(measures[chain]), length)
            for walker, earlier in zip(self._walkers, before):
                chances = (walker.sites.site_totals() - earlier + length) / (2 * length)
                sums += chances
                squares += chances**2
        count = _N_CHAINS * n_batches
        errors = np.sqrt(np.maximum(squares / count - (sums / count) ** 2, 0) / (count - 1))
        return sums / count, replace(self._report(count * length), standard_errors=errors)

    def _warm_up(self) -> None:
        """Double the run until its latest half shows that the chains agree and forget quickly."""
        longest = max(min(_LONGEST_WARM_UP, _WARM_UP_UPDATES // self._step_updates), 8 * _SHORTEST_WARM_UP)
        length = _SHORTEST_WARM_UP
        self._run(lambda chain, _: self._walkers[chain].step(), length)
        while True:
            self._r_hat, self._time = mixing(self._trace(length))
            self._mixed = self._r_hat < _R_HAT_LIMIT and _TIMES_PER_WARM_UP * self._time <= length
            length *= 2
            if self._mixed or length > longest:
                return

    def _trace(self, length: int) -> np.ndarray:
        """Each chain's log-score, sum of spins, and overlap with one state, which shows glassy traps."""
        series = np.empty((_N_CHAINS, length, 3))
        reference = self._walkers[-1].sites.spins()

        def advance(chain: int, step: int) -> None:
            walker = self._walkers[chain]
            walker.step(series[chain, step, None, :2])
            agreeing = np.count_nonzero(walker.sites.spins() == reference)
            series[chain, step, 2] = abs(2 * agreeing - self._n_sites)

        self._run(advance, length)
        return series

    def _run(self, advance: Callable[[int, int], None], n_steps: int) -> None:
        """Call ``advance(chain, step)`` for every step of every chain."""

        def run_slice(chain: int) -> None:
            for step in steps:
                advance(chain, step)

        size = max(_SLICE_UPDATES // self._step_updates, 1)
        with Progress("Sampling", n_steps) as progress:
            for start in range(0, n_steps, size):
                steps = range(start, min(start + size, n_steps))
                parallel_map(
                    run_slice, range(_N_CHAINS), max_threads=1 if self._n_sites < _THREADED_SITES else None
                )
                progress.advance(len(steps))
        self._n_steps += n_steps

    def _spacing(self) -> int:
        """Steps between draws: enough to leave a correlation of a few per cent, if the chains mix at all."""
        return math.ceil(1.5 * self._time) if self._mixed else _SHORTEST_WARM_UP

    def _report(self, n_steps_used: int) -> Diagnostics:
        problem = (
            f"after {self._n_steps:,} steps the chains have R-hat {self._r_hat:.3g} and an autocorrelation "
            f"time of at least {self._time:.3g} steps"
        )
        report = Diagnostics(
            self._method,
            self._mixed,
            self._n_steps,
            r_hat=self._r_hat,
            effective_sample_size=n_steps_used / max(self._time, self._spacing() / 1.5),
            problems=() if self._mixed else (problem,),
        )
        report.warn()
        return report


def mixing(series: np.ndarray) -> tuple[float, float]:
    """The worst R-hat and integrated autocorrelation time in a (chains, steps, statistics) array."""
    length = series.shape[1]
    spread = np.ptp(series, axis=(0, 1))
    varying = spread > 1e-12 * abs(series).max(axis=(0, 1))
    series = series[..., varying] / spread[varying]
    means = series.mean(axis=1, keepdims=True)
    power = abs(np.fft.rfft(series - means, 2 * length, axis=1)) ** 2
    covariances = np.fft.irfft(power, axis=1)[:, :length].mean(axis=0) / length
    within, between = covariances[0], means[:, 0].var(axis=0, ddof=1)
    correlations = (covariances + between) / (within + between)
    positive = np.logical_and.accumulate(correlations > 0.02, axis=0)  # later lags are mostly noise
    times = 2 * (correlations * positive).sum(axis=0) - 1
    r_hats = np.sqrt((within + between) / np.maximum(within, 1e-300))
    return float(r_hats.max(initial=1)), float(times.max(initial=1))
