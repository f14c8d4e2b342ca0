from libc.stdint cimport int64_t

from pgmfast._kernels.arena cimport Arena
from pgmfast._kernels.contraction cimport Contraction
from pgmfast._kernels.helpers cimport pf_rng
from pgmfast._kernels.plan cimport Plan, Step


cdef class Passes:
    cdef Plan plan
    cdef bint in_logs
    cdef int range_flags     # raised since the caller last cleared them
    cdef double memory_limit
    cdef object parallel_map, storage
    cdef double* cells       # the workspace
    cdef int64_t capacity
    cdef double* scales      # for each step
    cdef int64_t* chosen     # each tensor's cell in the state being traced
    cdef int64_t* term_cells[2]
    cdef double* term_values
    cdef int64_t* forced     # for each step, the term that a trace must take, or -1; may be NULL

    cdef int prepare(self, Arena* arena, bint backward, bint trace) except -1 nogil
    cdef int allocate(self, int64_t n_cells) except -1 with gil
    cdef void shrink(self)
    cdef int run(self, const Step* step, int target) except -1 nogil
    cdef int run_parts(self, const Contraction* job) except -1 with gil
    cdef double forward(self) except? -1 nogil
    cdef int backward(self) except -1 nogil
    cdef void list_terms(self, const Step* step) noexcept nogil
    cdef void trace(self, pf_rng* rng) noexcept nogil


cdef int too_large(double n_bytes) except -1 with gil
cdef int64_t pick(double* values, int64_t n, bint in_logs, pf_rng* rng) noexcept nogil
cdef double normalise(double* values, int64_t n, bint in_logs) noexcept nogil
