from libc.stdint cimport int16_t, int32_t, uint8_t, uint64_t

from pgmfast._kernels.helpers cimport pf_lowest_bit


cdef extern from *:
    ctypedef unsigned long long Mask "unsigned __int128"

cdef enum:
    SLOTS = 128  # the bits of a Mask

cdef struct ParentSet:
    Mask members
    double score
    uint8_t explored  # its neighbours have been scored
    uint8_t close     # a walk's final order uses it, or would after one move
    uint8_t tried     # a walk used it while trying to escape

cdef struct Options:  # one child's parent sets, best first; none scores less than one of its subsets
    ParentSet* sets
    Py_ssize_t size, capacity, n_slots
    int32_t variables[SLOTS]  # the variable that each bit of a Mask stands for


cdef class ParentSets:
    cdef Options* of
    cdef readonly Py_ssize_t n
    cdef readonly double tolerance
    cdef int16_t[:, ::1] slots  # [child, variable]: the bit of that variable, or -1

    cdef Mask bit_for(self, Py_ssize_t child, Py_ssize_t variable, Py_ssize_t limit) noexcept nogil
    cdef int offer(self, Options* options, Mask members, double score, bint explored) except -1 nogil
    cdef int offer_neighbours(self, Py_ssize_t child, Mask members, double score,
                              const double* scores) except -1 nogil


cdef inline Mask bit(Py_ssize_t slot) noexcept nogil:
    return <Mask> 1 << slot


cdef inline int lowest_slot(Mask mask) noexcept nogil:
    return pf_lowest_bit(<uint64_t> mask) if <uint64_t> mask else 64 + pf_lowest_bit(<uint64_t> (mask >> 64))
