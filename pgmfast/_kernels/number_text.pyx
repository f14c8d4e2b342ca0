"""Tables as text, each number in the fewest digits that read back as the same float64."""
from cpython.mem cimport PyMem_Free
from cpython.unicode cimport PyUnicode_DecodeASCII
from libc.stdint cimport int64_t
from libc.string cimport memcpy, strlen


cdef extern from "Python.h":
    char* PyOS_double_to_string(double value, char code, int precision, int flags, int* kind) except NULL
    int Py_DTSF_ADD_DOT_0

cdef enum:
    LONGEST_NUMBER = 32


cdef inline char* write_short(double value, char* out) noexcept:
    """Write a probability of at most 15 decimal places, as typed-in ones are; NULL for any other number."""
    cdef int64_t digits
    cdef int place
    if not 0 <= value <= 1:
        return NULL
    digits = <int64_t> (value * 1e15 + 0.5)
    if digits / 1e15 != value:
        return NULL
    for place in range(16, 1, -1):
        out[place] = c'0' + digits % 10
        digits //= 10
    out[0], out[1] = c'0' + digits, c'.'
    place = 16
    while place > 2 and out[place] == c'0':
        place -= 1
    return out + place + 1


cdef char* write_number(double value, char* out) except NULL:
    cdef char* end = write_short(value, out)
    if end:
        return end
    cdef char* text = PyOS_double_to_string(value, c'r', 0, Py_DTSF_ADD_DOT_0, NULL)
    for i in range(strlen(text)):
        out[0] = text[i]
        out += text[i] != c'+'  # some readers stop at the sign of 1e+20
    PyMem_Free(text)
    return out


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
