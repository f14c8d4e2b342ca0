from collections.abc import Sequence

import numpy as np

from pgmfast._kernels.columns import Columns
from pgmfast._kernels.mixture import Part

class ItemsPart(Part):
    def __init__(
        self,
        columns: Columns,
        cards: Sequence[int],
        complete: Sequence[bool],
        log_probabilities: np.ndarray,
        group_limit: int,
    ) -> None: ...
    def statistics(self) -> np.ndarray: ...
