"""Prim's algorithm on a dense matrix."""
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t

import numpy as np


def maximum_spanning_forest(const double[:, ::1] weights, Py_ssize_t root, double tolerance):
    """Each node's parent, or -1. Of weights within `tolerance` of each other, the first one met wins."""
    cdef Py_ssize_t n = weights.shape[0], node = root, other, nearest
    result = np.full(n, -1, dtype=np.int64)
    cdef int64_t[::1] parents = result
    cdef double[::1] link = np.full(n, -INFINITY)  # the heaviest edge from the forest so far
    cdef uint8_t[::1] joined = np.zeros(n, dtype=np.uint8)
    with nogil:
        while 0 <= node < n:
            joined[node] = True
            nearest = -1
            for other in range(n):
                if joined[other]:
                    continue
                if weights[node, other] > link[other] + tolerance:
                    link[other], parents[other] = weights[node, other], node
                if nearest < 0 or link[other] > link[nearest] + tolerance:
                    nearest = other
            node = nearest
    return result
