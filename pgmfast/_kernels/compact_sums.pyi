import numpy as np

from pgmfast._kernels.leaf_tiles import TileReader
from pgmfast._kernels.point_tree import Walker
from pgmfast._kernels.proxy_points import ProxyTable

SHAPES: tuple[str, ...]
MAX_PROXIES: int

def weighted_sums(
    walker: Walker,
    reader: TileReader | None,
    table: ProxyTable | None,
    shape: str,
    radii: np.ndarray,
    own: np.ndarray | None,
    out: np.ndarray,
) -> None: ...
