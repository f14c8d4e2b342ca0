# instruction sets: all
"""Packing a tree's leaves into tiles, in single or double precision."""

from libc.math cimport INFINITY, sqrt

from pgmfast._kernels.point_tree cimport Node

import numpy as np

TILE_BYTES = 2 * PF_WIDTH * sizeof(double)


cdef class TileReader:
    """One thread's view of packed leaves."""

    def __init__(
        self, values, const int64_t[::1] starts, const double[:, ::1] centres, const double[::1] radii
    ):
        cdef const unsigned char[::1] packed = values.view(np.uint8)
        cdef double[::1] offsets = np.zeros(centres.shape[1] * LANE_STRIDE)
        self.arrays = (packed, starts, centres, radii, offsets)
        self.tiles = Tiles(&packed[0], &starts[0], &centres[0, 0], &radii[0], &offsets[0])


def pack(
    tree, const double[::1] log_weights, const int64_t[::1] leaves, floating[::1] values,
    const int64_t[::1] starts, double[:, ::1] centres, double[::1] radii,
):
    """Fill the tiles, centres and radii of some leaves. A tile's first row is ln w - |x|^2 / 2."""
    cdef const Node[::1] nodes = tree.nodes
    cdef const double[:, ::1] columns = tree.columns, residues = tree.residues
    cdef Py_ssize_t width = 2 * PF_WIDTH * sizeof(double) // sizeof(floating), n_axes = columns.shape[0]
    cdef Py_ssize_t index, leaf, axis, i, start, count
    cdef double row[LEAF_BUFFER]
    cdef double norms[LEAF_BUFFER]
    cdef double centre, widest
    with nogil:
        for index in range(leaves.shape[0]):
            leaf = leaves[index]
            start, count = nodes[leaf].start, nodes[leaf].stop - nodes[leaf].start
            for i in range(count):
                norms[i] = 0
            for axis in range(n_axes):
                centre = centres[leaf, axis] = rough_mean(&columns[axis, start], count)
                for i in range(count):
                    row[i] = columns[axis, start + i] - centre
                    if residues is not None:
                        row[i] += residues[axis, start + i]
                    norms[i] += row[i] * row[i]
                spread_row(row, count, 0, &values[starts[leaf] + (axis + 1) * width], n_axes)
            widest = 0
            for i in range(count):
                widest = max(widest, norms[i])
                row[i] = log_weights[start + i] - norms[i] / 2
            radii[leaf] = sqrt(widest)
            spread_row(row, count, -INFINITY, &values[starts[leaf]], n_axes)


cdef inline double rough_mean(const double* values, Py_ssize_t count) noexcept nogil:
    """The mean of at most a few dozen evenly spaced values: any centre is right, and this one is tight."""
    cdef Py_ssize_t i, step = 1 + count // 48, taken = count // step
    cdef double total = 0
    for i in range(taken):
        total += values[i * step]
    return total / taken


cdef inline void spread_row(
    double* row, Py_ssize_t count, double filler, floating* target, Py_ssize_t n_axes
) noexcept nogil:
    """Deal one value per point into the same row of consecutive tiles."""
    cdef Py_ssize_t width = 2 * PF_WIDTH * sizeof(double) // sizeof(floating), tile, i
    for i in range(width):
        row[count + i] = filler
    for tile in range((count + width - 1) // width):
        for i in range(width):
            target[tile * (n_axes + 1) * width + i] = <floating> row[tile * width + i]
