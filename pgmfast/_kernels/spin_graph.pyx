# instruction sets: all
"""Markov chains over spins on any graph: two kinds of Gibbs sweep, and cluster updates."""
cimport cython
from libc.math cimport expm1, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t

from .heat_bath cimport (
    BATCH, TILE, Bits, Generator, Verdict, commit, decide, draw_bits, pf_any_byte, safety_margin,
    seed_generator, settle,
)
from .helpers cimport (
    pf_exp, pf_log, pf_lowest_bit, pf_mix, pf_rng_lanes, pf_rng_lanes_bits, pf_rng_lanes_seed, pf_unit,
)


cdef extern from "match.h" nogil:
    uint64_t pf_match_bytes(const int8_t* bytes, int8_t value)
    void __builtin_prefetch(const void* address)


GENERATOR_WORDS = sizeof(Generator) // 8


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
            for sweep in range(betas.shape[0]):
                self.sweep(betas[sweep])
                if measuring:
                    self.measure_into(&measures[sweep, 0], &totals[0])

    def prepare(self):
        """Call when the spins have been set from outside."""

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

    For small or dense graphs. `layout` is a `FlipLayout`. The kept fields are in whole quanta, and a site
    that is too close to call sums its exact couplings.
    """

    cdef const int64_t[::1] starts, exact_starts
    cdef const int32_t[::1] neighbours, couplings
    cdef const double[::1] exact_couplings
    cdef int32_t[::1] quanta
    cdef double quantum
    cdef int32_t doubt
    cdef bint dense

    def __init__(self, common, layout, quanta):
        super().__init__(*common)
        self.exact_starts, self.neighbours, self.exact_couplings = layout.rows
        self.starts, self.couplings, self.dense = layout.starts, layout.couplings, layout.dense
        self.quantum, self.doubt, self.quanta = layout.quantum, layout.doubt, quanta

    def prepare(self):
        cdef Py_ssize_t site
        self.quanta[:] = 0
        for site in range(self.spins.shape[0]):
            self.spread(site, self.spins[site])

    cdef inline void spread(self, Py_ssize_t site, int32_t change) noexcept nogil:
        cdef int32_t* quanta = &self.quanta[0]
        cdef Py_ssize_t i, k, start = self.starts[site], stop = self.starts[site + 1]
        cdef const int32_t* row = &self.couplings[start] if self.dense else NULL
        cdef int32_t sums[16]
        if self.dense:
            for k in range(0, stop - start, 16):  # whole vectors, with no test for overlap or remainder
                for i in range(16):
                    sums[i] = quanta[k + i] + change * row[k + i]
                for i in range(16):
                    quanta[k + i] = sums[i]
        else:
            for k in range(start, stop):
                quanta[self.neighbours[k]] += change * self.couplings[k]

    cdef double exact_bonds(self, Py_ssize_t site) noexcept nogil:
        cdef double total = 0
        cdef Py_ssize_t k
        for k in range(self.exact_starts[site], self.exact_starts[site + 1]):
            total += self.exact_couplings[k] * self.spins[self.neighbours[k]]
        return total

    cdef void sweep(self, double beta) noexcept nogil:
        cdef double needed[TILE]  # the sum of bonds above which a site goes up: logistic noise less its field
        cdef int32_t thresholds[TILE]  # the same in quanta, so that a mispredicted flip is found out early
        cdef double temperature = 0.5 / max(beta, 1e-200), per_quantum = 1 / self.quantum
        cdef const int32_t* quanta = &self.quanta[0]
        cdef int8_t* spins = &self.spins[0]
        cdef Py_ssize_t start, site, i, count, n_sites = self.spins.shape[0]
        cdef int32_t lead, doubt = self.doubt
        for start in range(0, n_sites, 64):
            count = min(TILE, n_sites - start)
            self.draw_uniforms(needed, count)
            for i in range((count + 7) & -8):
                needed[i] = temperature * pf_log(needed[i] / (1 - needed[i]))
            for i in range(count):
                needed[i] -= self.field[start + i]
                thresholds[i] = <int32_t> min(max(needed[i] * per_quantum, -1e9), 1e9)
            for site in range(start, start + count):
                lead = (quanta[site] - thresholds[site - start]) * spins[site]  # of staying over flipping
                if lead > doubt or not self.free[site]:
                    continue
                if lead < -doubt or (self.exact_bonds(site) - needed[site - start]) * spins[site] < 0:
                    spins[site] = -spins[site]
                    self.spread(site, 2 * spins[site])


@cython.final
cdef class TileChain(GraphChain):
    """Decides a tile of sites at a time. `layout` is a `TileLayout`.

    Local fields are sums of couplings rounded to whole quanta, so they never drift. `run` keeps them, and
    passes over the bonds of flips. `redraw` sums them afresh, and writes only to its own groups, so threads
    can share a colour. Each group has its own random numbers, and both ways give the same state.
    """

    cdef const int64_t[::1] group_starts, starts, sites, exact_starts
    cdef const int32_t[:, ::1] links
    cdef const float[::1] rough_field
    cdef const double[::1] exact_couplings
    cdef int32_t[::1] quanta
    cdef uint64_t[:, ::1] generators
    cdef double quantum, rounding_per_bond
    cdef uint64_t key
    cdef bint stale  # whether `quanta` lag behind the spins
    cdef readonly Py_ssize_t n_flips  # in the last sweep

    def __init__(self, common, layout, quanta, generators, uint64_t seed):
        cdef Py_ssize_t group
        super().__init__(*common)
        self.group_starts, self.starts, self.links = layout.group_starts, layout.starts, layout.links
        self.rough_field, self.sites, self.quanta = layout.rough_field, layout.sites, quanta
        self.exact_starts, self.exact_couplings = layout.rows.starts, layout.rows.couplings
        self.quantum, self.rounding_per_bond = layout.quantum, layout.rounding_per_bond
        self.key, self.generators, self.n_flips = pf_mix(seed), generators, self.spins.shape[0]
        for group in range(self.generators.shape[0]):
            seed_generator(<Generator*> &self.generators[group, 0], seed, group)

    def prepare(self):
        self.stale = True

    def redraw(self, Py_ssize_t first_group, Py_ssize_t stop_group, double beta):
        """Update some groups of one colour, and return the number of flips."""
        cdef int32_t flipped[BATCH * TILE]
        cdef int32_t quanta[BATCH * TILE]
        cdef Py_ssize_t group, n_flips = 0
        with nogil:
            for group in range(first_group, stop_group):
                self.sum_links(self.group_starts[group] * TILE, self.group_starts[group + 1] * TILE, quanta)
                n_flips += self.update_group(group, beta, quanta, flipped)
        return n_flips

    def end_redrawing(self, Py_ssize_t n_flips, double[::1] measures=None, int32_t[::1] totals=None):
        """Call when every group has been redrawn once."""
        self.stale, self.n_flips = True, n_flips
        self.key += self.spins.shape[0]
        if measures is not None:
            with nogil:
                self.measure_into(&measures[0], &totals[0])

    cdef void sweep(self, double beta) noexcept nogil:
        cdef int32_t flipped[BATCH * TILE]
        cdef Py_ssize_t group, count
        if self.stale:
            self.sum_links(0, self.spins.shape[0], &self.quanta[0])
        self.stale, self.n_flips = False, 0
        for group in range(self.generators.shape[0]):
            count = self.update_group(group, beta, &self.quanta[self.group_starts[group] * TILE], flipped)
            self.spread(flipped, count)
            self.n_flips += count
        self.key += self.spins.shape[0]

    cdef void sum_links(self, Py_ssize_t start, Py_ssize_t stop, int32_t* quanta) noexcept nogil:
        cdef const int32_t* links = &self.links[0, 0]
        cdef const int64_t* starts = &self.starts[0]
        cdef const int8_t* spins = &self.spins[0]
        cdef const int32_t* link = links + 2 * starts[start]
        cdef const int32_t* end
        cdef Py_ssize_t place
        cdef int32_t total
        for place in range(start, stop):
            total, end = 0, links + 2 * starts[place + 1]
            while link != end:
                __builtin_prefetch(link + 1024)
                total += link[1] * spins[link[0]]
                link += 2
            quanta[place - start] = total

    cdef inline Py_ssize_t update_group(
        self, Py_ssize_t group, double beta, const int32_t* quanta, int32_t* flipped
    ) noexcept nogil:
        """Lists the places that flipped, and returns how many."""
        cdef Bits bits[BATCH]
        cdef Py_ssize_t tile, start = self.group_starts[group], stop = self.group_starts[group + 1], count = 0
        cdef uint64_t changes
        draw_bits(<Generator*> &self.generators[group, 0], bits, stop - start)
        for tile in range(start, stop):
            changes = self.update_tile(tile * TILE, beta, quanta + (tile - start) * TILE, &bits[tile - start])
            while changes:
                flipped[count] = <int32_t> (tile * TILE + pf_lowest_bit(changes))
                count += 1
                changes &= changes - 1
        return count

    cdef inline uint64_t update_tile(
        self, Py_ssize_t first, double beta, const int32_t* quanta, const Bits* bits
    ) noexcept nogil:
        """Returns a bit for each site that flipped."""
        cdef Py_ssize_t i, degree = self.starts[first + 1] - self.starts[first]  # the tile's highest
        cdef float quantum = <float> self.quantum
        cdef int8_t* spins = &self.spins[first]
        cdef float local_field[TILE]
        cdef int8_t before[TILE]
        cdef Verdict verdict
        for i in range(TILE):
            before[i] = spins[i]
        for i in range(TILE):
            local_field[i] = self.rough_field[first + i] + quantum * quanta[i]
        decide(local_field, <float> beta, safety_margin(beta, degree * self.rounding_per_bond), bits, &verdict)
        commit(&verdict, &self.free[first], spins)
        if pf_any_byte(verdict.close):
            self.settle_tile(first, beta, bits, verdict.close)
        for i in range(TILE):
            before[i] ^= spins[i]
        return ~pf_match_bytes(before, 0)

    cdef void spread(self, const int32_t* flipped, Py_ssize_t count) noexcept nogil:
        cdef const int32_t* links = &self.links[0, 0]
        cdef const int64_t* starts = &self.starts[0]
        cdef int32_t* quanta = &self.quanta[0]
        cdef const int32_t* ahead
        cdef Py_ssize_t i, j, k, stop
        cdef int32_t change
        for i in range(count):
            ahead = links + 2 * starts[flipped[min(i + 6, count - 1)]]
            __builtin_prefetch(ahead)
            change, k, stop = 2 * self.spins[flipped[i]], starts[flipped[i]], starts[flipped[i] + 1]
            while k + 8 <= stop:  # a cache line of links at a time, fetching ahead for a later flip
                ahead += 16
                __builtin_prefetch(ahead)
                for j in range(8):
                    quanta[links[2 * (k + j)]] += change * links[2 * (k + j) + 1]
                k += 8
            for j in range(k, stop):
                quanta[links[2 * j]] += change * links[2 * j + 1]

    cdef void settle_tile(self, Py_ssize_t first, double beta, const Bits* bits, const uint8_t* close) noexcept nogil:
        cdef Py_ssize_t place, k, shift
        cdef double local_field
        for place in range(first, first + TILE):
            if close[place - first] and self.free[place]:
                local_field, shift = self.field[place], self.exact_starts[self.sites[place]] - self.starts[place]
                for k in range(self.starts[place], self.starts[place + 1]):
                    local_field += self.exact_couplings[k + shift] * self.spins[self.links[k, 0]]
                self.spins[place] = settle(bits, place - first, 2 * beta * local_field, self.key + place)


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


def fill_links(layout):
    """List each place's neighbours and couplings, the latter in quanta."""
    cdef const int64_t[::1] starts = layout.rows.starts, place_starts = layout.starts
    cdef const int32_t[::1] neighbours = layout.rows.neighbours, places = layout.places
    cdef const double[::1] couplings = layout.rows.couplings
    cdef int32_t[:, ::1] links = layout.links
    cdef double per_quantum = 1 / layout.quantum
    cdef Py_ssize_t site, k, shift
    with nogil:
        for site in range(places.shape[0]):
            shift = place_starts[places[site]] - starts[site]
            for k in range(starts[site], starts[site + 1]):
                links[k + shift, 0], links[k + shift, 1] = places[neighbours[k]], <int32_t> (couplings[k] * per_quantum)
