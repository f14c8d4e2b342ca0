/* Vector operations for sums over tiles of points: comparisons, extremes, exp and single precision. */
#pragma once
#include "simd.h"
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define PF_FLOAT_WIDTH (2 * PF_WIDTH)

typedef float pf_floats __attribute__((vector_size(8 * PF_WIDTH), aligned(4), may_alias));
typedef uint64_t pf_words __attribute__((vector_size(8 * PF_WIDTH)));

/* `yes` in the lanes where a < b, and `no` in the others. */
PF_INLINE pf_vec pf_vec_if_below(pf_vec a, pf_vec b, pf_vec yes, pf_vec no) {
#if PF_WIDTH == 8
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
#elif PF_WIDTH == 4
    return _mm256_blendv_pd(no, yes, _mm256_cmp_pd(a, b, _CMP_LT_OQ));
#else
    pf_words below = (pf_words)(a < b);
    return (pf_vec)((below & (pf_words)yes) | (~below & (pf_words)no));
#endif
}

/* In pf_vec_max and pf_vec_min a NaN in `a` gives `b`. The masks have one bit per lane, set also for NaN. */
#if PF_WIDTH == 8
PF_INLINE pf_vec pf_vec_max(pf_vec a, pf_vec b) { return _mm512_max_pd(a, b); }
PF_INLINE pf_vec pf_vec_min(pf_vec a, pf_vec b) { return _mm512_min_pd(a, b); }
PF_INLINE uint64_t pf_vec_below(pf_vec a, pf_vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_NGE_UQ); }
PF_INLINE uint64_t pf_floats_above(pf_floats a, float b) {
    return _mm512_cmp_ps_mask(a, _mm512_set1_ps(b), _CMP_NLE_UQ);
}
#elif PF_WIDTH == 4
PF_INLINE pf_vec pf_vec_max(pf_vec a, pf_vec b) { return _mm256_max_pd(a, b); }
PF_INLINE pf_vec pf_vec_min(pf_vec a, pf_vec b) { return _mm256_min_pd(a, b); }
PF_INLINE uint64_t pf_vec_below(pf_vec a, pf_vec b) {
    return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_NGE_UQ));
}
PF_INLINE uint64_t pf_floats_above(pf_floats a, float b) {
    return _mm256_movemask_ps(_mm256_cmp_ps(a, _mm256_set1_ps(b), _CMP_NLE_UQ));
}
#else
PF_INLINE pf_vec pf_vec_max(pf_vec a, pf_vec b) { return pf_vec_if_below(b, a, a, b); }
PF_INLINE pf_vec pf_vec_min(pf_vec a, pf_vec b) { return pf_vec_if_below(a, b, a, b); }
PF_INLINE uint64_t pf_vec_below(pf_vec a, pf_vec b) { return 3 - (a[0] >= b[0]) - 2 * (a[1] >= b[1]); }
PF_INLINE uint64_t pf_floats_above(pf_floats a, float b) {
    return 15 - (a[0] <= b) - 2 * (a[1] <= b) - 4 * (a[2] <= b) - 8 * (a[3] <= b);
}
#endif

PF_INLINE pf_vec pf_load(const double *from) { return *(const pf_vec *)from; }
PF_INLINE void pf_store(double *to, pf_vec v) { *(pf_vec *)to = v; }
PF_INLINE pf_floats pf_load_floats(const float *from) { return *(const pf_floats *)from; }

/* `v` in the lanes whose bits are set, and 0 in the others. */
PF_INLINE pf_vec pf_vec_keep(uint64_t mask, pf_vec v) {
#if PF_WIDTH == 8
    return _mm512_maskz_mov_pd(mask, v);
#else
    pf_words lanes;
    for (int i = 0; i < PF_WIDTH; i++) lanes[i] = 1 << i;
    return (pf_vec)((pf_words)((lanes & mask) == lanes) & (pf_words)v);
#endif
}

/* `v` moved up one lane, with the last lane of `before` coming in. */
PF_INLINE pf_vec pf_vec_shift(pf_vec before, pf_vec v) {
#if PF_WIDTH == 8
    return (pf_vec)_mm512_alignr_epi64((__m512i)v, (__m512i)before, 7);
#elif PF_WIDTH == 4
    return _mm256_shuffle_pd(_mm256_permute2f128_pd(before, v, 0x21), v, 5);
#else
    return (pf_vec){before[1], v[0]};
#endif
}

PF_INLINE double pf_vec_largest(pf_vec v) {
#if PF_WIDTH == 8
    return _mm512_reduce_max_pd(v);
#else
    double largest = v[0];
    for (int i = 1; i < PF_WIDTH; i++) largest = v[i] > largest ? v[i] : largest;
    return largest;
#endif
}

/* e^x in place, for n <= 4 vectors in step, which hides the latency of each. For x <= 709, and good to 2 ulps
   of the result plus one of x. Anything below -600, and NaN, counts as -600, which keeps subnormal numbers
   out of the sums. The polynomial is a Chebyshev fit on |r| <= ln(2) / 2. */
PF_INLINE void pf_vec_exps(pf_vec *x, int n) {
    static const double terms[] = {
        0x1.28b40e50912c1p-22, 0x1.72fafc8b35743p-19, 0x1.a01991a2e8693p-16, 0x1.a01978baa91ffp-13,
        0x1.6c16c187ff82fp-10, 0x1.1111112dda5a8p-7, 0x1.555555554f0bdp-5, 0x1.555555554b73ap-3,
        0x1.0000000000011p-1, 0x1.000000000001ep+0, 0x1.0000000000000p+0};
    pf_vec shifted[4], r[4], p[4];
    for (int i = 0; i < n; i++) {
        r[i] = pf_vec_max(x[i], pf_splat(-600.0));
        shifted[i] = r[i] * 0x1.71547652b82fep0 + 0x1.8p52; /* the low bits now hold k = round(x / ln 2) */
        r[i] -= (shifted[i] - 0x1.8p52) * 0x1.62e42fefa39efp-1;
        p[i] = pf_splat(terms[0]);
    }
#pragma GCC unroll 10
    for (int term = 1; term < 11; term++)
        for (int i = 0; i < n; i++) p[i] = p[i] * r[i] + terms[term];
    for (int i = 0; i < n; i++) x[i] = (pf_vec)((pf_words)p[i] + ((pf_words)shifted[i] << 52));
}

PF_INLINE pf_vec pf_vec_exp(pf_vec x) {
    pf_vec_exps(&x, 1);
    return x;
}

PF_INLINE pf_vec pf_vec_sqrt(pf_vec v) {
    for (int i = 0; i < PF_WIDTH; i++) v[i] = __builtin_sqrt(v[i]);
    return v;
}

/* Four queries times a run of tiles, in either precision. A tile is two vectors wide, and has a row of
   starting values and then one row per axis. Query i reads queries[i][axis * stride] and fills out[i]. */
#define PF_DEFINE_TILE_PRODUCT(name, real, vector)                                                    \
    PF_INLINE void name(const real *tiles, int64_t n_tiles, int64_t n_axes, const real **queries,     \
                        int64_t stride, real **out) {                                                 \
        const vector *row = (const vector *)tiles;                                                    \
        for (int64_t tile = 0; tile < n_tiles; tile++) {                                              \
            vector left[4], right[4];                                                                 \
            for (int i = 0; i < 4; i++) left[i] = row[0], right[i] = row[1];                          \
            row += 2;                                                                                 \
            for (int64_t at = 0; at < n_axes * stride; at += stride, row += 2)                        \
                for (int i = 0; i < 4; i++)                                                           \
                    left[i] += row[0] * queries[i][at], right[i] += row[1] * queries[i][at];          \
            for (int i = 0; i < 4; i++)                                                               \
                ((vector *)out[i])[2 * tile] = left[i], ((vector *)out[i])[2 * tile + 1] = right[i];  \
        }                                                                                             \
    }
PF_DEFINE_TILE_PRODUCT(pf_tile_product, double, pf_vec)
PF_DEFINE_TILE_PRODUCT(pf_tile_product_floats, float, pf_floats)
