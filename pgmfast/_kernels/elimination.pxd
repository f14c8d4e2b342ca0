from libc.stdint cimport int64_t

from pgmfast._kernels.arena cimport Arena
from pgmfast._kernels.ordering cimport Orderer
from pgmfast._kernels.passes cimport Passes
from pgmfast._kernels.piece cimport Piece
from pgmfast._kernels.plan cimport Tensor


cdef class Elimination:
    cdef Piece piece
    cdef Passes passes
    cdef Orderer orderer
    cdef Arena arena
    cdef const double* values  # NULL where only logarithms may be used
    cdef const double* logs
    cdef bint has_zeros
    cdef bint backward         # marginals are wanted
    cdef bint trace            # states will be traced
    cdef bint maximise
    cdef bint logs_only        # they cost nothing extra when all is maximised, and ranking states needs them
    cdef bint exact_tails      # even negligible probabilities must keep their digits
    cdef bint always_plan
    cdef bint alone            # the piece is one variable, whose weights are its answer: there is no plan
    cdef double* answer        # then its distribution; the root's, if variables are kept

    cdef double solve(self) except? -1 nogil
    cdef double attempt(self, bint in_logs) except? -1 nogil
    cdef int plan(self) except -1 nogil
    cdef bint loss_is_harmless(self, double log_total) noexcept nogil
    cdef double estimate(self) except -1 nogil
    cdef const double* belief(self, int member) noexcept nogil
    cdef void add_counts(self, double* counts, double weight) noexcept nogil
    cdef void add_leaf(self, double* counts, double weight, const int64_t* source, const Tensor* leaf) noexcept nogil
