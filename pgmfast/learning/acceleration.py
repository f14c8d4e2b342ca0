"""Extrapolation of a fixed-point iteration, by Anderson's method."""

from __future__ import annotations

import numpy as np

_MEMORY = 8


class Accelerator:
    """Proposes where the iteration ``x -> M(x)`` is heading, from its latest steps."""

    def __init__(self) -> None:
        self.images: list[np.ndarray] = []
        self.residuals: list[np.ndarray] = []

    def accept(self, point: np.ndarray, image: np.ndarray) -> None:
        self.images = [*self.images[-_MEMORY:], image]
        self.residuals = [*self.residuals[-_MEMORY:], image - point]

    def reject(self) -> None:
        self.images, self.residuals = [], []

    def propose(self) -> np.ndarray | None:
        if len(self.images) < 2:
            return None
        weights = np.linalg.lstsq(np.diff(self.residuals, axis=0).T, self.residuals[-1], rcond=1e-6)[0]
        return self.images[-1] - weights @ np.diff(self.images, axis=0)
