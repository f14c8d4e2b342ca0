from typing import Any

import numpy as np

from pgmfast._kernels.columns import Columns

def add_counts(
    graph: Any, columns: Columns, weights: np.ndarray | None, start: int, stop: int, counts: np.ndarray
) -> None: ...
