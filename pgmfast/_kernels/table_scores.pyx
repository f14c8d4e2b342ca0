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


cdef struct Test:  # of one axis of a table against the last, with the other axes as strata
    const double* counts
    const double* totals  # the counts summed over the last axis
    Py_ssize_t n_rows, height, width, step  # `step` rows lie between two states of the tested axis
    bint pearson
    double* observed  # with `expected`, the cells that add to the statistic, packed for one vector loop
    double* expected
    double* down  # a stratum summed over the tested axis
    Py_ssize_t n_packed, freedom


def independence_statistics(const double[::1] counts, const int64_t[::1] starts, const int32_t[:, ::1] shapes,
                            const uint8_t[:, ::1] asked, bint pearson):
    """The G-squared or Pearson statistic, and the degrees of freedom, of each `asked` axis against the last.

    A state that a stratum never shows adds no degrees of freedom there.
    """
    cdef Py_ssize_t last = shapes.shape[1] - 1, table, axis
    cdef const double[::1] totals
    cdef const int64_t[::1] total_starts
    totals, total_starts = row_totals(counts, starts, np.ascontiguousarray(shapes[:, last]))
    result = np.zeros((shapes.shape[0], last, 2))
    cdef double[:, :, ::1] out = result
    cdef double[:, ::1] scratch = np.empty((3, np.diff(starts).max() + 1))
    cdef Test test
    test.pearson, test.observed, test.expected = pearson, &scratch[0, 0], &scratch[1, 0]
    test.down = &scratch[2, 0]
    with nogil:
        for table in range(shapes.shape[0]):
            test.counts, test.totals = &counts[starts[table]], &totals[total_starts[table]]
            test.n_rows = test.step = total_starts[table + 1] - total_starts[table]
            test.width = shapes[table, last]
            for axis in range(last):
                test.height = shapes[table, axis]
                test.step //= test.height
                if asked[table, axis]:
                    out[table, axis, 0] = statistic(&test)
                    out[table, axis, 1] = test.freedom
    return result


cdef double statistic(Test* test) noexcept nogil:
    cdef Py_ssize_t slab, row, i
    cdef double* observed = test.observed
    cdef double* terms = test.expected
    cdef double total = 0
    test.n_packed = test.freedom = 0
    for slab in range(test.n_rows // (test.height * test.step)):
        for row in range(test.step):
            pack_stratum(test, slab * test.height * test.step + row)
    if test.pearson:
        for i in range(test.n_packed):
            terms[i] = (observed[i] - terms[i]) * ((observed[i] - terms[i]) / terms[i])
    else:
        for i in range(test.n_packed):
            terms[i] = 2 * observed[i] * pf_log(observed[i] / terms[i])
    for i in range(test.n_packed):
        total += terms[i]
    return total


cdef inline void pack_stratum(Test* test, Py_ssize_t first_row) noexcept nogil:
    cdef Py_ssize_t height = test.height, width = test.width, step = test.step, n_packed = test.n_packed
    cdef Py_ssize_t row, column, rows_seen = 0, columns_seen = 0
    cdef const double* across = test.totals + first_row
    cdef const double* counts = test.counts + first_row * width
    cdef double total = 0, share, observed, expected
    for row in range(height):
        total += across[row * step]
        rows_seen += across[row * step] > 0
    if rows_seen < 2:
        return
    for column in range(width):
        observed = 0
        for row in range(height):
            observed += counts[row * step * width + column]
        test.down[column] = observed
        columns_seen += observed > 0
    if columns_seen < 2:
        return
    test.freedom += (rows_seen - 1) * (columns_seen - 1)
    for row in range(height):
        share = across[row * step] / total
        for column in range(width):
            observed, expected = counts[row * step * width + column], share * test.down[column]
            test.observed[n_packed], test.expected[n_packed] = observed, expected
            n_packed += (expected > 0) & (test.pearson | (observed > 0))
    test.n_packed = n_packed
