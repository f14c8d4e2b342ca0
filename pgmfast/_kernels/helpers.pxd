# The general inline helpers of csrc/.
from libc.stdint cimport uint64_t


cdef extern from "bits.h" nogil:
    int pf_popcount(uint64_t x)
    int pf_lowest_bit(uint64_t x)
    uint64_t pf_as_bits(double x)
    double pf_as_double(uint64_t bits)

cdef extern from "vecmath.h" nogil:
    double pf_exp(double x)
    double pf_log(double x)

cdef extern from "random.h" nogil:
    enum: PF_RNG_LANES
    ctypedef struct pf_rng:
        pass
    ctypedef struct pf_rng_lanes:
        pass
    uint64_t pf_mix(uint64_t z)
    double pf_unit(uint64_t bits)
    void pf_rng_seed(pf_rng* g, uint64_t seed, uint64_t stream)
    uint64_t pf_rng_bits(pf_rng* g)
    double pf_rng_uniform(pf_rng* g)
    void pf_rng_lanes_seed(pf_rng_lanes* g, uint64_t seed, uint64_t stream)
    void pf_rng_lanes_bits(pf_rng_lanes* g, uint64_t* out)

cdef extern from "simd.h" nogil:
    enum: PF_WIDTH
    ctypedef double pf_vec  # a vector in C; naming it a double lets Cython write arithmetic on it
    pf_vec pf_splat(double x)
    double pf_vec_sum(pf_vec v)
