# instruction sets: all
"""Dynamic programming over subsets of the variables, each written as a bit mask.

`best[mask, child]` is the child's best score with parents from among that subset.
"""
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t

from pgmfast._kernels.helpers cimport pf_lowest_bit


def inherit(double[:, ::1] best, const int64_t[::1] masks):
    """Raise each of these subsets' scores to those of its subsets with one member fewer."""
    cdef Py_ssize_t n = best.shape[1], i, child
    cdef int64_t rest
    cdef double* own
    cdef const double* smaller
    with nogil:
        for i in range(masks.shape[0]):
            rest, own = masks[i], &best[masks[i], 0]
            while rest:
                smaller = &best[masks[i] ^ (rest & -rest), 0]
                for child in range(n):
                    own[child] = max(own[child], smaller[child])
                rest &= rest - 1


def choose_last(const double[:, ::1] best, const int64_t[::1] masks, double tolerance, double[::1] totals,
                uint8_t[::1] last):
    """The score of the best graph on each subset, and a variable that has no children in that graph."""
    cdef Py_ssize_t i, child
    cdef int64_t mask, rest, others
    cdef double total
    with nogil:
        for i in range(masks.shape[0]):
            mask = rest = masks[i]
            totals[mask] = -INFINITY if mask else 0
            while rest:
                child, others = pf_lowest_bit(rest), mask ^ (rest & -rest)
                total = totals[others] + best[others, child]
                if total >= totals[mask] - tolerance:  # of equals, the later variable
                    totals[mask], last[mask] = max(total, totals[mask]), child
                rest &= rest - 1
