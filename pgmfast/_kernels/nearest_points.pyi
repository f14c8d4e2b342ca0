import numpy as np

from pgmfast._kernels.leaf_tiles import TileReader
from pgmfast._kernels.point_tree import Walker

def search(
    walker: Walker,
    reader: TileReader | None,
    rows: np.ndarray | None,
    query_rows: np.ndarray | None,
    distances: np.ndarray,
    found: np.ndarray,
) -> None: ...
