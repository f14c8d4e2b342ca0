from typing import Any

import numpy as np

MOST_CELLS: int

def count_tables(
    bitsets: np.ndarray, first_bitset: np.ndarray, complete: np.ndarray, tables: Any, starts: np.ndarray
) -> np.ndarray: ...
