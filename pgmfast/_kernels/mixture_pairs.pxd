cdef inline Py_ssize_t packed(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """Where the moment of two features lies in a packed lower triangle."""
    return a * (a + 1) // 2 + b if a >= b else b * (b + 1) // 2 + a
