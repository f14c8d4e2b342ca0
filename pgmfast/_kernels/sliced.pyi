from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pgmfast._kernels.columns import Columns
from pgmfast._kernels.topology import Topology

class RowSolver:
    def __init__(self, graph: Topology, parallel_map: Callable[..., Any]) -> None: ...
    def pose(
        self, potentials: object, task: int, targets: Sequence[int] | None, memory_limit: float
    ) -> None: ...
    def finish(self) -> None: ...
    def solve_one(
        self,
        codes: np.ndarray,
        soft: dict[int, np.ndarray],
        out: np.ndarray | None = None,
        filled: Columns | None = None,
        one_piece: bool = False,
        start: int = 0,
        stop: int = 1,
        seed: int = 0,
    ) -> float: ...
    def solve_rows(
        self,
        columns: Columns,
        weights: np.ndarray | None,
        start: int,
        log_weights: np.ndarray,
        out: np.ndarray | None = None,
        filled: Columns | None = None,
        seed: int = 0,
        first_row: int = 0,
    ) -> None: ...
    def estimate_rows(self, columns: Columns, rows: Sequence[int]) -> float: ...
    def retrace(self, forced: dict[int, int], filled: Columns) -> list[tuple[float, int, int]]: ...
