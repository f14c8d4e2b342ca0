"""Checks the rows of a conditional table. NumPy would take ten times as long on the usual tiny table."""

from libc.float cimport DBL_EPSILON
from libc.math cimport fabs


def normalise(double[::1] cells, Py_ssize_t width, double tolerance):
    """Scale each row to sum to 1, in place. Returns the first row that is no distribution, or -1."""
    cdef Py_ssize_t row, state
    cdef double total
    cdef double* entries
    for row in range(cells.shape[0] // width):
        entries, total = &cells[row * width], 0
        for state in range(width):
            if not entries[state] >= 0:
                return row
            total += entries[state]
        if not fabs(total - 1) <= tolerance:
            return row
        if fabs(total - 1) > width * DBL_EPSILON:  # rows that are right to rounding keep their exact bits
            for state in range(width):
                entries[state] /= total
    return -1
