# instruction sets: all
"""From tables of counts, laid end to end and cut by `starts`, to scores and test statistics."""
from libc.stdint cimport int32_t, int64_t, uint8_t

from pgmfast._kernels.helpers cimport pf_log

import numpy as np


def row_totals(const double[::1] counts, const int64_t[::1] starts, const int32_t[::1] widths):
    """Each table summed over its last axis, whose length is in `widths`: the sums, and their starts."""
    cdef Py_ssize_t n_tables = widths.shape[0], table, cell, state, n_rows = 0
    cdef double total
    result, result_starts = np.empty(counts.shape[0]), np.zeros(n_tables + 1, np.int64)
    cdef double[::1] totals = result
    cdef int64_t[::1] total_starts = result_starts
    with nogil:
        for table in range(n_tables):
            cell = starts[table]
            while cell < starts[table + 1]:
                total = 0
                for state in range(widths[table]):
                    total += counts[cell + state]
                totals[n_rows] = total
                n_rows += 1
                cell += widths[table]
            total_starts[table + 1] = n_rows
    return result[:n_rows], result_starts


def sum_cells(const double[::1] counts, const int64_t[::1] starts, const double[::1] priors):
    """Each table's sum of n ln n or, given its cells' prior count a, of ln G(a + n) - ln G(a)."""
    cdef Py_ssize_t n_tables = starts.shape[0] - 1, table, cell, size = 0
    cdef bint bayesian = priors is not None
    cdef double prior = 0, total, empty
    result = np.empty(n_tables)
    cdef double[::1] sums = result
    cdef double[::1] terms = np.empty(counts.shape[0] + n_tables + 1)
    cdef int64_t[::1] ends = np.zeros(n_tables + 1, np.int64)
    with nogil:
        # Empty cells add nothing. The others are packed, after one entry a table for the prior alone.
        for table in range(n_tables):
            if bayesian:
                terms[size] = prior = priors[table]
                size += 1
            for cell in range(starts[table], starts[table + 1]):
                terms[size] = counts[cell] + prior
                size += counts[cell] > 0
            ends[table + 1] = size
        if bayesian:
            for cell in range(size):
                terms[cell] = log_gamma(terms[cell])
        else:
            for cell in range(size):
                terms[cell] *= pf_log(terms[cell])
        for table in range(n_tables):
            total, empty = 0, terms[ends[table]] if bayesian else 0
            for cell in range(ends[table] + bayesian, ends[table + 1]):
                total += terms[cell] - empty
            sums[table] = total
    return result


cdef inline double log_gamma(double x) noexcept nogil:
    """Stirling's series, at x + 8 if x is small. Unlike the C library's, it vectorises."""
    cdef double rising = x * (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7)
    cdef double z = x + 8 if x < 8 else x
    cdef double inverse = 1 / z, square = inverse * inverse
    cdef double series = 1.0 / 1188 - square * (691.0 / 360360)
    series = 1.0 / 12 - square * (1.0 / 360 - square * (1.0 / 1260 - square * (1.0 / 1680 - square * series)))
    return (z - 0.5) * pf_log(z) - z + 0.9189385332046728 + series * inverse - pf_log(rising if x < 8 else 1)


def independence_statistics(const double[::1] counts, const int64_t[::1] starts, const int32_t[:, ::1] shapes,
                            const uint8_t[:, ::1] asked, bint pearson):
    """The G-squared or Pearson statistic, and the degrees of freedom, of each `asked` axis against the last.

    The other axes make the strata. A state that a stratum never shows adds no degrees of freedom there.
    """
    cdef Py_ssize_t last = shapes.shape[1] - 1, table, axis, slab, stratum, height, width, step
    result = np.zeros((shapes.shape[0], last, 2))
    cdef double[:, :, ::1] out = result
    cdef double[::1] margins = np.empty(2 * int(np.max(shapes)))
    with nogil:
        for table in range(shapes.shape[0]):
            width, step = shapes[table, last], starts[table + 1] - starts[table]
            for axis in range(last):
                height, slab = shapes[table, axis], starts[table]
                step //= height
                while asked[table, axis] and slab < starts[table + 1]:
                    for stratum in range(step // width):
                        add_stratum(&counts[slab + stratum * width], height, width, step, pearson,
                                    &margins[0], &out[table, axis, 0])
                    slab += height * step
    return result


cdef void add_stratum(const double* counts, Py_ssize_t height, Py_ssize_t width, Py_ssize_t step,
                      bint pearson, double* margins, double* out) noexcept nogil:
    cdef double* across = margins
    cdef double* down = margins + height
    cdef double total = 0, observed, expected
    cdef Py_ssize_t row, column, rows_seen = 0, columns_seen = 0
    for column in range(height + width):
        margins[column] = 0
    for row in range(height):
        for column in range(width):
            across[row] += counts[row * step + column]
            down[column] += counts[row * step + column]
        total += across[row]
        rows_seen += across[row] > 0
    for column in range(width):
        columns_seen += down[column] > 0
    if rows_seen < 2 or columns_seen < 2:
        return
    out[1] += (rows_seen - 1) * (columns_seen - 1)
    for row in range(height):
        for column in range(width):
            observed, expected = counts[row * step + column], across[row] / total * down[column]
            if pearson and expected > 0:
                out[0] += (observed - expected) * ((observed - expected) / expected)
            elif observed > 0 and expected > 0:
                out[0] += 2 * observed * pf_log(observed / expected)
