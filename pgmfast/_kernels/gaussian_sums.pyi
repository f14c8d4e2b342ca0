import numpy as np

from pgmfast._kernels.leaf_tiles import TileReader
from pgmfast._kernels.point_tree import Walker
from pgmfast._kernels.proxy_points import ProxyTable

def log_sums(
    walker: Walker,
    reader: TileReader | None,
    table: ProxyTable | None,
    exponential: bool,
    tolerance: float,
    own: np.ndarray | None,
    out: np.ndarray,
) -> None: ...
