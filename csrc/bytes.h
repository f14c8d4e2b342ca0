/* Operations on bytes, mostly tiles of 64, that compilers do not vectorise well by themselves. */
#pragma once
#include "bits.h"
#if defined(__AVX2__)
#include <immintrin.h>
#endif

typedef uint64_t pf_aligned_word __attribute__((aligned(64))); /* aligns whatever holds it */

/* out[i] = table[index[i]], for a table of 16 entries. */
PF_INLINE void pf_lookup_bytes(const uint8_t *table, const uint8_t *index, uint8_t *out) {
#if defined(__AVX512BW__)
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    _mm512_storeu_si512(out, _mm512_shuffle_epi8(entries, _mm512_loadu_si512(index)));
#elif defined(__AVX2__)
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    for (int i = 0; i < 2; i++) {
        __m256i part = _mm256_loadu_si256((const __m256i *)index + i);
        _mm256_storeu_si256((__m256i *)out + i, _mm256_shuffle_epi8(entries, part));
    }
#else
    for (int i = 0; i < 64; i++) out[i] = table[index[i]];
#endif
}

/* Whether any byte is not zero. */
PF_INLINE int pf_any_byte(const uint8_t *bytes) {
#if defined(__AVX512BW__)
    __m512i all = _mm512_loadu_si512(bytes);
    return _mm512_test_epi8_mask(all, all) != 0;
#elif defined(__AVX2__)
    __m256i both = _mm256_loadu_si256((const __m256i *)bytes) | _mm256_loadu_si256((const __m256i *)bytes + 1);
    return !_mm256_testz_si256(both, both);
#else
    uint64_t words[8], any = 0;
    memcpy(words, bytes, 64);
    for (int i = 0; i < 8; i++) any |= words[i];
    return any != 0;
#endif
}

/* A float seen as its bits. */
PF_INLINE uint32_t pf_float_bits(float x) { uint32_t u; memcpy(&u, &x, 4); return u; }
PF_INLINE float pf_as_float(uint32_t u) { float x; memcpy(&x, &u, 4); return x; }
