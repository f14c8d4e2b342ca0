from pgmfast._kernels.helpers cimport PF_WIDTH, pf_vec


cdef extern from "tiles.h" nogil:
    pf_vec pf_vec_max(pf_vec a, pf_vec b)
    pf_vec pf_vec_if_below(pf_vec a, pf_vec b, pf_vec then, pf_vec otherwise)
    pf_vec pf_vec_log(pf_vec x)
    pf_vec pf_vec_exp(pf_vec x)
    void pf_vec_exps(pf_vec* x, int n)
    void prefetch "__builtin_prefetch" (const void* address)

cdef enum:
    TILE = 128       # rows handled at a time
    VECTORS = TILE // PF_WIDTH
    EXP_BATCH = 4    # vectors whose exponentials are interleaved
    CACHE_LINE = 64  # bytes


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
