# instruction sets: all
"""Vector loops that turn numbers into codes, and codes into other codes. -1 is a blank throughout."""
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from pgmfast._kernels.columns cimport Column, Columns, load_codes, set_code

ctypedef fused number:
    int8_t
    int16_t
    int32_t
    int64_t
    float
    double

ctypedef fused small:
    int8_t
    int16_t

cdef enum:
    TILE = 2048
    SPAN = 127  # the values that a byte holds beside the blank
    FEW = 16    # up to here, a vector pass for each entry beats one look-up for each row


cdef inline bint narrow_tile(const number* values, Py_ssize_t count, int32_t low, small* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t code, spill = 0, span = (1 << (8 * sizeof(small) - 1)) - 1
    cdef int32_t whole, misfit = 0
    cdef number value, first = <number> low, last = <number> (low + <int32_t> span - 1)
    for i in range(count):
        value = values[i]
        if number is float or number is double:
            whole = <int32_t> (value if (value >= first) & (value <= last) else first)
            misfit |= (<number> whole != value) & (value == value)
            out[i] = <small> (whole - low if value == value else -1)
        else:
            code = <uint64_t> value - <uint64_t> low
            spill |= code | (code + 1)
            out[i] = <small> code
    return not misfit and spill <= span


def narrow(const number[::1] values, int32_t low, small[::1] out):
    """Write ``values - low`` if all are NaN, or whole numbers from 0 to below the largest that `out` holds.

    Says whether they were.
    """
    cdef Py_ssize_t start = 0, n = values.shape[0]
    cdef bint fits = True
    with nogil:
        while fits and start < n:
            fits = narrow_tile(&values[start], min(<Py_ssize_t> TILE, n - start), low, &out[start])
            start += TILE
    return fits


def note_rows(const int16_t[::1] codes, int64_t[::1] rows):
    """Set ``rows[code + 1]`` to a row that holds the code."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            rows[codes[i] + 1] = i


def first_rows(const int8_t[::1] codes):
    """{code: the first row that holds it}, in the order of the codes, for a column that is not empty."""
    cdef Py_ssize_t i, n = codes.shape[0]
    cdef const int8_t* start = &codes[0]
    cdef const int8_t* found[SPAN + 1]
    cdef uint8_t lowest = 255
    cdef int8_t highest = -1
    with nogil:
        for i in range(n):
            lowest, highest = min(lowest, <uint8_t> start[i]), max(highest, start[i])
        for i in range(lowest, highest + 1):
            found[i] = <const int8_t*> memchr(start, <int> i, n)
    return {i: found[i] - start for i in range(lowest, highest + 1) if found[i]}


cdef void select_bytes(
    const int8_t* codes, Py_ssize_t n, const int32_t* keys, const int32_t* targets, int n_keys, int8_t* out
) noexcept nogil:
    cdef int8_t tile[TILE]
    cdef int8_t key, target
    cdef Py_ssize_t i, k, count, start = 0
    while start < n:
        count = min(<Py_ssize_t> TILE, n - start)
        memset(tile, -1, count)
        for k in range(n_keys):
            key, target = <int8_t> keys[k], <int8_t> targets[k]
            for i in range(count):
                tile[i] &= target | -<int8_t> (codes[start + i] != key)
        memcpy(out + start, tile, count)
        start += count


cdef void look_up(Column codes, Py_ssize_t n, const int32_t* table, Column out) noexcept nogil:
    cdef int32_t tile[TILE]
    cdef Py_ssize_t i, count, start = 0
    while start < n:
        count = min(<Py_ssize_t> TILE, n - start)
        load_codes(&codes, start, count, tile)
        for i in range(count):
            set_code(&out, start + i, table[tile[i]])
        start += count


def recode(codes, const int32_t[::1] table, out):
    """``out = table[codes + 1]``, where ``table[0]`` is -1. `out` may be `codes`."""
    cdef Columns both = Columns([codes, out], len(codes))
    cdef int32_t keys[SPAN + 1]
    cdef int32_t targets[SPAN + 1]
    cdef int key, n_keys = 0
    cdef bint in_bytes = both.at[0].width == both.at[1].width == 1
    if in_bytes:
        for key in range(min(table.shape[0] - 1, SPAN + 1)):
            keys[n_keys], targets[n_keys] = key, table[key + 1]
            n_keys += targets[n_keys] != -1
    with nogil:
        if in_bytes and n_keys <= FEW:
            select_bytes(
                <const int8_t*> both.at[0].codes, both.n_rows, keys, targets, n_keys, <int8_t*> both.at[1].codes
            )
        else:
            look_up(both.at[0], both.n_rows, &table[0] + 1, both.at[1])


cdef inline void count_edges(
    const double* values, Py_ssize_t count, const double* inner, Py_ssize_t n_inner, int64_t* bins
) noexcept nogil:
    """How many of the inner edges are at or below each value: by a pass each, or by bisection."""
    cdef Py_ssize_t i, k, half, left = n_inner + 1
    cdef double edge
    memset(bins, 0, count * sizeof(int64_t))
    if n_inner <= FEW:
        for k in range(n_inner):
            edge = inner[k]
            for i in range(count):
                bins[i] += values[i] >= edge
        return
    while left > 1:
        half = left // 2
        for i in range(count):
            bins[i] += half & -<int64_t> (values[i] >= inner[bins[i] + half - 1])
        left -= half


def cut(const double[::1] values, const double[::1] edges, codes):
    """Write each value's bin: -1 for NaN, and -2 outside the edges. The last bin holds its upper edge."""
    cdef Columns columns = Columns([codes], values.shape[0])
    cdef Column out = columns.at[0]
    cdef int64_t bins[TILE]
    cdef Py_ssize_t i, count, start = 0, n_bins = edges.shape[0] - 1
    cdef double low = edges[0], high = edges[n_bins]
    cdef const double* tile
    with nogil:
        while start < values.shape[0]:
            tile, count = &values[start], min(<Py_ssize_t> TILE, values.shape[0] - start)
            count_edges(tile, count, &edges[1], n_bins - 1, bins)
            for i in range(count):
                bins[i] = -2 if (tile[i] < low) | (tile[i] > high) else bins[i]
                bins[i] = bins[i] if tile[i] == tile[i] else -1
            for i in range(count):
                set_code(&out, start + i, <int32_t> bins[i])
            start += count
