# The heat-bath rule for a tile of 64 spins that share no bond.
#
# A spin goes up if its own uniform number u is below p = 1 / (1 + exp(-log_odds)). The first 16 bits of u
# and a rough p nearly always settle that. The few sites that are too close to call draw more bits and
# compute p in double precision, so the rule is exact, and the same on every instruction set.
from libc.math cimport exp
from libc.stdint cimport int8_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from .helpers cimport pf_mix, pf_rng_lanes, pf_rng_lanes_bits, pf_rng_lanes_seed, pf_unit


cdef extern from "bytes.h" nogil:
    ctypedef uint64_t pf_aligned_word
    void pf_lookup_bytes(const uint8_t* table, const uint8_t* index, uint8_t* out)
    bint pf_any_byte(const uint8_t* bytes)
    uint32_t pf_float_bits(float x)
    float pf_as_float(uint32_t bits)

cdef enum:
    TILE = 64
    BATCH = 32  # tiles whose random bits are drawn at once

cdef union RandomBytes:
    pf_aligned_word alignment
    uint64_t words[8]
    uint8_t at[TILE]

cdef struct Bits:  # the first two bytes of each site's u
    RandomBytes high, low

cdef struct Generator:  # two side by side keep a processor's vector units busy
    pf_rng_lanes high, low

cdef struct Verdict:
    int8_t spin[TILE]    # the new spins ...
    uint8_t close[TILE]  # ... except where this is set


cdef inline void seed_generator(Generator* generator, uint64_t seed, uint64_t stream) noexcept nogil:
    pf_rng_lanes_seed(&generator.high, seed, 2 * stream)
    pf_rng_lanes_seed(&generator.low, seed, 2 * stream + 1)


cdef inline void draw_bits(Generator* generator, Bits* bits, Py_ssize_t n_tiles) noexcept nogil:
    cdef pf_rng_lanes high = generator.high, low = generator.low  # copies can live in registers
    cdef Py_ssize_t tile
    for tile in range(n_tiles):
        pf_rng_lanes_bits(&high, bits[tile].high.words)
        pf_rng_lanes_bits(&low, bits[tile].low.words)
    generator.high, generator.low = high, low


cdef inline double chance_up(double log_odds) noexcept nogil:
    return 1 / (1 + exp(-log_odds))


cdef inline uint16_t safety_margin(double beta, double rounding) noexcept nogil:
    """The distance between the first bits of u and of the rough p within which their order is in doubt.

    `rounding` bounds the error of a single-precision local field; dp / dfield is at most beta / 2.
    """
    return <uint16_t> min(2.5 + 65536 * beta * rounding / 2, 65535)


cdef inline void decide(
    const float* local_field, float beta, uint16_t margin, const Bits* bits, Verdict* verdict
) noexcept nogil:
    cdef float scale = <float> -2.8853900817779268 * beta  # the odds of down are 2^(scale field)
    cdef float rounder = 12582912  # adding it leaves the nearest whole number in the low bits
    cdef float power, shifted, part, odds
    cdef uint32_t raw
    cdef uint16_t u, p
    cdef int i
    for i in range(TILE):
        raw = pf_float_bits(scale * local_field[i])  # clipped to 32 in size, as an integer to avoid branches
        power = pf_as_float(min(raw & 0x7fffffffu, 0x42000000u) | raw & 0x80000000u)
        shifted = power + rounder
        part = power - (shifted - rounder)
        odds = <float> 0.0551716691 * part + <float> 0.242611122  # 2^part, within a factor 1 + 8e-5
        odds = (odds * part + <float> 0.693260985) * part + <float> 0.999928074
        odds = pf_as_float(pf_float_bits(odds) + (pf_float_bits(shifted) << 23))
        p = <uint16_t> <int32_t> (<float> 65535.9 / (<float> 1 + odds))  # 65536 p, within 1.5 before rounding
        u = bits.high.at[i] << 8 | bits.low.at[i]
        verdict.spin[i] = 1 if u < p else -1
        verdict.close[i] = <uint16_t> (max(u, p) - min(u, p)) <= margin


cdef inline void commit(const Verdict* verdict, const int8_t* free, int8_t* spins) noexcept nogil:
    """Store the new spins where all bits of `free` are set."""
    cdef int8_t merged[TILE]
    cdef int i
    for i in range(TILE):
        merged[i] = verdict.spin[i] & free[i] | spins[i] & ~free[i]
    for i in range(TILE):
        spins[i] = merged[i]


cdef inline int8_t settle(const Bits* bits, int lane, double log_odds, uint64_t key) noexcept nogil:
    """The exact decision for one site. `key` is different for every seed, sweep and site."""
    cdef double u = (bits.high.at[lane] << 8 | bits.low.at[lane]) + pf_unit(pf_mix(key))
    return 1 if u < 65536 * chance_up(log_odds) else -1
