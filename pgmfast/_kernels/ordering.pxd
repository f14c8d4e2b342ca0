from libc.stdint cimport uint64_t

from pgmfast._kernels.arena cimport Arena


cdef enum Stage:  # what becomes of a variable; elimination goes stage by stage
    SUMMED, MAXIMISED, KEPT


cdef struct Problem:
    # Scopes over variables 0 .. n_variables - 1. A variable with one state is in no scope.
    int n_variables
    int* sizes
    int* stages
    int n_scopes
    int* starts
    int* variables


cdef struct CachedOrder:
    uint64_t key
    int n_variables
    int* order
    double cost


cdef class Orderer:
    cdef Arena arena
    cdef CachedOrder* cache
    cdef double choose(self, const Problem* problem, double effort, int* order) except -1 nogil
    cdef double search(self, const Problem* problem, double effort, int* order) except -1 nogil
