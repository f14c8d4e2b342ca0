"""A Gaussian kernel estimate on a regular grid, in one pass over the data.

Each point is spread over a lattice by cubic interpolation, and the lattice is then smoothed one axis at a
time. With lattice step s bandwidths, interpolating the kernel errs by at most 3 s^4 / 128 times its fourth
derivative nearby. For s <= 0.3, Cramer's inequality puts that below 0.27 s^4 times a wider Gaussian of
the same mass, so the estimate errs by at most (1 + 0.27 s^4)^d - 1 times its own peak.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from pgmfast._kernels import bin_counts
from pgmfast.core.blas import single_threaded_blas
from pgmfast.core.config import check_memory, get_config
from pgmfast.core.rows import Points
from pgmfast.data.blocks import MemoryBlocks
from pgmfast.density.kernel_sums import KernelSum
from pgmfast.density.reflection import Support
from pgmfast.density.summaries import Extent, total

_LARGEST_LATTICE = 2**25
_NODES_AT_ONCE = 32
_REACH = 9  # bandwidths, beyond which the Gaussian is below rounding


def grid_sums(sums: KernelSum, support: Support, ends: Extent, axes: Sequence[np.ndarray]) -> np.ndarray:
    """Kernel sums at every node of a grid, within ``sums.rtol`` times the largest of them."""
    shape = tuple(map(len, axes))
    steps = _lattice_steps(sums, support, ends, axes)
    if steps is not None:
        return _smooth_lattice(sums, support, ends, axes, steps)
    check_memory(8.0 * math.prod(shape) * (4 * len(axes) + 4), "The grid", "ask for fewer points")
    nodes = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))
    return np.exp(support.log_sums(sums, nodes)).reshape(shape)


def _lattice_steps(
    sums: KernelSum, support: Support, ends: Extent, axes: Sequence[np.ndarray]
) -> np.ndarray | None:
    """The lattice that meets the tolerance; None if there is none, or if the tree would be quicker."""
    n_axes, widths = len(axes), sums.widths
    if sums.kernel.name != "gaussian" or not sums.is_diagonal or n_axes > bin_counts.MAX_LATTICE_AXES:
        return None
    first, last, sizes = (np.array(part) for part in zip(*((axis[0], axis[-1], len(axis)) for axis in axes)))
    margin = widths * support.is_bounded
    holds_peak = (first <= np.maximum(ends.low - margin, support.low)) & (
        last >= np.minimum(ends.high + margin, support.high)
    )
    if not holds_peak.all() or (first < support.low).any() or (last > support.high).any():
        return None
    with np.errstate(all="ignore"):
        # ln f curves down no faster than one kernel does, which bounds how far the grid's peak is below f's.
        tolerance = sums.rtol * np.exp(-np.square((last - first) / (sizes - 1) / widths).sum() / 8)
        steps = widths * min((math.expm1(math.log1p(tolerance) / n_axes) / 0.27) ** 0.25, 0.3)
        lengths = (ends.high - ends.low) / steps + 5
        largest = np.maximum(lengths, sizes).prod()
        band = np.minimum(lengths, 2 * _REACH * widths / steps + _NODES_AT_ONCE * lengths / sizes)
        lattice_ns = len(sums.rows) * 2**n_axes + 8 * largest + (1000 + 8 * band) @ sizes
    tree_ns = 60 * len(sums.rows) + sizes.prod() * min(100 + len(sums.rows) / 3, 100 * 5**n_axes)
    fits = largest < min(_LARGEST_LATTICE, get_config().memory_limit / 48)
    return steps if fits and lattice_ns < tree_ns else None


@single_threaded_blas()  # the products are too small to repay BLAS's own threads
def _smooth_lattice(
    sums: KernelSum, support: Support, ends: Extent, axes: Sequence[np.ndarray], steps: np.ndarray
) -> np.ndarray:
    shape = ((ends.high - ends.low) / steps).astype(int) + 5

    def spread(piece: Points) -> np.ndarray:
        return bin_counts.spread(piece.values, piece.weights, ends.low, steps, shape.tolist())

    values = total(MemoryBlocks([Points(sums.rows, sums.weights)]), spread, 3, shape.prod())
    for axis, nodes in enumerate(axes):
        places = (np.arange(shape[axis]) - 1) * steps[axis]
        lines, reach = values.reshape(len(places), -1), (_REACH + 1) * sums.widths[axis]
        smoothed = np.empty((lines.shape[1], len(nodes)))  # this axis goes last, so the order comes round
        for start in range(0, len(nodes), _NODES_AT_ONCE):
            some = nodes[start : start + _NODES_AT_ONCE]
            near = slice(*places.searchsorted(some[[0, -1]] - ends.low[axis] + [-reach, reach]))
            kernel = _kernel_matrix(support, axis, some, ends.low[axis], places[near], sums.widths[axis])
            smoothed[:, start : start + _NODES_AT_ONCE] = lines[near].T @ kernel
        values = smoothed.reshape(*values.shape[1:], len(nodes))
    return np.maximum(values, 0) * math.exp(-sums.log_volume)


def _kernel_matrix(
    support: Support, axis: int, nodes: np.ndarray, origin: float, places: np.ndarray, width: float
) -> np.ndarray:
    """The kernel between lattice points at origin + places and the grid's nodes with their mirror images."""
    kernel, images = np.zeros((len(places), len(nodes))), [nodes]
    for bounces in count(1):
        for image in images:
            steps = np.subtract.outer(places / width, (image - origin) / width)
            kernel += np.exp(np.square(steps.clip(-_REACH, _REACH)) / -2) * (np.abs(steps) < _REACH)
        images = support.mirrored(nodes, axis, bounces)
        if not images or (
            bounces > 1 and (bounces - 1) * (support.high - support.low)[axis] > _REACH * width
        ):
            break
    return kernel
