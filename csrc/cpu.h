/* Which of the instruction sets in setup.py this processor and operating system can run, and on
 * which core a thread runs. */
#pragma once

#if defined(__x86_64__)
#define PF_HAS(feature) __builtin_cpu_supports(feature)
#else
#define PF_HAS(feature) 0
#endif

static inline int pf_has_avx2(void) {
    return PF_HAS("avx2") && PF_HAS("fma") && PF_HAS("bmi") && PF_HAS("bmi2") && PF_HAS("popcnt");
}

static inline int pf_has_avx512(void) {
    return pf_has_avx2() && PF_HAS("avx512f") && PF_HAS("avx512dq") && PF_HAS("avx512bw") &&
           PF_HAS("avx512vl") && PF_HAS("avx512vbmi") && PF_HAS("avx512vpopcntdq");
}

#if defined(__linux__)
#include <sched.h>

static inline int pf_current_core(void) { return sched_getcpu(); }

/* Move this thread off a core, if it is there, and leave it as free to roam as it was. */
static inline void pf_leave_core(int core) {
    cpu_set_t allowed, others;
    if (core < 0 || sched_getcpu() != core || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static inline int pf_current_core(void) { return -1; }
static inline void pf_leave_core(int core) {}
#endif
