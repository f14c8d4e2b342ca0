"""Asks the processor what it can run. Always compiled for the baseline."""

cdef extern from "cpu.h" nogil:
    bint pf_has_avx2()
    bint pf_has_avx512()
    int pf_current_core()
    void pf_leave_core(int core)


def supported():
    """The instruction sets that this processor runs, slowest first."""
    return ["baseline"] + ["avx2"] * pf_has_avx2() + ["avx512"] * pf_has_avx512()


def current_core():
    """The core that runs this thread, or -1 where the system does not say."""
    return pf_current_core()


def leave_core(int core):
    """Move this thread to another core, if it is on that one."""
    with nogil:
        pf_leave_core(core)
