"""Asks the processor what it can run. Always compiled for the baseline."""

cdef extern from "cpu.h":
    bint pf_has_avx2()
    bint pf_has_avx512()


def supported():
    """The instruction sets that this processor runs, slowest first."""
    return ["baseline"] + ["avx2"] * pf_has_avx2() + ["avx512"] * pf_has_avx512()
