from libc.stdint cimport int8_t, int16_t, int32_t


cdef struct Column:
    void* codes  # NULL for a variable that is never observed
    int width    # bytes per code: 1, 2 or 4


cdef class Columns:
    cdef Column* at
    cdef readonly Py_ssize_t n_columns, n_rows
    cdef list buffers


cdef inline int32_t code_at(const Column* column, Py_ssize_t row) noexcept nogil:
    """The row's state, or -1 for a blank."""
    if column.width == 1:
        return (<const int8_t*> column.codes)[row]
    if column.width == 2:
        return (<const int16_t*> column.codes)[row]
    return (<const int32_t*> column.codes)[row] if column.codes else -1


cdef inline void set_code(const Column* column, Py_ssize_t row, int32_t code) noexcept nogil:
    if column.width == 1:
        (<int8_t*> column.codes)[row] = <int8_t> code
    elif column.width == 2:
        (<int16_t*> column.codes)[row] = <int16_t> code
    elif column.codes:
        (<int32_t*> column.codes)[row] = code


cdef inline void load_codes(
    const Column* column, Py_ssize_t start, Py_ssize_t count, int32_t* out
) noexcept nogil:
    """Widen a run of codes, so that the loop which uses them is written for one type."""
    cdef Py_ssize_t i
    cdef const void* codes = column.codes
    if column.width == 1:
        for i in range(count):
            out[i] = (<const int8_t*> codes)[start + i]
    elif column.width == 2:
        for i in range(count):
            out[i] = (<const int16_t*> codes)[start + i]
    elif codes:
        for i in range(count):
            out[i] = (<const int32_t*> codes)[start + i]
    else:
        for i in range(count):
            out[i] = -1
