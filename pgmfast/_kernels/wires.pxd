from libc.stdint cimport int64_t


# The arrays of pgmfast.inference.field.Wiring, which says what each holds.
cdef class Wires:
    cdef const int64_t* cards
    cdef const int64_t* state_starts
    cdef const int64_t* order
    cdef const int64_t* edge_starts
    cdef const int64_t* table_starts
    cdef const int64_t* edge_variable
    cdef const int64_t* edge_factor
    cdef const int64_t* edge_stride
    cdef const int64_t* message_starts
    cdef const int64_t* prefix_starts
    cdef const int64_t* incident_starts
    cdef const int64_t* incident
    cdef Py_ssize_t n_variables, n_free, n_factors, largest_card, largest_table, longest_messages
    cdef list arrays

    cdef const int64_t* held(self, array) except NULL


cdef inline const double* start_of(const double[::1] cells) noexcept nogil:
    """NULL for an empty array, as those by factor are when no factor has two free variables."""
    if cells.shape[0]:
        return &cells[0]
    return NULL
