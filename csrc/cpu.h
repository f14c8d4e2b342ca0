/* Which of the instruction sets in setup.py this processor and operating system can run. */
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
