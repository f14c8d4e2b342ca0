/* Comparing a run of numbers with thresholds looked up in a table. A small table stays in registers. */
#pragma once
#include "bits.h"
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define PF_LOOKUP_STEP 16    /* counts are multiples of this */
#define PF_LOOKUP_PADDING 32 /* entries that may be read from the start of a table, however short it is */

/* passed[i] += draws[i] > table[index[i]] */
PF_INLINE void pf_count_passed(const int32_t *restrict table, int64_t size, const int32_t *restrict index,
                               const int32_t *restrict draws, int32_t *restrict passed, int64_t count) {
#if defined(__AVX512F__)
    if (size <= 32) {
        __m512i low = _mm512_loadu_si512(table), high = _mm512_loadu_si512(table + 16);
        for (int64_t i = 0; i < count; i += 16) {
            __m512i found = _mm512_permutex2var_epi32(low, _mm512_loadu_si512(index + i), high);
            __mmask16 above = _mm512_cmpgt_epi32_mask(_mm512_loadu_si512(draws + i), found);
            __m512i total = _mm512_loadu_si512(passed + i);
            _mm512_storeu_si512(passed + i, _mm512_mask_add_epi32(total, above, total, _mm512_set1_epi32(1)));
        }
        return;
    }
#elif defined(__AVX2__)
#define PF_LOAD(at) _mm256_loadu_si256((const __m256i *)(at))
    if (size <= 32) {
        for (int64_t i = 0; i < count; i += 8) {
            __m256i at = PF_LOAD(index + i), found = _mm256_permutevar8x32_epi32(PF_LOAD(table), at);
            for (int start = 8; start < size; start += 8)
                found = _mm256_blendv_epi8(found, _mm256_permutevar8x32_epi32(PF_LOAD(table + start), at),
                                           _mm256_cmpgt_epi32(at, _mm256_set1_epi32(start - 1)));
            __m256i above = _mm256_cmpgt_epi32(PF_LOAD(draws + i), found);
            _mm256_storeu_si256((__m256i *)(passed + i), _mm256_sub_epi32(PF_LOAD(passed + i), above));
        }
        return;
    }
#endif
    for (int64_t i = 0; i < count; i++) passed[i] += draws[i] > table[index[i]];
}
