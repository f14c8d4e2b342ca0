"""Tables as text, each number in as few digits as read back as the same float64."""
from cpython.mem cimport PyMem_Free
from cpython.unicode cimport PyUnicode_DecodeASCII
from libc.math cimport frexp, log10
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, strlen

from pgmfast._kernels.decimals cimport divided, power_of_five, uint128


cdef extern from "Python.h":
    char* PyOS_double_to_string(double value, char code, int precision, int flags, int* kind) except NULL
    int Py_DTSF_ADD_DOT_0

cdef enum:
    LONGEST_NUMBER = 32


cdef inline uint64_t scaled(double value, int places) noexcept:
    """value * 10**places, rounded to a whole number, for a value from 1e-10 to 1."""
    cdef int exponent
    cdef uint128 product = <uint128> <uint64_t> (frexp(value, &exponent) * 2.0**53) * power_of_five(places)
    return ((product >> (52 - exponent - places)) + 1) >> 1


cdef inline char* write_probability(double value, char* out) noexcept:
    """Write the usual entry of a table, several times faster than Python does; NULL for any other number."""
    cdef uint64_t digits = 0
    cdef int places = 1, place
    if value != 0 and value != 1:
        if not 1e-10 < value < 1:
            return NULL
        places = 15 + <int> -log10(value)
        digits = scaled(value, places)
        while divided(digits, places) != value:  # 17 significant digits always do
            places += 1
            digits = scaled(value, places)
        while digits % 10 == 0:
            digits //= 10
            places -= 1
    out[0], out[1] = c'0' + (value == 1), c'.'
    for place in range(places + 1, 1, -1):
        out[place] = c'0' + digits % 10
        digits //= 10
    return out + places + 2


cdef char* write_number(double value, char* out) except NULL:
    cdef char* end = write_probability(value, out)
    if end:
        return end
    cdef char* text = PyOS_double_to_string(value, c'r', 0, Py_DTSF_ADD_DOT_0, NULL)
    cdef Py_ssize_t size = strlen(text)
    memcpy(out, text, size)
    PyMem_Free(text)
    return out + size


def format_rows(const double[::1] values, Py_ssize_t width, str separator):
    """One string for each `width` numbers, with `separator` between them."""
    cdef bytes between = separator.encode("ascii")
    cdef bytearray buffer = bytearray(width * (LONGEST_NUMBER + len(between)))
    cdef char* start = buffer
    cdef char* at
    cdef Py_ssize_t row, column, gap = len(between)
    cdef list rows = []
    for row in range(values.shape[0] // width):
        at = start
        for column in range(width):
            at = write_number(values[row * width + column], at)
            memcpy(at, <char*> between, gap)
            at += gap
        rows.append(PyUnicode_DecodeASCII(start, at - start - gap, NULL))
    return rows
