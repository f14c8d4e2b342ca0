from libc.stdint cimport int32_t, int64_t

from pgmfast._kernels.mixture cimport Part

cdef enum:
    STRIP = 32  # rows that go through a tree together


cdef class TreeBlanks(Part):
    cdef const int64_t[::1] state_starts, features
    cdef const int64_t[:, ::1] parents
    cdef const double[:, :, ::1] tables, logs
    cdef Py_ssize_t n_variables, n_states
    cdef int64_t* orders       # [class][rank]: the variables, parents first
    # The strip. Both arrays have an entry at -1, for a root's parent: one state, which is always observed.
    cdef int32_t* codes        # [variable][row], with -1 for a blank
    cdef int64_t* blanks       # [variable]: a bit for each row in which it is blank
    # Inference in one class, for the variables that have blanks in the strip.
    cdef double* below         # [state][row]: ln P(what is observed in the subtree | the state)
    cdef double* steps         # [cell][row]: P(state | the parent's state, what is observed)
    cdef int64_t* step_starts  # [variable]: its first cell
    cdef double* relative      # [state of one variable][row]
    cdef int64_t* joined       # [row][...]: its blanks whose parent is blank too, parents first
    cdef Py_ssize_t n_joined[STRIP]
    # The same for one row.
    cdef double* row_steps     # of one variable
    cdef double* covariances   # [state][state], between blanks that are joined through blanks
    cdef int64_t* tops         # [variable]: the highest blank to which it is so joined, or -1
    cdef int64_t* earlier      # [variable]: the blank before it with the same top, or -1
    cdef int64_t* latest       # [top]: the last such blank so far

    cdef void load(self, const int32_t* row_codes, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil
    cdef void collect(self, Py_ssize_t k, double* totals) noexcept nogil
    cdef void distribute(self, Py_ssize_t k, double* marginals) noexcept nogil
    cdef void add_covariances(
        self, Py_ssize_t k, Py_ssize_t row, const double* marginals, double share, double* moments
    ) noexcept nogil
