/* A vector of doubles as wide as the instruction set allows, for loops whose sums must stay in registers. */
#pragma once
#include "vecmath.h"

#if defined(__AVX512F__)
#define PF_WIDTH 8
#elif defined(__AVX__)
#define PF_WIDTH 4
#else
#define PF_WIDTH 2
#endif

/* It may point anywhere into an array of doubles, and takes + - * / with vectors and with numbers. */
typedef double pf_vec __attribute__((vector_size(8 * PF_WIDTH), aligned(8), may_alias));

PF_INLINE pf_vec pf_splat(double x) { return x - (pf_vec){0}; }

PF_INLINE double pf_vec_sum(pf_vec v) {
#if PF_WIDTH == 8
    return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
#elif PF_WIDTH == 4
    return (v[0] + v[2]) + (v[1] + v[3]);
#else
    return v[0] + v[1];
#endif
}

PF_INLINE pf_vec pf_vec_log(pf_vec v) {
    double lanes[PF_WIDTH];
    *(pf_vec *)lanes = v;
#pragma GCC unroll 1 /* unrolled first, the loop would stay scalar */
    for (int i = 0; i < PF_WIDTH; i++) lanes[i] = pf_log(lanes[i]);
    return *(pf_vec *)lanes;
}
