/* How many bits one bitset shares with each of four others, which lie `stride` words apart.
 *
 * The four counts come back side by side, 16 bits each, so that one sum across vector lanes serves them all.
 * `n_words` is therefore below 1024, and a multiple of 8. PF_CELLS_PER_HISTOGRAM says how many such counts
 * cost as much as one histogram of the same rows. */
#pragma once
#include "bits.h"

#if defined(__AVX512VPOPCNTDQ__)
#include <immintrin.h>
#define PF_CELLS_PER_HISTOGRAM 1500

PF_INLINE uint64_t pf_overlap4(const uint64_t *bits, const uint64_t *four, int64_t stride, int64_t n_words) {
    __m512i sums[4] = {0};
    for (int64_t word = 0; word < n_words; word += 8) {
        __m512i own = _mm512_loadu_si512(bits + word);
        for (int i = 0; i < 4; i++) sums[i] += _mm512_popcnt_epi64(own & _mm512_loadu_si512(four + i * stride + word));
    }
    return _mm512_reduce_add_epi64(sums[0] + (sums[1] << 16) + (sums[2] << 32) + _mm512_slli_epi64(sums[3], 48));
}

#elif defined(__AVX2__)
#include <immintrin.h>
#define PF_CELLS_PER_HISTOGRAM 400

/* AVX2 has no population count, so each half byte looks its own up in a register. */
PF_INLINE uint64_t pf_overlap4(const uint64_t *bits, const uint64_t *four, int64_t stride, int64_t n_words) {
    const __m256i ones = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    const __m256i nibble = _mm256_set1_epi8(15), zero = _mm256_setzero_si256();
    __m256i total = zero;
    for (int64_t start = 0; start < n_words; start += 120) { /* 30 steps of at most 8 fit in a byte */
        __m256i sums[4] = {zero, zero, zero, zero};
        for (int64_t word = start; word < n_words && word < start + 120; word += 4) {
            __m256i both = _mm256_loadu_si256((const __m256i *)(bits + word));
            __m256i low = both & nibble, high = _mm256_srli_epi16(both, 4) & nibble;
            for (int i = 0; i < 4; i++) {
                __m256i other = _mm256_loadu_si256((const __m256i *)(four + i * stride + word));
                sums[i] = _mm256_add_epi8(sums[i], _mm256_add_epi8(
                    _mm256_shuffle_epi8(ones, other & low),
                    _mm256_shuffle_epi8(ones, _mm256_srli_epi16(other, 4) & high)));
            }
        }
        for (int i = 0; i < 4; i++) total += _mm256_slli_epi64(_mm256_sad_epu8(sums[i], zero), 16 * i);
    }
    return total[0] + total[1] + total[2] + total[3];
}

#else
#define PF_CELLS_PER_HISTOGRAM 64

PF_INLINE uint64_t pf_overlap4(const uint64_t *bits, const uint64_t *four, int64_t stride, int64_t n_words) {
    uint64_t packed = 0;
    for (int i = 0; i < 4; i++) {
        uint64_t sum = 0;
        for (int64_t word = 0; word < n_words; word++) sum += pf_popcount(bits[word] & four[i * stride + word]);
        packed += sum << 16 * i;
    }
    return packed;
}
#endif
