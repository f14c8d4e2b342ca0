from typing import Any

import numpy as np

HEAT_BYTES: int
GENERATOR_WORDS: int

class LatticeChain:
    def __init__(
        self, layout: Any, cells: np.ndarray, free: np.ndarray, generators: np.ndarray, seed: int
    ) -> None: ...
    def load(self, spins: np.ndarray) -> None: ...
    def store(self, spins: np.ndarray) -> None: ...
    def begin(
        self,
        betas: np.ndarray,
        workspace: np.ndarray,
        measures: np.ndarray | None = None,
        totals: np.ndarray | None = None,
    ) -> None: ...
    def run(self) -> None: ...
    def run_trapezoid(self, start: int, stop: int, slope: int, band: int) -> None: ...
