import numpy as np

from pgmfast._kernels.mixture import Part

class TreeBlanks(Part):
    def __init__(
        self,
        state_starts: np.ndarray,
        features: np.ndarray,
        parents: np.ndarray,
        tables: np.ndarray,
        logs: np.ndarray,
    ) -> None: ...
