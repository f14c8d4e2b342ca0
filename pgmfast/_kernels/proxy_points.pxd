# A node's points replaced by weights on a tensor grid of Chebyshev points in its box. Summing a function over
# these proxies gives the sum of its interpolating polynomial over the points themselves.
from libc.stdint cimport int64_t


cdef enum:
    MAX_ORDER = 32
    MAX_PROXY_AXES = 3


cdef struct Proxies:
    Py_ssize_t order, size         # proxies along each axis, and in all
    double places[MAX_ORDER]       # their positions, as fractions of the box's side
    double scales[MAX_ORDER]       # what makes each Lagrange polynomial 1 at its own position
    const int64_t* slots           # per node: its row of `weights`, or -1
    double* weights


cdef class ProxyTable:
    cdef Proxies proxies
    cdef object tree, arrays
