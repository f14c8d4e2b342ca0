import numpy as np

from pgmfast._kernels.mixture import Part

class Blanks(Part):
    def __init__(self, means: np.ndarray, whiteners: np.ndarray) -> None: ...
