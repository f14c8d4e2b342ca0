import numpy as np

from pgmfast._kernels.columns import Columns
from pgmfast._kernels.unrolled import Program

N_LANES: int
BYTES_PER_PARAMETER: int

class LaneRunner:
    def __init__(self, program: Program) -> None: ...
    def solve_rows(
        self,
        values: np.ndarray,
        columns: Columns,
        weights: np.ndarray | None,
        start: int,
        log_weights: np.ndarray,
        out: np.ndarray | None = None,
        filled: Columns | None = None,
        seed: int = 0,
        first_row: int = 0,
    ) -> None: ...
