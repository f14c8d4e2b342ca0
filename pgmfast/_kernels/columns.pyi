from collections.abc import Iterable

import numpy as np

class Columns:
    n_columns: int
    n_rows: int
    def __init__(self, arrays: Iterable[np.ndarray | None], n_rows: int) -> None: ...
    @staticmethod
    def of_row(codes: np.ndarray) -> Columns: ...
