cdef extern from "fpflags.h" nogil:
    enum:
        PF_OVERFLOWED
        PF_UNDERFLOWED
    int pf_take_range_flags()
    bint pf_flush_to_zero(bint on)
