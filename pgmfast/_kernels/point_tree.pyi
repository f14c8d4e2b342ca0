from typing import Any

import numpy as np

NODE: np.dtype[np.void]
GROUP_SIZE: int
PADDING: int

class Walker:
    def __init__(
        self,
        tree: Any,
        columns: np.ndarray,
        residues: np.ndarray | None,
        order: np.ndarray,
        homes: np.ndarray,
    ) -> None: ...

def transform(
    rows: np.ndarray,
    order: np.ndarray | None,
    matrix: np.ndarray,
    columns: np.ndarray,
    residues: np.ndarray | None,
    start: int,
    stop: int,
) -> None: ...
def grow(
    columns: np.ndarray, order: np.ndarray, root: np.void, smallest: int, largest: int
) -> tuple[np.ndarray, np.ndarray]: ...
def find_homes(nodes: np.ndarray, columns: np.ndarray, homes: np.ndarray, start: int, stop: int) -> None: ...
def total_weights(nodes: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None: ...
def sort_by_home(homes: np.ndarray, n_points: int) -> np.ndarray: ...
