/* This thread's floating-point status: the processor notes for free when a result leaves double's range. */
#pragma once
#include "bits.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { PF_OVERFLOWED = 0x08, PF_UNDERFLOWED = 0x10 };
#else
#include <fenv.h>
enum { PF_OVERFLOWED = FE_OVERFLOW, PF_UNDERFLOWED = FE_UNDERFLOW };
#endif

/* The flags raised since the last call. */
PF_INLINE int pf_take_range_flags(void) {
    __asm__ volatile("" ::: "memory"); /* results are stored, so their arithmetic cannot move past this */
#if defined(__x86_64__) /* fenv.h would also touch the x87 unit, at twenty times the cost */
    unsigned status = _mm_getcsr();
    int flags = status & (PF_OVERFLOWED | PF_UNDERFLOWED);
    if (flags) _mm_setcsr(status & ~flags);
#else
    int flags = fetestexcept(PF_OVERFLOWED | PF_UNDERFLOWED);
    if (flags) feclearexcept(flags);
#endif
    __asm__ volatile("" ::: "memory");
    return flags;
}

/* Round subnormal results, which are slow on many x86 processors, to zero. Returns the former setting. */
PF_INLINE int pf_flush_to_zero(int on) {
#if defined(__x86_64__)
    int before = _MM_GET_FLUSH_ZERO_MODE() != 0;
    _MM_SET_FLUSH_ZERO_MODE(on ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
    return before;
#else
    return on;
#endif
}
