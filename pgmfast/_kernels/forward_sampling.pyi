from typing import Any

import numpy as np

from pgmfast._kernels.columns import Columns

TILE_ROWS: int

class ForwardSampler:
    def __init__(self, graph: Any, values: np.ndarray, order: np.ndarray) -> None: ...
    def draw(self, out: Columns, seed: int, start: int, stop: int) -> None: ...
