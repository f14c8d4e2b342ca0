from typing import Any

import numpy as np

def of_array(
    values: np.ndarray, validity: Any = None, first_bit: int = 0
) -> tuple[np.ndarray, list[int]]: ...
def of_strings(
    buffers: list[Any], offset: int, n_rows: int, index_bytes: int
) -> tuple[np.ndarray, list[str]]: ...
def of_objects(values: np.ndarray) -> tuple[np.ndarray, list[int]]: ...
