# Decimal text to float64, correctly rounded whatever the locale.
from libc.math cimport ldexp
from libc.stdint cimport uint64_t


cdef extern from "Python.h":
    double PyOS_string_to_double(const char* text, char** end, void* overflow_error) except? -1

cdef extern from *:
    ctypedef unsigned long long uint128 "unsigned __int128"
    int leading_zeros "__builtin_clzll"(uint64_t x)


cdef inline bint is_digit(char c) noexcept:
    return c'0' <= c <= c'9'


cdef inline uint64_t power_of_five(int exponent) noexcept:
    """For an exponent up to 27, the most that fits in 63 bits."""
    cdef uint64_t power = 1, square = 5
    cdef int bit
    for bit in range(5):
        power *= square if exponent >> bit & 1 else 1
        square *= square
    return power


cdef inline double divided(uint64_t digits, int places) noexcept:
    """digits / 10**places, for places up to 27."""
    cdef uint64_t fives = power_of_five(places)
    cdef int shift
    if digits < 1ULL << 53 and places <= 22:  # both operands are exact, so the division rounds once
        return digits / (<double> fives * (1 << places))
    if digits == 0:
        return 0
    # The quotient has over 64 bits; a remainder sets the lowest, which breaks ties the right way.
    shift = 64 + leading_zeros(digits)
    cdef uint128 scaled = <uint128> digits << shift
    cdef uint128 quotient = scaled // fives
    return ldexp(<double> (quotient | (quotient * fives != scaled)), -shift - places)


cdef inline const char* parse_decimal(const char* start, double* value, int* places) except NULL:
    """Read a number from NUL-terminated text, and return its end; `start` itself if there is none.

    `places` is the decimal place of its last printed digit: 2 for 0.50, and 4 for 2.5e-3.
    """
    cdef const char* at = start + (start[0] == c'-' or start[0] == c'+')
    cdef const char* point = NULL
    cdef uint64_t digits = 0
    cdef Py_ssize_t significant = 0, exponent = 0, last_place
    cdef bint negative_exponent
    cdef char* end
    if not is_digit(at[at[0] == c'.']):
        return start
    while is_digit(at[0]) or at[0] == c'.' and not point:
        if at[0] == c'.':
            point = at
        else:
            digits = digits * 10 + (at[0] - c'0')
            significant += digits != 0 or significant != 0
        at += 1
    last_place = at - point - 1 if point else 0
    if (at[0] == c'e' or at[0] == c'E') and is_digit(at[1 + (at[1] == c'-' or at[1] == c'+')]):
        negative_exponent = at[1] == c'-'
        at += 1 + (not is_digit(at[1]))
        while is_digit(at[0]):
            exponent = min(exponent * 10 + (at[0] - c'0'), 100000)
            at += 1
        last_place += exponent if negative_exponent else -exponent
    places[0] = max(-1000, min(last_place, 1000))
    if significant <= 19 and 0 <= last_place <= 27 and start[0] != c'-' and exponent < 100000:
        value[0] = divided(digits, last_place)
    else:
        value[0] = PyOS_string_to_double(start, &end, NULL) + 0.0  # adding zero turns -0.0 into 0.0
    return at
