from typing import Any

import numpy as np

from pgmfast._kernels.columns import Columns

BLOCK_SIZE: int

def refine(
    columns: Columns, variable: int, card: int, groups: np.ndarray, n_groups: int, table: np.ndarray
) -> int: ...
def describe_groups(
    groups: np.ndarray, weights: np.ndarray, rows: np.ndarray, totals: np.ndarray
) -> None: ...
def spread_over_rows(
    by_group: np.ndarray, groups: np.ndarray, weights: np.ndarray, start: int, by_row: np.ndarray
) -> None: ...

class Contexts:
    def __init__(
        self,
        layout: Any,
        columns: Columns,
        start: int,
        stop: int,
        starts: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
    ) -> None: ...
    def gather(self, row_weights: np.ndarray, groups: np.ndarray, table: np.ndarray) -> int: ...
    def evaluate(
        self, logs: np.ndarray, gradient: np.ndarray, chances: np.ndarray, cells: np.ndarray
    ) -> float: ...
