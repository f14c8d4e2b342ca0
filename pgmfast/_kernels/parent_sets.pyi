import numpy as np

class ParentSets:
    n: int
    tolerance: float
    def __init__(self, n: int, tolerance: float) -> None: ...
    def add(
        self,
        children: np.ndarray,
        parents: np.ndarray,
        scores: np.ndarray,
        neighbours: np.ndarray,
        n_shares: int,
        share: int,
    ) -> None: ...
    def take_wanted(self, most_tried: int) -> tuple[list[int], list[tuple[int, ...]], list[float]]: ...
    def parents_at(self, child: int, rank: int) -> tuple[int, ...]: ...
