from libc.stdint cimport int64_t

from pgmfast._kernels.plan cimport Step


cdef enum Semiring:
    SUM_PRODUCT  # on plain numbers
    MAX_PRODUCT
    LOG_SUM      # the same on logarithms
    LOG_MAX


cdef struct Contraction:
    # One of a step's three tensors from the other two: its result forwards, or an operand's derivative.
    const Step* step
    Semiring semiring
    int target        # which of the step's tensors is written
    int64_t target_size
    int64_t work
    double* data[3]


cdef void contract(const Contraction* job, int part, int n_parts) noexcept nogil
cdef double largest(const double* values, int64_t n) noexcept nogil
cdef void scale(double* values, int64_t n, double factor) noexcept nogil
