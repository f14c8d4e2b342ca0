# instruction sets: all
"""Pair counts and mutual information, from the packed moments that `mixture_trees` gathers."""
cimport cython
from libc.stdint cimport int64_t

from pgmfast._kernels.helpers cimport pf_log

import numpy as np


@cython.final
cdef class PairCounts:
    """One class's counts. `features` has each state's feature, or 0 for a variable's left-out state."""

    cdef const double[::1] moments
    cdef const int64_t[::1] state_starts, features
    cdef Py_ssize_t n_variables

    def __init__(self, moments, state_starts, features):
        self.moments, self.state_starts, self.features = moments, state_starts, features
        self.n_variables = len(state_starts) - 1

    def tables(self, const int64_t[::1] parents, double[:, ::1] out):
        """Write each variable's counts with its parent, as (parent's state, all variables' states)."""
        cdef Py_ssize_t v
        with nogil:
            for v in range(self.n_variables):
                self.table(parents[v], v, &out[0, self.state_starts[v]], out.shape[1])

    def mutual_information(self):
        """(variables, variables): the total count times each pair's mutual information."""
        cdef Py_ssize_t u, v, i, size, n_states, d = self.n_variables
        cdef double[::1] terms = np.empty(len(self.features) * np.diff(self.state_starts).max())
        cdef double[::1] singles = np.empty(d)
        cdef int64_t[::1] ends = np.empty(d + 1, np.int64)
        result = np.zeros((d, d))
        cdef double[:, ::1] out = result
        cdef double total, whole = self.moments[0]
        with nogil:
            times_log(&whole, 1)
            for v in range(d):
                size, n_states = 0, self.state_starts[v + 1] - self.state_starts[v]
                for u in range(-1, v):  # first v alone, then with each earlier variable
                    size += self.table(u, v, &terms[size], n_states)
                    ends[u + 1] = size
                times_log(&terms[0], size)
                for u in range(-1, v):
                    total = 0
                    for i in range(ends[u] if u >= 0 else 0, ends[u + 1]):
                        total += terms[i]
                    if u < 0:
                        singles[v] = total
                    else:
                        out[u, v] = out[v, u] = total - singles[u] - singles[v] + whole
        return result

    cdef inline Py_ssize_t table(self, Py_ssize_t u, Py_ssize_t v, double* out, Py_ssize_t stride) noexcept nogil:
        """Write the counts of (u, v), or of v alone if u is -1. Returns their number.

        A left-out state first gets the constant feature's moments, which count all of the variable's
        states, and then has its siblings' taken away.
        """
        cdef int64_t constant = 0
        cdef const int64_t* down = &self.features[self.state_starts[u]] if u >= 0 else &constant
        cdef const int64_t* across = &self.features[self.state_starts[v]]
        cdef Py_ssize_t height = self.state_starts[u + 1] - self.state_starts[u] if u >= 0 else 1
        cdef Py_ssize_t width = self.state_starts[v + 1] - self.state_starts[v], a, b
        for a in range(height):
            for b in range(width):
                out[a * stride + b] = self.moments[packed(down[a], across[b])]
            take_siblings(out + a * stride, 1, across, width)
        for b in range(width):
            take_siblings(out + b, stride, down, height)
        return height * width


cdef inline void take_siblings(
    double* counts, Py_ssize_t stride, const int64_t* features, Py_ssize_t n_states
) noexcept nogil:
    """Rounding may leave a count just below zero, so all are clipped."""
    cdef Py_ssize_t state, left_out = 0
    cdef double others = 0
    for state in range(n_states):
        counts[state * stride] = max(counts[state * stride], 0.0)
        others += counts[state * stride] if features[state] else 0.0
        left_out = left_out if features[state] else state
    counts[left_out * stride] = max(counts[left_out * stride] - others, 0.0)


cdef inline void times_log(double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        values[i] = values[i] * pf_log(values[i]) if values[i] > 0 else 0.0
