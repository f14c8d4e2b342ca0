/* Random bits: Blackman and Vigna's xoshiro256++, alone or as eight streams side by side. */
#pragma once
#include "bits.h"

#define PF_RNG_LANES 8

typedef struct { uint64_t s[4]; } pf_rng;
typedef struct { uint64_t s[4][PF_RNG_LANES]; } pf_rng_lanes;

/* The SplitMix64 finaliser: a bijection that scatters nearby integers. Also a good hash. */
PF_INLINE uint64_t pf_mix(uint64_t z) {
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* One seed gives an independent generator for each stream (a chunk, a chain or a row). */
PF_INLINE void pf_rng_seed(pf_rng *g, uint64_t seed, uint64_t stream) {
    uint64_t z = pf_mix(pf_mix(seed) + stream);
    for (int i = 0; i < 4; i++) g->s[i] = pf_mix(z += 0x9e3779b97f4a7c15);
}

PF_INLINE uint64_t pf_rng_step(uint64_t *a, uint64_t *b, uint64_t *c, uint64_t *d) {
    uint64_t sum = *a + *d, out = (sum << 23 | sum >> 41) + *a, t = *b << 17;
    *c ^= *a; *d ^= *b; *b ^= *c; *a ^= *d; *c ^= t;
    *d = *d << 45 | *d >> 19;
    return out;
}

PF_INLINE uint64_t pf_rng_bits(pf_rng *g) { return pf_rng_step(g->s, g->s + 1, g->s + 2, g->s + 3); }

/* 52 random bits as a number in [0, 1); unlike an integer conversion, this vectorises everywhere. */
PF_INLINE double pf_unit(uint64_t bits) { return pf_as_double(bits >> 12 | 0x3ff0000000000000) - 1.0; }
PF_INLINE double pf_rng_uniform(pf_rng *g) { return pf_unit(pf_rng_bits(g)); }

PF_INLINE void pf_rng_lanes_seed(pf_rng_lanes *g, uint64_t seed, uint64_t stream) {
    for (int lane = 0; lane < PF_RNG_LANES; lane++) {
        pf_rng one;
        pf_rng_seed(&one, seed, stream * PF_RNG_LANES + lane);
        for (int i = 0; i < 4; i++) g->s[i][lane] = one.s[i];
    }
}

PF_INLINE void pf_rng_lanes_bits(pf_rng_lanes *restrict g, uint64_t *restrict out) {
#pragma GCC unroll 1 /* unrolled first, the loop would stay scalar */
    for (int i = 0; i < PF_RNG_LANES; i++) out[i] = pf_rng_step(g->s[0] + i, g->s[1] + i, g->s[2] + i, g->s[3] + i);
}
