from collections.abc import Sequence

import numpy as np

SITE_BYTES: int

class MinCut:
    def __init__(
        self,
        memory: np.ndarray,
        capacity: np.ndarray,
        orphans: np.ndarray,
        strides: Sequence[int] = (),
        rows: tuple[np.ndarray, ...] | None = None,
    ) -> None: ...
    def plant(self, start: int, field: np.ndarray) -> None: ...
    def solve(self, start: int, stop: int, active: np.ndarray, time: int) -> int: ...
    def read(self, spins: np.ndarray) -> None: ...
