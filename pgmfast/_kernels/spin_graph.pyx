# instruction sets: all
"""Markov chains over spins on any graph: two kinds of Gibbs sweep, and cluster updates."""
cimport cython
from libc.math cimport expm1, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from .heat_bath cimport (
    BATCH, TILE, Bits, Generator, Verdict, commit, decide, draw_bits, pf_any_byte, pf_gather_bytes,
    safety_margin, seed_generator, settle,
)
from .helpers cimport pf_exp, pf_log, pf_mix, pf_rng_lanes, pf_rng_lanes_bits, pf_rng_lanes_seed, pf_unit


cdef class GraphChain:
    """The state, and the running and measuring of sweeps. `free` is -1 for a site that may change, else 0."""

    cdef int8_t[::1] spins
    cdef const int8_t[::1] free
    cdef const double[::1] field, bond_couplings
    cdef const int32_t[::1] first, second
    cdef pf_rng_lanes rng

    def __init__(self, spins, free, field, bonds, uint64_t seed):
        self.spins, self.free, self.field = spins, free, field
        self.first, self.second, self.bond_couplings = bonds
        pf_rng_lanes_seed(&self.rng, seed, 0)

    def run(self, const double[::1] betas, double[:, ::1] measures=None, int32_t[::1] totals=None):
        cdef Py_ssize_t sweep
        cdef bint measuring = measures is not None
        with nogil:
            self.prepare()
            for sweep in range(betas.shape[0]):
                self.sweep(betas[sweep])
                if measuring:
                    self.measure_into(&measures[sweep, 0], &totals[0])

    cdef void prepare(self) noexcept nogil:
        pass

    cdef void sweep(self, double beta) noexcept nogil:
        pass

    cdef void measure_into(self, double* measures, int32_t* totals) noexcept nogil:
        cdef const int8_t* spins = &self.spins[0]
        cdef double log_score = 0
        cdef int64_t spin_sum = 0
        cdef Py_ssize_t i
        for i in range(self.spins.shape[0]):
            totals[i] += spins[i]
            spin_sum += spins[i]
            log_score += self.field[i] * spins[i]
        for i in range(self.first.shape[0]):
            log_score += self.bond_couplings[i] * (spins[self.first[i]] * spins[self.second[i]])
        measures[0], measures[1] = log_score, spin_sum

    cdef void draw_uniforms(self, double* uniforms, Py_ssize_t count) noexcept nogil:
        """`count` numbers in [0, 1), rounded up to a multiple of 8, and at most TILE."""
        cdef uint64_t bits[TILE]
        cdef pf_rng_lanes rng = self.rng
        cdef Py_ssize_t i
        for i in range(0, count, 8):
            pf_rng_lanes_bits(&rng, bits + i)
        for i in range((count + 7) & -8):
            uniforms[i] = pf_unit(bits[i])
        self.rng = rng


@cython.final
cdef class FlipChain(GraphChain):
    """Visits sites in order and keeps their local fields, so that only a flip costs a pass over bonds.

    For small or dense graphs. With no `neighbours`, each site's couplings are a full row of the matrix.
    """

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] neighbours
    cdef const double[::1] couplings
    cdef double[::1] local_field

    def __init__(self, common, starts, neighbours, couplings, local_field):
        super().__init__(*common)
        self.starts, self.neighbours = starts, neighbours
        self.couplings, self.local_field = couplings, local_field

    cdef void prepare(self) noexcept nogil:
        cdef Py_ssize_t site
        for site in range(self.spins.shape[0]):
            self.local_field[site] = self.field[site]
        for site in range(self.spins.shape[0]):
            self.spread(site, self.spins[site])

    cdef inline void spread(self, Py_ssize_t site, double change) noexcept nogil:
        cdef double* local_field = &self.local_field[0]
        cdef Py_ssize_t k, start = self.starts[site], stop = self.starts[site + 1]
        if self.neighbours.shape[0]:
            for k in range(start, stop):
                local_field[self.neighbours[k]] += change * self.couplings[k]
        else:
            for k in range(start, stop):
                local_field[k - start] += change * self.couplings[k]

    cdef void sweep(self, double beta) noexcept nogil:
        cdef double noise[TILE]  # logistic, so that P(noise < log_odds) is the chance of up
        cdef Py_ssize_t start, site, i, count, n_sites = self.spins.shape[0]
        cdef int8_t spin
        for start in range(0, n_sites, 64):
            count = min(TILE, n_sites - start)
            self.draw_uniforms(noise, count)
            for i in range((count + 7) & -8):
                noise[i] = pf_log(noise[i] / (1 - noise[i]))
            for site in range(start, start + count):
                spin = 2 * (noise[site - start] < 2 * beta * self.local_field[site]) - 1
                if spin != self.spins[site] and self.free[site]:
                    self.spins[site] = spin
                    self.spread(site, 2 * spin)


@cython.final
cdef class TileChain(GraphChain):
    """Updates sites a tile at a time, for large sparse graphs. `layout` is a `TileLayout`."""

    cdef const int64_t[::1] tile_starts, group_starts
    cdef const int32_t[:, ::1] neighbours
    cdef const float[:, ::1] rough_couplings
    cdef const float[::1] rough_field
    cdef const int64_t[::1] sites, starts
    cdef const double[::1] couplings
    cdef uint64_t[:, ::1] generators
    cdef double rounding
    cdef uint64_t key

    def __init__(self, common, layout, generators, uint64_t seed):
        cdef Py_ssize_t group
        super().__init__(*common)
        self.tile_starts, self.group_starts = layout.tile_starts, layout.group_starts
        self.neighbours, self.rough_couplings = layout.neighbours, layout.rough_couplings
        self.rough_field, self.rounding = layout.rough_field, layout.rounding
        self.sites, self.starts, self.couplings = layout.sites, layout.rows.starts, layout.rows.couplings
        self.generators, self.key = generators, pf_mix(seed)
        for group in range(self.generators.shape[0]):
            seed_generator(<Generator*> &self.generators[group, 0], seed, group)

    def update_groups(self, Py_ssize_t start, Py_ssize_t stop, double beta):
        """Part of a sweep, for a thread: groups of one colour."""
        cdef Py_ssize_t group
        with nogil:
            for group in range(start, stop):
                self.update_group(group, beta)

    def end_sweep(self, double[::1] measures=None, int32_t[::1] totals=None):
        """Call once all groups are updated."""
        self.key += self.spins.shape[0]
        if measures is not None:
            with nogil:
                self.measure_into(&measures[0], &totals[0])

    cdef void sweep(self, double beta) noexcept nogil:
        cdef Py_ssize_t group
        for group in range(self.generators.shape[0]):
            self.update_group(group, beta)
        self.key += self.spins.shape[0]

    cdef void update_group(self, Py_ssize_t group, double beta) noexcept nogil:
        cdef uint16_t margin = safety_margin(beta, self.rounding)
        cdef float local_field[BATCH * TILE]
        cdef Py_ssize_t tile, start = self.group_starts[group], stop = self.group_starts[group + 1]
        cdef Bits bits[BATCH]
        cdef Verdict verdict
        draw_bits(<Generator*> &self.generators[group, 0], bits, stop - start)
        self.gather_fields(start, stop, local_field)
        for tile in range(start, stop):
            decide(local_field + (tile - start) * TILE, <float> beta, margin, &bits[tile - start], &verdict)
            commit(&verdict, &self.free[tile * TILE], &self.spins[tile * TILE])
            if pf_any_byte(verdict.close):
                self.settle_tile(tile, beta, &bits[tile - start], verdict.close)

    cdef inline void gather_fields(self, Py_ssize_t tile, Py_ssize_t stop, float* out) noexcept nogil:
        """The local fields of some tiles. Neighbours are fetched many ranks ahead of their use in vectors."""
        cdef uint64_t gathered[64 * 8]
        cdef const uint8_t* spins = <const uint8_t*> &self.spins[0]
        cdef const int32_t* neighbours
        cdef Py_ssize_t first, rank, count, i, last = self.tile_starts[stop]
        memcpy(out, &self.rough_field[tile * TILE], (stop - tile) * TILE * sizeof(float))
        for first in range(self.tile_starts[tile], last, 64):
            count, neighbours = min(64, last - first), &self.neighbours[first, 0]
            for i in range(8 * count):
                gathered[i] = pf_gather_bytes(spins, neighbours + 8 * i)
            for rank in range(first, first + count):
                while rank == self.tile_starts[tile + 1]:
                    tile, out = tile + 1, out + TILE
                add_products(&self.rough_couplings[rank, 0], <int8_t*> &gathered[8 * (rank - first)], out)

    cdef void settle_tile(self, Py_ssize_t tile, double beta, const Bits* bits, const uint8_t* close) noexcept nogil:
        cdef Py_ssize_t lane, place, start, rank
        cdef double local_field
        for lane in range(TILE):
            place = tile * TILE + lane
            if close[lane] and self.free[place]:
                local_field, start = self.field[place], self.starts[self.sites[place]]
                for rank in range(self.starts[self.sites[place] + 1] - start):
                    local_field += self.couplings[start + rank] * self.spins[
                        self.neighbours[self.tile_starts[tile] + rank, lane]
                    ]
                self.spins[place] = settle(bits, lane, 2 * beta * local_field, self.key + place)


@cython.final
cdef class ClusterChain(GraphChain):
    """Swendsen and Wang's update: satisfied bonds hold at random, and each cluster flips as a whole."""

    cdef int32_t[::1] roots
    cdef double[::1] pulls, chances
    cdef double last_beta

    def __init__(self, common, roots, pulls, chances):
        super().__init__(*common)
        self.roots, self.pulls, self.chances, self.last_beta = roots, pulls, chances, -1

    cdef void sweep(self, double beta) noexcept nogil:
        cdef Py_ssize_t bond
        cdef double coupling
        if beta != self.last_beta:  # a bond's chance of holding carries the sign of its coupling
            for bond in range(self.first.shape[0]):
                coupling = self.bond_couplings[bond]
                if bond and coupling == self.bond_couplings[bond - 1]:
                    self.chances[bond] = self.chances[bond - 1]
                else:
                    self.chances[bond] = expm1(-2 * beta * fabs(coupling)) * (-1 if coupling > 0 else 1)
            self.last_beta = beta
        self.join_clusters()
        self.flip_clusters(beta)

    cdef void join_clusters(self) noexcept nogil:
        cdef double uniforms[TILE]
        cdef Py_ssize_t held[TILE]
        cdef int32_t* roots = &self.roots[0]
        cdef const int8_t* spins = &self.spins[0]
        cdef Py_ssize_t start, bond, count, n_held, i, n_bonds = self.first.shape[0]
        cdef int32_t one, other
        for i in range(self.spins.shape[0]):
            roots[i] = <int32_t> i
        for start in range(0, n_bonds, 64):
            count, n_held = min(TILE, n_bonds - start), 0
            self.draw_uniforms(uniforms, count)
            for bond in range(start, start + count):  # listed without a branch, which would be unpredictable
                held[n_held] = bond
                n_held += uniforms[bond - start] < self.chances[bond] * (
                    spins[self.first[bond]] * spins[self.second[bond]]
                )
            for i in range(n_held):
                one, other = find_root(roots, self.first[held[i]]), find_root(roots, self.second[held[i]])
                roots[max(one, other)] = min(one, other)

    cdef void flip_clusters(self, double beta) noexcept nogil:
        """By the heat-bath rule on the fields of the cluster's sites; never, if one of them is clamped."""
        cdef double uniforms[TILE]
        cdef int32_t* roots = &self.roots[0]
        cdef double* pulls = &self.pulls[0]
        cdef Py_ssize_t site, start, i, count, n_sites = self.spins.shape[0]
        for site in range(n_sites):  # a site's parent comes before it, so one pass reaches the roots
            roots[site] = roots[roots[site]]
            pulls[site] = 0
            pulls[roots[site]] += 2 * beta * self.field[site] * self.spins[site] if self.free[site] else 1e200
        for start in range(0, n_sites, 64):
            count = min(TILE, n_sites - start)
            self.draw_uniforms(uniforms, count)
            for i in range(count):  # the pull becomes -1 to flip, and 1 to stay
                pulls[start + i] = -1 if uniforms[i] * (1 + pf_exp(min(pulls[start + i], 700))) < 1 else 1
        for site in range(n_sites):
            self.spins[site] *= <int8_t> pulls[roots[site]]


cdef inline void add_products(const float* couplings, const int8_t* spins, float* local_field) noexcept nogil:
    cdef float sums[TILE]  # cannot overlap the inputs, so the loops vectorise with no checks
    cdef int i
    for i in range(TILE):
        sums[i] = local_field[i] + couplings[i] * spins[i]
    for i in range(TILE):
        local_field[i] = sums[i]


cdef inline int32_t find_root(int32_t* roots, int32_t site) noexcept nogil:
    site = roots[roots[site]]  # nearly always enough, and needs no branch
    while roots[site] != site:
        roots[site] = roots[roots[site]]
        site = roots[site]
    return site


def colour_greedily(const int64_t[::1] starts, const int32_t[::1] neighbours, int32_t[::1] colours, marks):
    """Give each site the first colour that no earlier neighbour has. `marks` starts as -1 for each colour."""
    cdef int64_t[::1] taken_for = marks
    cdef Py_ssize_t site, k
    cdef int32_t colour
    with nogil:
        for site in range(colours.shape[0]):
            for k in range(starts[site], starts[site + 1]):
                if neighbours[k] >= site:
                    break
                taken_for[colours[neighbours[k]]] = site
            colour = 0
            while taken_for[colour] == site:
                colour += 1
            colours[site] = colour


def fill_tiles(layout):
    """Copy each site's bonds to its lane of its tile."""
    cdef const int64_t[::1] starts = layout.rows.starts, tile_starts = layout.tile_starts
    cdef const int32_t[::1] neighbours = layout.rows.neighbours, places = layout.places
    cdef const double[::1] couplings = layout.rows.couplings
    cdef int32_t[:, ::1] tile_neighbours = layout.neighbours
    cdef float[:, ::1] tile_couplings = layout.rough_couplings
    cdef Py_ssize_t site, k, rank, lane
    with nogil:
        for site in range(places.shape[0]):
            rank, lane = tile_starts[places[site] // TILE], places[site] % TILE
            for k in range(starts[site], starts[site + 1]):
                tile_neighbours[rank, lane] = places[neighbours[k]]
                tile_couplings[rank, lane] = <float> couplings[k]
                rank += 1
