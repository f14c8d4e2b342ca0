/* exp and log without branches, tables or calls, so that a loop over them vectorises. Good to 2 ulps. */
#pragma once
#include <math.h>
#include "bits.h"

#define PF_LN2_HIGH 0x1.62e42feep-1 /* few enough bits that an exponent times it is exact */
#define PF_LN2_LOW 0x1.a39ef35793c76p-33

/* For x <= 709. Gives 0 below -708, where the result would be subnormal. */
PF_INLINE double pf_exp(double x) {
    double shifted = x * 0x1.71547652b82fep0 + 0x1.8p52; /* the low bits now hold k = round(x / ln 2) */
    double k = shifted - 0x1.8p52;
    double r = (x - k * PF_LN2_HIGH) - k * PF_LN2_LOW;
    double p = 1.0 / 6227020800;
    p = p * r + 1.0 / 479001600;
    p = p * r + 1.0 / 39916800;
    p = p * r + 1.0 / 3628800;
    p = p * r + 1.0 / 362880;
    p = p * r + 1.0 / 40320;
    p = p * r + 1.0 / 5040;
    p = p * r + 1.0 / 720;
    p = p * r + 1.0 / 120;
    p = p * r + 1.0 / 24;
    p = p * r + 1.0 / 6;
    p = p * r + 0.5;
    p = p * r + 1.0;
    p = p * r + 1.0;
    return x < -708.0 ? 0.0 : p * pf_as_double((pf_as_bits(shifted) + 1023) << 52);
}

/* For finite x >= 0. With x = 2^k m and m near 1, ln m = 2 atanh((m - 1) / (m + 1)). */
PF_INLINE double pf_log(double x) {
    double bias = x < 0x1p-1022 ? 1023.0 + 54 : 1023.0;
    uint64_t bits = pf_as_bits(x < 0x1p-1022 ? x * 0x1p54 : x) + 0x00095f6200000000;
    double k = pf_as_double(bits >> 52 | 0x4330000000000000) - 0x1p52 - bias;
    double f = pf_as_double((bits & 0x000fffffffffffff) + 0x3fe6a09e00000000) - 1.0;
    double s = f / (2.0 + f), z = s * s;
    double p = 2.0 / 21;
    p = p * z + 2.0 / 19;
    p = p * z + 2.0 / 17;
    p = p * z + 2.0 / 15;
    p = p * z + 2.0 / 13;
    p = p * z + 2.0 / 11;
    p = p * z + 2.0 / 9;
    p = p * z + 2.0 / 7;
    p = p * z + 2.0 / 5;
    p = p * z + 2.0 / 3;
    return x == 0.0 ? -INFINITY : k * PF_LN2_HIGH + (f - (s * (f - p * z) - k * PF_LN2_LOW));
}
