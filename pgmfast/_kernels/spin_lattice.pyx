# instruction sets: all
"""Gibbs sweeps on a lattice, one byte per spin.

The lattice is a list of rows, and a last row of zeros stands for what lies beyond an open edge. A row keeps
its even and its odd sites apart, as two halves of `pitch` cells: sites in one half share no bond, so they are
updated a tile at a time. The cells just before and after a periodic row repeat its far ends. Fields and
couplings are laid out like the spins, with a single row where they are the same everywhere.

Rows are grouped into slabs, which touch only the slab before and after. A sweep takes two steps: the even
slabs, then the odd ones. Each slab has its own generator, so any order that respects the steps gives the
same result.
"""
cimport cython
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t

from .heat_bath cimport (
    BATCH, TILE, Bits, Generator, Verdict, chance_up, commit, decide, draw_bits, pf_any_byte, pf_lookup_bytes,
    safety_margin, seed_generator, settle,
)
from .helpers cimport pf_mix

cdef enum:
    MAX_NEIGHBOURS = 6

cdef struct Parameter:
    const double* exact
    const float* rough
    Py_ssize_t row_stride

cdef struct Heat:
    double beta
    uint16_t margin
    uint8_t high[16]  # the first two bytes of p, by the sum of the neighbours plus MAX_NEIGHBOURS
    uint8_t low[16]

cdef struct HalfRow:
    int8_t* spins
    const int8_t* neighbours[MAX_NEIGHBOURS]  # the previous and the next along each axis, the row's own first

cdef struct Offsets:  # of a half row in the parameters
    Py_ssize_t field
    Py_ssize_t bonds[MAX_NEIGHBOURS]

cdef struct Stream:  # random bits for a slab, counted in tiles
    Bits bits[BATCH]
    Generator* generator
    Py_ssize_t used, drawn, wanted


HEAT_BYTES, GENERATOR_WORDS = sizeof(Heat), sizeof(Generator) // 8


@cython.final
cdef class LatticeChain:
    """One chain. `layout` is a `LatticeLayout`, and the arrays are shaped like its cells."""

    cdef int8_t[:, :, ::1] cells
    cdef const int8_t[:, :, ::1] free
    cdef int32_t[:, :, ::1] totals
    cdef const int64_t[:, ::1] adjacent_rows
    cdef const int64_t[::1] slab_starts
    cdef uint64_t[:, ::1] generators
    cdef Parameter field
    cdef Parameter couplings[3]
    cdef Py_ssize_t n_rows, length, pitch, n_slabs, rows_per_layer, tiles_per_row
    cdef int n_neighbours
    cdef bint wraps, uniform, uniform_bonds
    cdef double rounding
    cdef uint64_t key
    cdef object layout
    # The sweeps in hand:
    cdef uint8_t[::1] workspace
    cdef Heat* heats
    cdef double[:, :, ::1] measures
    cdef bint measuring
    cdef uint64_t first_sweep, n_sweeps

    def __init__(self, layout, cells, free, generators, uint64_t seed):
        cdef Py_ssize_t slab, axis
        self.layout, self.cells, self.free, self.generators = layout, cells, free, generators
        self.adjacent_rows, self.slab_starts = layout.adjacent_rows, layout.slab_starts
        self.n_rows, self.pitch = self.cells.shape[0] - 1, self.cells.shape[2]
        self.rows_per_layer, self.length = layout.shape[1], layout.shape[2]
        self.n_slabs, self.n_neighbours = self.slab_starts.shape[0] - 1, 6 if self.rows_per_layer > 1 else 4
        self.wraps, self.rounding, self.tiles_per_row = layout.wraps, layout.rounding, layout.tiles_per_row
        self.uniform, self.uniform_bonds = layout.uniform, layout.uniform_bonds
        self.field = as_parameter(layout.exact[0], layout.rough[0])
        for axis in range(3):
            self.couplings[axis] = as_parameter(layout.exact[axis + 1], layout.rough[axis + 1])
        self.key = pf_mix(seed)
        for slab in range(self.n_slabs):
            seed_generator(<Generator*> &self.generators[slab, 0], seed, slab)

    def load(self, const int8_t[:, ::1] spins):
        """Take a state, given by rows."""
        cdef Py_ssize_t row, k, length = self.length
        cdef const int8_t* source
        cdef int8_t* even
        cdef int8_t* odd
        for row in range(self.n_rows):
            source, even, odd = &spins[row, 0], &self.cells[row, 0, 0], &self.cells[row, 1, 0]
            for k in range(length // 2):
                even[k], odd[k] = source[2 * k], source[2 * k + 1]
            self.cell(row, length - 1)[0] = source[length - 1]
            self.repeat_ends(row)

    def store(self, int8_t[:, ::1] spins):
        cdef Py_ssize_t row, k, length = self.length
        cdef int8_t* target
        cdef int8_t* even
        cdef int8_t* odd
        for row in range(self.n_rows):
            target, even, odd = &spins[row, 0], &self.cells[row, 0, 0], &self.cells[row, 1, 0]
            for k in range(length // 2):
                target[2 * k], target[2 * k + 1] = even[k], odd[k]
            target[length - 1] = self.cell(row, length - 1)[0]

    def begin(self, const double[::1] betas, workspace, measures=None, totals=None):
        """Set up the next sweeps; `workspace` has HEAT_BYTES for each.

        `measures[sweep, slab]` will get the slab's log-score and sum of spins, and `totals` each site's sum.
        """
        cdef Py_ssize_t sweep
        self.workspace, self.measuring = workspace, measures is not None
        self.heats = <Heat*> &self.workspace[0]
        if self.measuring:
            self.measures, self.totals = measures, totals
        self.first_sweep += self.n_sweeps
        self.n_sweeps = betas.shape[0]
        for sweep in range(betas.shape[0]):
            if sweep and betas[sweep] == betas[sweep - 1]:
                self.heats[sweep] = self.heats[sweep - 1]
            else:
                self.tabulate(betas[sweep], &self.heats[sweep])

    def run(self):
        """Do the sweeps one after another."""
        cdef Py_ssize_t step, slab
        with nogil:
            for step in range(<Py_ssize_t> (2 * self.n_sweeps)):
                for slab in range(step & 1, self.n_slabs, 2):
                    self.update_slab(slab, step >> 1)

    def run_trapezoid(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t slope, Py_ssize_t band):
        """At each step t, update slabs from ``start + slope t`` to ``stop - slope t``, around the ring.

        A front moves across them doing `band` steps at once, while those slabs are in the cache.
        """
        cdef Py_ssize_t first = 0, front, step, slab, n_steps = 2 * self.n_sweeps
        with nogil:
            while first < n_steps:
                for front in range(start, stop + 2 * n_steps, 2):
                    for step in range(first, min(first + band, n_steps)):
                        slab = front - step
                        if start + slope * step <= slab < stop - slope * step:
                            self.update_slab(slab + self.n_slabs if slab < 0 else slab, step >> 1)
                first += band

    cdef void tabulate(self, double beta, Heat* heat) noexcept nogil:
        cdef int total, bits
        cdef double log_odds
        heat.beta, heat.margin = beta, safety_margin(beta, self.rounding)
        for total in range(-self.n_neighbours, self.n_neighbours + 1):
            log_odds = 2 * beta * (self.field.exact[0] + total * self.couplings[0].exact[0])
            bits = min(<int> (65536 * chance_up(log_odds)), 65535)
            heat.high[total + MAX_NEIGHBOURS], heat.low[total + MAX_NEIGHBOURS] = bits >> 8, bits & 255

    cdef inline int8_t* cell(self, Py_ssize_t row, Py_ssize_t site) noexcept nogil:
        return &self.cells[row, site & 1, 0] + (site >> 1)

    cdef inline void repeat_ends(self, Py_ssize_t row) noexcept nogil:
        if self.wraps:
            self.cell(row, -1)[0] = self.cell(row, self.length - 1)[0]
            self.cell(row, self.length)[0] = self.cell(row, 0)[0]

    cdef inline void locate(self, Py_ssize_t row, Py_ssize_t half, HalfRow* at) noexcept nogil:
        cdef int8_t* cells = &self.cells[0, 0, 0] + half * self.pitch
        cdef const int64_t* adjacent = &self.adjacent_rows[row, 0]
        cdef Py_ssize_t j
        at.spins = cells + row * 2 * self.pitch
        at.neighbours[0] = at.spins + (-self.pitch if half else self.pitch - 1)
        at.neighbours[1] = at.neighbours[0] + 1
        for j in range(4):
            at.neighbours[j + 2] = cells + adjacent[j] * 2 * self.pitch

    cdef inline void locate_parameters(self, Py_ssize_t row, Py_ssize_t half, Offsets* at) noexcept nogil:
        cdef Py_ssize_t axis, own = half * self.pitch
        at.field = row * self.field.row_stride + own
        at.bonds[0] = row * self.couplings[0].row_stride + (0 if half else self.pitch - 1)
        for axis in range(3):
            at.bonds[2 * axis + 1] = row * self.couplings[axis].row_stride + own
            if axis:
                at.bonds[2 * axis] = self.adjacent_rows[row, 2 * axis - 2] * self.couplings[axis].row_stride + own

    cdef void update_slab(self, Py_ssize_t slab, Py_ssize_t sweep) noexcept nogil:
        """The two colours of a chequerboard. The last site of an odd periodic row touches the first, so waits."""
        cdef Py_ssize_t start = self.slab_starts[slab], stop = self.slab_starts[slab + 1], colour, row, last
        cdef Stream stream
        stream.generator, stream.used, stream.drawn = <Generator*> &self.generators[slab, 0], 0, 0
        stream.wanted = (stop - start) * self.tiles_per_row
        for colour in range(2):
            if self.uniform:
                for row in range(start, stop):
                    self.update_by_table(row, (row + colour) & 1, 0, False, sweep, &stream)
            else:
                for row in range(start, stop):
                    self.update_by_field(row, (row + colour) & 1, 0, False, sweep, &stream)
            if self.wraps:
                for row in range(start, stop):
                    self.repeat_ends(row)
            if self.wraps and self.length & 1:
                last = self.length // 2 & -TILE
                for row in range(start + ((start + colour) & 1), stop, 2):
                    if self.uniform:
                        self.update_by_table(row, 0, last, True, sweep, &stream)
                    else:
                        self.update_by_field(row, 0, last, True, sweep, &stream)
                    self.repeat_ends(row)
        if self.measuring:
            self.measure_slab(slab, &self.measures[sweep, slab, 0])

    cdef inline const int8_t* free_cells(self, Py_ssize_t row, Py_ssize_t half, bint waited) noexcept nogil:
        return &self.free[row if self.free.shape[0] > 1 else 0, 2 if waited else half, 0]

    cdef inline void update_by_table(
        self, Py_ssize_t row, Py_ssize_t half, Py_ssize_t start, bint waited, Py_ssize_t sweep, Stream* stream
    ) noexcept nogil:
        """With one coupling and one field, p depends only on the sum of the neighbours."""
        cdef const int8_t* free = self.free_cells(row, half, waited)
        cdef const Heat* heat = &self.heats[sweep]
        cdef bint three_axes = self.n_neighbours == 6
        cdef const Bits* bits
        cdef Py_ssize_t k
        cdef Verdict verdict
        cdef HalfRow at
        self.locate(row, half, &at)
        for k in range(start, (self.length + 1 - half) >> 1, 64):
            bits = next_bits(stream)
            look_up(&at, k, three_axes, heat, bits, &verdict)
            commit(&verdict, free + k, at.spins + k)
            if pf_any_byte(verdict.close):
                self.settle_tile(row, half, k, free, sweep, bits, verdict.close)

    cdef void update_by_field(
        self, Py_ssize_t row, Py_ssize_t half, Py_ssize_t start, bint waited, Py_ssize_t sweep, Stream* stream
    ) noexcept nogil:
        cdef const int8_t* free = self.free_cells(row, half, waited)
        cdef const Heat* heat = &self.heats[sweep]
        cdef Py_ssize_t first, count, k, stop = ((self.length + 1 - half) >> 1) + TILE - 1 & -TILE
        cdef float local_field[1024]
        cdef const Bits* bits
        cdef Verdict verdict
        cdef HalfRow at
        cdef Offsets offsets
        self.locate(row, half, &at)
        self.locate_parameters(row, half, &offsets)
        for first in range(start, stop, 1024):
            count = min(1024, stop - first)
            self.sum_fields(&at, &offsets, first, count // TILE, local_field)
            for k in range(first, first + count, 64):
                bits = next_bits(stream)
                decide(local_field + (k - first), <float> heat.beta, heat.margin, bits, &verdict)
                commit(&verdict, free + k, at.spins + k)
                if pf_any_byte(verdict.close):
                    self.settle_tile(row, half, k, free, sweep, bits, verdict.close)

    cdef inline void sum_fields(
        self, const HalfRow* at, const Offsets* offsets, Py_ssize_t first, Py_ssize_t n_tiles, float* out
    ) noexcept nogil:
        cdef const float* field = self.field.rough + offsets.field + first
        cdef const int8_t* spins[MAX_NEIGHBOURS]
        cdef const float* bonds[MAX_NEIGHBOURS]
        cdef float coupling = self.couplings[0].rough[0]
        cdef Py_ssize_t i, j
        for j in range(MAX_NEIGHBOURS):
            spins[j], bonds[j] = at.neighbours[j] + first, self.couplings[j >> 1].rough + offsets.bonds[j] + first
        if self.uniform_bonds:
            for i in range(n_tiles * TILE):
                out[i] = field[i] + coupling * <int8_t> (
                    spins[0][i] + spins[1][i] + spins[2][i] + spins[3][i] + spins[4][i] + spins[5][i]
                )
            return
        for i in range(n_tiles * TILE):
            out[i] = field[i] + bonds[0][i] * spins[0][i] + bonds[1][i] * spins[1][i] + (
                bonds[2][i] * spins[2][i] + bonds[3][i] * spins[3][i]
            )
        if self.n_neighbours == 6:
            for i in range(n_tiles * TILE):
                out[i] += bonds[4][i] * spins[4][i] + bonds[5][i] * spins[5][i]

    cdef void settle_tile(
        self, Py_ssize_t row, Py_ssize_t half, Py_ssize_t k, const int8_t* free, Py_ssize_t sweep,
        const Bits* bits, const uint8_t* close,
    ) noexcept nogil:
        cdef uint64_t key = self.key + (((self.first_sweep + sweep) * self.n_rows + row) * 2 + half) * self.pitch
        cdef double local_field
        cdef Py_ssize_t i, j
        cdef HalfRow at
        cdef Offsets offsets
        self.locate(row, half, &at)
        self.locate_parameters(row, half, &offsets)
        for i in range(k, k + TILE):
            if close[i - k] and free[i]:
                local_field = self.field.exact[offsets.field + i]
                for j in range(self.n_neighbours):
                    local_field += self.couplings[j >> 1].exact[offsets.bonds[j] + i] * at.neighbours[j][i]
                at.spins[i] = settle(bits, i - k, 2 * self.heats[sweep].beta * local_field, key + i)

    cdef void measure_slab(self, Py_ssize_t slab, double* measures) noexcept nogil:
        """Bonds between two slabs are counted by the odd one, which is the later to finish a sweep."""
        cdef Py_ssize_t start = self.slab_starts[slab], stop = self.slab_starts[slab + 1]
        cdef Py_ssize_t row, half, count, j, k
        cdef double log_score = 0, spin_sum = 0
        cdef int32_t* totals
        cdef int32_t subtotal
        cdef bint counted
        cdef const int8_t* spins
        cdef HalfRow at
        cdef Offsets offsets
        for row in range(start, stop):
            for half in range(2):
                self.locate(row, half, &at)
                self.locate_parameters(row, half, &offsets)
                count, spins, totals = (self.length + 1 - half) >> 1, at.spins, &self.totals[row, half, 0]
                subtotal = 0
                for k in range(count):
                    totals[k] += spins[k]
                    subtotal += spins[k]
                spin_sum += subtotal
                if self.field.row_stride:
                    log_score += weighted_sum(spins, NULL, self.field.exact + offsets.field, count)
                else:
                    log_score += subtotal * self.field.exact[0]
                for j in range(1, self.n_neighbours):
                    counted = j & 1
                    if j == 2:
                        counted = slab & 1 and row < start + self.rows_per_layer
                    elif j == 3:
                        counted = slab & 1 or self.n_slabs == 1 or row < stop - self.rows_per_layer
                    if counted:
                        log_score += bond_sum(spins, at.neighbours[j], &self.couplings[j >> 1], offsets.bonds[j], count)
        measures[0], measures[1] = log_score, spin_sum


cdef Parameter as_parameter(const double[:, :, ::1] exact, const float[:, :, ::1] rough):
    return Parameter(&exact[0, 0, 0], &rough[0, 0, 0], 2 * exact.shape[2] if exact.shape[0] > 1 else 0)


cdef inline const Bits* next_bits(Stream* stream) noexcept nogil:
    if stream.used == stream.drawn:
        stream.used, stream.drawn = 0, min(stream.wanted, BATCH)
        stream.wanted -= stream.drawn
        draw_bits(stream.generator, stream.bits, stream.drawn)
    stream.used += 1
    return &stream.bits[stream.used - 1]


cdef inline void look_up(
    const HalfRow* at, Py_ssize_t k, bint three_axes, const Heat* heat, const Bits* bits, Verdict* verdict
) noexcept nogil:
    cdef uint8_t total[TILE]
    cdef uint8_t high[TILE]
    cdef uint8_t low[TILE]
    cdef uint8_t level
    cdef int i
    for i in range(TILE):
        total[i] = MAX_NEIGHBOURS + at.neighbours[0][k + i] + at.neighbours[1][k + i]
        total[i] += at.neighbours[2][k + i] + at.neighbours[3][k + i]
    if three_axes:
        for i in range(TILE):
            total[i] += at.neighbours[4][k + i] + at.neighbours[5][k + i]
    pf_lookup_bytes(heat.high, total, high)
    pf_lookup_bytes(heat.low, total, low)
    for i in range(TILE):
        level = bits.high.at[i] == high[i]
        verdict.spin[i] = 1 if (bits.high.at[i] < high[i]) | level & (bits.low.at[i] < low[i]) else -1
        verdict.close[i] = -(level & (bits.low.at[i] == low[i]))


cdef inline double bond_sum(
    const int8_t* spins, const int8_t* others, const Parameter* coupling, Py_ssize_t offset, Py_ssize_t count
) noexcept nogil:
    cdef int32_t agreement = 0
    cdef Py_ssize_t k
    if coupling.row_stride:
        return weighted_sum(spins, others, coupling.exact + offset, count)
    for k in range(count):
        agreement += spins[k] * others[k]
    return agreement * coupling.exact[0]


cdef inline double weighted_sum(
    const int8_t* spins, const int8_t* others, const double* weights, Py_ssize_t count
) noexcept nogil:
    """The sum of weight times spin, times the other spin if there is one."""
    cdef double partial[TILE]
    cdef double total = 0
    cdef int8_t sign
    cdef Py_ssize_t i, k
    for i in range(TILE):
        partial[i] = 0
    for k in range(0, count, 64):
        for i in range(min(TILE, count - k)):
            sign = spins[k + i] * others[k + i] if others else spins[k + i]
            partial[i] += weights[k + i] * sign
    for i in range(TILE):
        total += partial[i]
    return total
