from libc.stdint cimport int64_t

from pgmfast._kernels.arena cimport Arena


cdef class Topology:
    cdef Arena arena
    cdef object arrays
    cdef int n_variables, n_factors
    cdef bint directed
    cdef const int* cards
    cdef const int64_t* state_starts
    cdef const int64_t* table_starts
    cdef const int64_t* scope_starts
    cdef const int* scope_variables
    cdef int64_t* strides        # for each entry of a scope
    cdef int64_t* holder_starts  # each variable's factors
    cdef int* holders
    cdef int* parents_first      # the variables, in topological order if the graph is directed
