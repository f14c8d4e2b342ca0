from pgmfast._kernels.helpers cimport PF_WIDTH, pf_vec


cdef enum:
    TILE = 128  # rows handled at a time


cdef class Part:
    cdef Py_ssize_t n_classes
    cdef Py_ssize_t n_padded  # n_classes, rounded up to whole vectors
    cdef list buffers

    cdef void* reserve(self, Py_ssize_t n_doubles) except NULL
    cdef void prepare(self) noexcept nogil
    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil
    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil


cdef inline pf_vec* vector_at(const double* address) noexcept nogil:
    return <pf_vec*> address


cdef inline void by_row(const double* by_class, double* out) noexcept nogil:
    """Turn one vector's worth of classes from [class][row] into [row][class]."""
    cdef Py_ssize_t row, lane
    for row in range(TILE):
        for lane in range(PF_WIDTH):
            out[row * PF_WIDTH + lane] = by_class[lane * TILE + row]
