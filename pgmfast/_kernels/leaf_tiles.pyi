from typing import Any

import numpy as np

TILE_BYTES: int

class TileReader:
    def __init__(
        self, values: np.ndarray, starts: np.ndarray, centres: np.ndarray, radii: np.ndarray
    ) -> None: ...

def pack(
    tree: Any,
    log_weights: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
) -> None: ...
