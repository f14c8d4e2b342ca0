/* A number for each of several rows, held in a few of the instruction set's own vectors. */
#pragma once
#include "simd.h"

#define PF_LANE_VECTORS 4
#define PF_LANES (PF_WIDTH * PF_LANE_VECTORS)
#define PF_EACH_VECTOR _Pragma("GCC unroll 4") for (int i = 0; i < PF_LANE_VECTORS; i++)

typedef struct { pf_vec part[PF_LANE_VECTORS]; } pf_lanes;

PF_INLINE pf_lanes pf_lanes_load(const double *p) {
    pf_lanes x;
    PF_EACH_VECTOR x.part[i] = ((const pf_vec *)p)[i];
    return x;
}
PF_INLINE pf_lanes pf_lanes_repeat(double value) {
    pf_lanes x;
    PF_EACH_VECTOR x.part[i] = pf_splat(value);
    return x;
}
PF_INLINE void pf_lanes_store(double *p, pf_lanes x) { PF_EACH_VECTOR ((pf_vec *)p)[i] = x.part[i]; }
PF_INLINE pf_lanes pf_lanes_mul(pf_lanes x, pf_lanes y) { PF_EACH_VECTOR x.part[i] *= y.part[i]; return x; }
PF_INLINE pf_lanes pf_lanes_add(pf_lanes x, pf_lanes y) { PF_EACH_VECTOR x.part[i] += y.part[i]; return x; }
PF_INLINE pf_lanes pf_lanes_max(pf_lanes x, pf_lanes y) {
    PF_EACH_VECTOR {
        __typeof__(x.part[i] > y.part[i]) first = x.part[i] > y.part[i];
        x.part[i] = (pf_vec)((first & (__typeof__(first))x.part[i]) | (~first & (__typeof__(first))y.part[i]));
    }
    return x;
}

/* 1 where the code is the state or a blank, and 0 elsewhere. */
PF_INLINE pf_lanes pf_lanes_allow(pf_lanes codes, double state) {
    PF_EACH_VECTOR codes.part[i] = (pf_vec)(((codes.part[i] == state) | (codes.part[i] < 0)) & 0x3ff0000000000000);
    return codes;
}

/* Add all the lanes into one vector at p, which keeps running totals small. */
PF_INLINE void pf_lanes_fold(double *p, pf_lanes x) {
    pf_vec total = *(pf_vec *)p;
    PF_EACH_VECTOR total += x.part[i];
    *(pf_vec *)p = total;
}
