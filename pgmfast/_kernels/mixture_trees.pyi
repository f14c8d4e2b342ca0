import numpy as np

from pgmfast._kernels.columns import Columns
from pgmfast._kernels.mixture import Part

class TreesPart(Part):
    def __init__(
        self,
        columns: Columns,
        state_starts: np.ndarray,
        features: np.ndarray,
        parents: np.ndarray,
        tables: np.ndarray,
        logs: np.ndarray,
    ) -> None: ...
    def statistics(self) -> np.ndarray: ...
