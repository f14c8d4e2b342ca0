"""Seeds. Kernels take one 64-bit seed and derive a stream for each chunk, chain or row from it."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

RandomLike: TypeAlias = "int | np.random.Generator | np.random.RandomState | np.random.SeedSequence | None"


def as_generator(rng: RandomLike) -> np.random.Generator:
    """The generator for an `rng` or `random_state` argument."""
    if isinstance(rng, np.random.RandomState):
        rng = int(rng.randint(2**63, dtype=np.int64))
    return np.random.default_rng(rng)


def draw_seed(rng: RandomLike) -> int:
    """A seed for a kernel."""
    return int(as_generator(rng).integers(2**63))
