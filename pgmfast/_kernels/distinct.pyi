from collections.abc import Sequence

import numpy as np

from pgmfast._kernels.columns import Columns

class RowSet:
    size: int
    def __init__(self, columns: Columns, cards: Sequence[int]) -> None: ...
    def add(
        self, weights: np.ndarray | None, start: int, stop: int, entries: np.ndarray | None = None
    ) -> None: ...
    def result(self) -> tuple[np.ndarray, np.ndarray]: ...
