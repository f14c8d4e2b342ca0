from typing import Any

import numpy as np

MOST_CELLS: int

def count_tables(
    bitsets: np.ndarray,
    first_bitset: np.ndarray,
    complete: np.ndarray,
    section_ends: np.ndarray,
    section_weights: np.ndarray,
    tables: Any,
    starts: np.ndarray,
) -> np.ndarray: ...
