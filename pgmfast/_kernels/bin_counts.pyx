# instruction sets: all
"""Single passes over real-valued rows: extremes, moments, bins, and spreading over a lattice."""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.point_tree cimport find_extremes, pf_load

import numpy as np

cdef enum:
    BLOCK = 256
    COPIES = 4          # of a small table, so that runs of one bin do not wait on each other's additions
    SMALL_TABLE = 1024
    LATTICE_AXES = 3

MAX_LATTICE_AXES = LATTICE_AXES


cdef inline const double* read_block(
    const double* first, Py_ssize_t stride, Py_ssize_t count, double* buffer
) noexcept nogil:
    """Some values of a column, side by side. `stride` is in bytes."""
    cdef Py_ssize_t i
    if stride == sizeof(double):
        return first
    for i in range(count):
        buffer[i] = (<const double*> (<const char*> first + i * stride))[0]
    return buffer


def extremes(const double[:, :] rows):
    """The least and the greatest value of each column, as a (2, d) array. A NaN counts as infinite."""
    result = np.array([rows[0], rows[0]])
    cdef double[:, ::1] ends = result
    cdef double buffer[BLOCK]
    cdef const double* values
    cdef double low, high
    cdef Py_ssize_t start = 0, count, axis, i, n_blank
    with nogil:
        while start < rows.shape[0]:
            count = min(<Py_ssize_t> BLOCK, rows.shape[0] - start)
            for axis in range(rows.shape[1]):
                values, n_blank = read_block(&rows[start, axis], rows.strides[0], count, buffer), 0
                find_extremes(values, count, &low, &high)
                for i in range(count):
                    n_blank += values[i] != values[i]
                ends[0, axis] = min(ends[0, axis], low)
                ends[1, axis] = INFINITY if n_blank else max(ends[1, axis], high)
            start += count
    return result


def power_sums(
    const double[:, :] rows, const double[::1] weights, const double[:] origins, const double[:] scales
):
    """The weighted sums of u, u^2 and u^3 in each column, where u = (x - origin) scale, as a (3, d) array."""
    result = np.zeros((3, rows.shape[1]))
    cdef double[:, ::1] sums = result
    cdef double buffer[BLOCK]
    cdef double masses[BLOCK]
    cdef const double* values
    cdef pf_vec step, term, first, second, third
    cdef Py_ssize_t start = 0, count, axis, i
    with nogil:
        for i in range(BLOCK):
            masses[i] = 1
        while start < rows.shape[0]:
            count = min(<Py_ssize_t> BLOCK, rows.shape[0] - start)
            if weights is not None:
                memcpy(masses, &weights[start], count * sizeof(double))
            for axis in range(rows.shape[1]):
                values = read_block(&rows[start, axis], rows.strides[0], count, buffer)
                if count < BLOCK:  # fill up the last vector with values that add nothing
                    for i in range(min(count + PF_WIDTH, <Py_ssize_t> BLOCK)):
                        buffer[i] = values[i] if i < count else origins[axis]
                    values = buffer
                first = second = third = pf_splat(0)
                for i in range((count + PF_WIDTH - 1) // PF_WIDTH):
                    step = (pf_load(values + i * PF_WIDTH) - origins[axis]) * scales[axis]
                    term = pf_load(masses + i * PF_WIDTH) * step
                    first, second, third = first + term, second + term * step, third + term * step * step
                sums[0, axis] += pf_vec_sum(first)
                sums[1, axis] += pf_vec_sum(second)
                sums[2, axis] += pf_vec_sum(third)
            start += count
    return result


cdef class Bins:
    """Each axis's ascending edges. A bin holds its lower edge, and the last also its upper."""

    cdef double[::1] edges
    cdef int64_t[::1] firsts
    cdef double[::1] unevenness  # per axis: how far, in bins, an edge may lie from where equal widths put it

    def __init__(self, edges):
        self.edges = np.concatenate(edges)
        self.firsts = np.cumsum([0, *map(len, edges)], dtype=np.int64)
        with np.errstate(all="ignore"):
            places = [(axis - axis[0]) * ((len(axis) - 1) / np.ptp(axis)) for axis in edges]
        self.unevenness = np.array([abs(at - np.arange(len(at))).max() + 1e-15 * len(at) for at in places])

    def __reduce__(self):
        return Bins, (np.split(np.asarray(self.edges), self.firsts[1 : len(self.firsts) - 1]),)

    cdef void locate(
        self, Py_ssize_t axis, const double* values, Py_ssize_t count, int32_t* bins
    ) noexcept nogil:
        """Each value's bin, or -1 outside. Equal widths are divided by, and the edges settle close calls."""
        cdef const double* edges = &self.edges[self.firsts[axis]]
        cdef Py_ssize_t i, n_bins = self.firsts[axis + 1] - self.firsts[axis] - 1
        cdef double low = edges[0], high = edges[n_bins], scale = n_bins / (high - low), place
        cdef double safe = 0.5 - self.unevenness[axis], last = n_bins - 0.5
        cdef int32_t guess, n_close = 0
        if not safe > 0.25:
            search_edges(edges, n_bins, values, count, bins)
        else:
            for i in range(count):
                place = (values[i] - low) * scale
                place = place if place > 0.5 else 0.5
                place = place if place < last else last
                bins[i] = <int32_t> place
                n_close += fabs(place - bins[i] - 0.5) >= safe
            for i in range(count if n_close else 0):
                guess = bins[i] + (values[i] >= edges[bins[i] + 1]) - (values[i] < edges[bins[i]])
                bins[i] = min(guess, n_bins - 1)
        for i in range(count):
            bins[i] = bins[i] if (values[i] >= low) & (values[i] <= high) else -1

    def codes(self, const double[:, :] rows, int32_t[:, :] out):
        """Fill `out` with the bin of each value, or -1 outside."""
        cdef double buffer[BLOCK]
        cdef const double* values
        cdef int32_t bins[BLOCK]
        cdef Py_ssize_t start = 0, count, axis, i
        with nogil:
            while start < rows.shape[0]:
                count = min(<Py_ssize_t> BLOCK, rows.shape[0] - start)
                for axis in range(rows.shape[1]):
                    values = read_block(&rows[start, axis], rows.strides[0], count, buffer)
                    self.locate(axis, values, count, bins)
                    for i in range(count):
                        out[start + i, axis] = bins[i]
                start += count

    cdef void find_cells(
        self, const double[:, :] rows, Py_ssize_t start, Py_ssize_t count, int32_t* cells
    ) noexcept nogil:
        """Each row's cell in C order, or -1 outside."""
        cdef double buffer[BLOCK]
        cdef int32_t bins[BLOCK]
        cdef int32_t n_bins
        cdef Py_ssize_t axis, i
        self.locate(0, read_block(&rows[start, 0], rows.strides[0], count, buffer), count, cells)
        for axis in range(1, rows.shape[1]):
            n_bins = self.firsts[axis + 1] - self.firsts[axis] - 1
            self.locate(axis, read_block(&rows[start, axis], rows.strides[0], count, buffer), count, bins)
            for i in range(count):
                cells[i] = -1 if (cells[i] | bins[i]) < 0 else cells[i] * n_bins + bins[i]

    def count(self, const double[:, :] rows, const double[::1] weights, Py_ssize_t n_cells):
        """The weight outside, and then that in each of the `n_cells` cells (fewer than 2^31)."""
        cdef Py_ssize_t n_copies = COPIES if n_cells <= SMALL_TABLE else 1, start = 0, count, i
        table = np.zeros((n_cells + 1, n_copies), np.int64 if weights is None else float)
        cdef int64_t[:, ::1] memory = table.view(np.int64)
        cdef int64_t* counts = &memory[0, 0] + n_copies
        cdef double* sums = <double*> counts
        cdef int32_t cells[BLOCK]
        with nogil:
            while start < rows.shape[0]:
                count = min(<Py_ssize_t> BLOCK, rows.shape[0] - start)
                self.find_cells(rows, start, count, cells)
                if n_copies > 1:
                    for i in range(count):
                        cells[i] = cells[i] * COPIES + (<int32_t> i & (COPIES - 1))
                if weights is None:
                    for i in range(count):
                        counts[cells[i]] += 1
                else:
                    for i in range(count):
                        sums[cells[i]] += weights[start + i]
                start += count
        return table.sum(axis=1, dtype=float)

    def look_up(self, const double[:, :] rows, const double[::1] table, double[::1] out):
        """Fill `out` with each row's entry in a table laid out like the result of `count`."""
        cdef int32_t cells[BLOCK]
        cdef Py_ssize_t start = 0, count, i
        with nogil:
            while start < rows.shape[0]:
                count = min(<Py_ssize_t> BLOCK, rows.shape[0] - start)
                self.find_cells(rows, start, count, cells)
                for i in range(count):
                    out[start + i] = table[cells[i] + 1]
                start += count


cdef inline void search_edges(
    const double* edges, Py_ssize_t n_bins, const double* values, Py_ssize_t count, int32_t* bins
) noexcept nogil:
    """Binary search without branches, for a block of values in step."""
    cdef Py_ssize_t i
    cdef int32_t half
    for i in range(count):
        bins[i] = 0
    while n_bins > 1:
        half = n_bins // 2
        for i in range(count):
            bins[i] += half * (values[i] >= edges[bins[i] + half])
        n_bins -= half


def spread(
    const double[:, :] rows, const double[::1] weights, const double[::1] lows, const double[::1] steps, shape
):
    """Each row's weight, shared among the 4^d nearest lattice points by cubic Lagrange interpolation.

    Lattice point i along an axis lies at low + (i - 1) step. Rows must lie from point 1 to point size - 3.
    """
    lattice = np.zeros(shape)
    cdef double[::1] cells = lattice.reshape(-1)
    cdef int64_t[::1] strides = np.array(lattice.strides, np.int64) // sizeof(double)
    cdef double buffer[BLOCK]
    cdef double shares[LATTICE_AXES][BLOCK][4]
    cdef int64_t corners[BLOCK]
    cdef Py_ssize_t n_axes = rows.shape[1], start = 0, count, axis, i, j, k
    cdef const double* values
    cdef double weight
    with nogil:
        while start < rows.shape[0]:
            count = min(<Py_ssize_t> BLOCK, rows.shape[0] - start)
            for i in range(count):
                corners[i] = 0
            for axis in range(n_axes):
                values = read_block(&rows[start, axis], rows.strides[0], count, buffer)
                cubic_shares(values, count, lows[axis], steps[axis], strides[axis], corners, shares[axis][0])
            for i in range(count):
                weight = 1 if weights is None else weights[start + i]
                if n_axes == 1:
                    add_four(&cells[corners[i]], shares[0][i], weight)
                elif n_axes == 2:
                    for j in range(4):
                        add_four(&cells[corners[i] + j * strides[0]], shares[1][i], weight * shares[0][i][j])
                else:
                    for j in range(4):
                        for k in range(4):
                            add_four(
                                &cells[corners[i] + j * strides[0] + k * strides[1]], shares[2][i],
                                weight * shares[0][i][j] * shares[1][i][k],
                            )
            start += count
    return lattice


cdef inline void cubic_shares(
    const double* values, Py_ssize_t count, double low, double step, int32_t stride, int64_t* corners,
    double* shares,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef int32_t cell
    cdef double t, scale = 1 / step
    for i in range(count):
        t = (values[i] - low) * scale
        cell = <int32_t> t
        t -= cell
        corners[i] += cell * stride
        shares[4 * i] = t * (t - 1) * (t - 2) * (-1.0 / 6)
        shares[4 * i + 1] = (t + 1) * (t - 1) * (t - 2) * 0.5
        shares[4 * i + 2] = (t + 1) * t * (t - 2) * -0.5
        shares[4 * i + 3] = (t + 1) * t * (t - 1) * (1.0 / 6)


cdef inline void add_four(double* cells, const double* shares, double weight) noexcept nogil:
    cdef double sums[4]
    cdef Py_ssize_t i
    for i in range(4):
        sums[i] = cells[i] + weight * shares[i]
    for i in range(4):
        cells[i] = sums[i]
