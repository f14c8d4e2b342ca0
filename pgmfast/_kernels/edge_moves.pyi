from collections.abc import Container

import numpy as np

class MovingGraph:
    edges: np.ndarray
    favourites: np.ndarray
    fingerprint: int
    def __init__(self, edges: np.ndarray) -> None: ...
    def stays_acyclic(self, child: int, parent: int, flip: bool) -> bool: ...
    def toggle(self, child: int, parent: int) -> None: ...
    def best_move(
        self, gains: np.ndarray, floor: float, tolerance: float, recent: Container[int]
    ) -> tuple[int, int, bool] | None: ...
