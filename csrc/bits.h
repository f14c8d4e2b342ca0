/* Bit counting, and a double seen as its bits. */
#pragma once
#include <stdint.h>
#include <string.h>

#define PF_INLINE static inline __attribute__((always_inline))

PF_INLINE int pf_popcount(uint64_t x) { return __builtin_popcountll(x); }
PF_INLINE int pf_lowest_bit(uint64_t x) { return __builtin_ctzll(x); } /* x must not be 0 */

PF_INLINE uint64_t pf_as_bits(double x) { uint64_t u; memcpy(&u, &x, 8); return u; }
PF_INLINE double pf_as_double(uint64_t u) { double x; memcpy(&x, &u, 8); return x; }
