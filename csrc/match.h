/* Which of 64 bytes equal a value, as one bit each. */
#pragma once
#include "bits.h"
#if defined(__SSE2__)
#include <immintrin.h>
#endif

PF_INLINE uint64_t pf_match_bytes(const int8_t *bytes, int8_t value) {
#if defined(__AVX512BW__)
    return _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(bytes), _mm512_set1_epi8(value));
#else
    uint64_t bits = 0;
#if defined(__AVX2__)
    for (int i = 0; i < 64; i += 32) {
        __m256i equal = _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i *)(bytes + i)), _mm256_set1_epi8(value));
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8(equal) << i;
    }
#elif defined(__SSE2__)
    for (int i = 0; i < 64; i += 16) {
        __m128i equal = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(bytes + i)), _mm_set1_epi8(value));
        bits |= (uint64_t)_mm_movemask_epi8(equal) << i;
    }
#else
    uint8_t equal[64];
    for (int i = 0; i < 64; i++) equal[i] = bytes[i] == value;
    for (int i = 0; i < 64; i += 8) { /* the product gathers the low bits of eight bytes in its top byte */
        uint64_t flags;
        memcpy(&flags, equal + i, 8);
        bits |= (flags * 0x0102040810204080 >> 56) << i;
    }
#endif
    return bits;
#endif
}
