"""What every Markov chain over spins offers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from pgmfast.core.progress import Progress

TILE = 64  # the spins that kernels decide at once
ROUND_NS = 5e7  # sweeps run in rounds of about this length, between which Ctrl-C is seen


class SpinChain(ABC):
    """A state that sweeps move. States go in and out as flat int8 arrays in the order of the sites."""

    sweeps_per_round: int

    @abstractmethod
    def load(self, spins: np.ndarray) -> None:
        """Take a state, which agrees with the chain's clamps."""

    @abstractmethod
    def spins(self) -> np.ndarray:
        """A copy of the state."""

    @abstractmethod
    def advance(self, betas: np.ndarray, measures: np.ndarray | None = None) -> None:
        """One sweep per inverse temperature: at least one, and at most `sweeps_per_round`.

        With `measures`, its rows get each sweep's log-score and sum of spins, and `site_totals` grow.
        """

    @abstractmethod
    def site_totals(self) -> np.ndarray:
        """Each site's sum of spins over the measured sweeps."""

    def run(
        self, betas: np.ndarray, progress: Progress | None = None, measures: np.ndarray | None = None
    ) -> None:
        """`advance`, for any number of sweeps."""
        for start in range(0, len(betas), self.sweeps_per_round):
            part = slice(start, start + self.sweeps_per_round)
            self.advance(np.ascontiguousarray(betas[part]), None if measures is None else measures[part])
            if progress:
                progress.advance(len(betas[part]))


def sweeps_in_round(ns_per_sweep: float) -> int:
    return int(min(max(ROUND_NS / (ns_per_sweep + 1), 1), 2**14))


def aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, dtype=np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
