# instruction sets: all
"""Exact inference for small trees and many rows: one plan for all, run with a row in each vector lane.

A variable's leaf holds 1 for the states that the row allows, so each row may have its own blanks. The
plan is unrolled into lists of cells, which makes every step a flat loop of multiply-adds.
"""
cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.string cimport memset

from pgmfast._kernels.arena cimport Arena, release, take, take_doubles, take_ints
from pgmfast._kernels.columns cimport Column, Columns, load_codes, set_code
from pgmfast._kernels.fpflags cimport pf_flush_to_zero, pf_take_range_flags
from pgmfast._kernels.helpers cimport pf_log, pf_rng, pf_rng_seed, pf_rng_uniform
from pgmfast._kernels.tasks cimport BEST, COUNTS, DRAW, JOINT
from pgmfast._kernels.unrolled cimport (
    PARAMETERS_LEFT, PARAMETERS_RIGHT, RESCALE, TO_COUNTS, Instruction, Program, Rescaling,
)


cdef extern from "lanes.h" nogil:
    enum:
        LANES "PF_LANES"
        WIDTH "PF_WIDTH"
    ctypedef struct Lanes "pf_lanes":
        pass
    Lanes load "pf_lanes_load"(const double* p)
    Lanes repeat "pf_lanes_repeat"(double value)
    Lanes mul "pf_lanes_mul"(Lanes x, Lanes y)
    Lanes add "pf_lanes_add"(Lanes x, Lanes y)
    Lanes maximum "pf_lanes_max"(Lanes x, Lanes y)
    Lanes allows "pf_lanes_allow"(Lanes codes, double state)
    void store "pf_lanes_store"(double* p, Lanes x)
    void fold "pf_lanes_fold"(double* p, Lanes x)

cdef extern from "bits.h":
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))  /* `run` is specialised by its constants */
    """

N_LANES = LANES
BYTES_PER_PARAMETER = 8 * WIDTH

cdef double SMALLEST = 1e-300
cdef double TOLERANCE = 1e-60


@cython.final
cdef class LaneRunner:
    """One thread's working state for a program."""
    cdef Program program
    cdef Arena arena
    cdef double* cells     # LANES numbers for each of the plan's cells
    cdef double* counts    # WIDTH running totals for each parameter
    cdef double* scales    # by rescaling and lane: the factor applied,
    cdef double* errors    # and a bound on what underflow may have cost, relative to the largest entry
    cdef double* parameters
    cdef int* chosen       # by tensor and lane

    def __cinit__(self, Program program):
        self.program = program
        self.cells = aligned(&self.arena, program.n_cells * LANES)
        self.counts = aligned(&self.arena, program.n_parameters * WIDTH if program.task == COUNTS else 0)
        self.scales = aligned(&self.arena, program.n_rescalings * LANES)
        self.errors = aligned(&self.arena, program.n_rescalings * LANES)
        self.parameters = take_doubles(&self.arena, program.n_parameters + 1)
        self.chosen = take_ints(&self.arena, (program.plan.unit + 1 + program.plan.n_steps) * LANES)

    def __dealloc__(self):
        release(&self.arena)

    def solve_rows(
        self, const double[::1] values, Columns columns, const double[::1] weights, int64_t start,
        double[::1] log_weights, double[::1] out=None, Columns filled=None, uint64_t seed=0, int64_t first_row=0,
    ):
        """As `RowSolver.solve_rows`, but a row whose range gave out, or that is impossible, is left out: NaN."""
        cdef int64_t i, done = 0, n = log_weights.shape[0]
        cdef int count, task = self.program.task
        cdef bint weighted = weights is not None, flushing
        with nogil:
            for i in range(self.program.n_parameters):
                self.parameters[i] = values[self.program.sources[i]]
            self.parameters[self.program.n_parameters] = 1  # the plan's unit
            if task == COUNTS:
                memset(self.counts, 0, self.program.n_parameters * WIDTH * sizeof(double))
            flushing = pf_flush_to_zero(True)
            while done < n:
                count = min(LANES, n - done)
                self.read_rows(columns.at, start + done, count)
                self.forward(&log_weights[done], count)
                if task == COUNTS:
                    self.backward(&log_weights[done], &weights[start + done] if weighted else NULL, count)
                elif task == JOINT:
                    self.write_root(&out[done * self.program.root_size], &log_weights[done], count)
                elif task == BEST or task == DRAW:
                    self.trace(seed, first_row + start + done)
                    self.write_states(filled.at, start + done, &log_weights[done], count)
                done += count
            pf_flush_to_zero(flushing)
            if task == COUNTS and not self.add_counts(&out[0]):
                for i in range(n):
                    log_weights[i] = NAN

    cdef void read_rows(self, const Column* columns, int64_t start, int count) noexcept nogil:
        cdef int32_t codes[LANES]
        cdef double seen[LANES]
        cdef Py_ssize_t v, lane, state
        cdef double* leaf = self.cells
        for lane in range(LANES):
            codes[lane] = -1
        for v in range(self.program.problem.n_variables):
            if count == LANES:
                load_codes(&columns[self.program.variables[v]], start, LANES, codes)
            else:
                load_codes(&columns[self.program.variables[v]], start, count, codes)
            for lane in range(LANES):
                seen[lane] = codes[lane]
            for state in range(self.program.problem.sizes[v]):
                store(leaf, allows(load(seen), state))
                leaf += LANES

    cdef void forward(self, double* log_weights, int count) noexcept nogil:
        cdef double totals[LANES]
        cdef int i, lane
        cdef const Instruction* instruction
        for lane in range(LANES):
            totals[lane] = 0
        pf_take_range_flags()
        for i in range(self.program.n_forward):
            instruction = &self.program.instructions[i]
            if instruction.kind == RESCALE:
                self.rescale(instruction, totals)
            else:
                dispatch(instruction, self.cells, self.parameters, self.counts)
        cdef bint in_range = not pf_take_range_flags()
        cdef const double* errors = self.errors + (self.program.n_rescalings - 1) * LANES
        for lane in range(count):
            log_weights[lane] = totals[lane] if (
                -INFINITY < totals[lane] < INFINITY and (in_range or errors[lane] < TOLERANCE)
            ) else NAN

    cdef void rescale(self, const Instruction* instruction, double* log_totals) noexcept nogil:
        """Divide a tensor by its largest entry, lane by lane, and carry the error bound to the next rescaling."""
        cdef double peaks[LANES]
        cdef int i, lane, index = instruction.n_terms
        cdef const Rescaling* rescaling = &self.program.rescalings[index]
        cdef double* scales = self.scales + index * LANES
        cdef double* errors = self.errors + index * LANES
        cdef double* cells = self.cells + <int64_t> instruction.out * LANES
        cdef Lanes peak = load(cells), inherited = repeat(SMALLEST)
        for i in range(1, instruction.n_out):
            peak = maximum(peak, load(cells + i * LANES))
        store(peaks, peak)
        i = rescaling.first_child
        while i >= 0:
            inherited, i = add(inherited, load(self.errors + i * LANES)), self.program.rescalings[i].sibling
        store(errors, inherited)
        for lane in range(LANES):
            scales[lane] = 1 / peaks[lane] if peaks[lane] > SMALLEST else 0.0
            errors[lane] = min(errors[lane] * scales[lane] * rescaling.growth, 1e100)
            log_totals[lane] += pf_log(peaks[lane]) if SMALLEST < peaks[lane] < 1e300 else -INFINITY
        multiply_cells(cells, instruction.n_out, load(scales))

    cdef void backward(self, const double* log_weights, const double* weights, int count) noexcept nogil:
        cdef double* seed = self.cells + self.program.root_adjoint * LANES
        cdef const Instruction* instruction
        cdef int i
        for i in range(LANES):
            seed[i] = 0 if i >= count or log_weights[i] != log_weights[i] else weights[i] if weights else 1
        for i in range(self.program.n_forward, self.program.n_instructions):
            instruction = &self.program.instructions[i]
            if instruction.kind == RESCALE:
                multiply_cells(
                    self.cells + <int64_t> instruction.out * LANES, instruction.n_out,
                    load(self.scales + instruction.n_terms * LANES),
                )
            else:
                dispatch(instruction, self.cells, self.parameters, self.counts)

    cdef bint add_counts(self, double* out) noexcept nogil:
        """A count is the parameter times its derivative. Adds nothing, and says so, if one overflowed."""
        cdef int64_t i
        cdef int lane
        cdef double total
        for i in range(self.program.n_parameters):
            total = 0
            for lane in range(WIDTH):
                total += self.counts[i * WIDTH + lane]
            if not total < INFINITY:
                return False
            self.counts[i] = total * self.parameters[i]
        for i in range(self.program.n_parameters):
            out[self.program.sources[i]] += self.counts[i]
        return True

    cdef void write_root(self, double* out, const double* log_weights, int count) noexcept nogil:
        cdef double totals[LANES]
        cdef const double* root = self.cells + self.program.root * LANES
        cdef int lane, i, size = self.program.root_size
        cdef Lanes total = load(root)
        for i in range(1, size):
            total = add(total, load(root + i * LANES))
        store(totals, total)
        for lane in range(count):
            if log_weights[lane] == log_weights[lane]:
                for i in range(size):
                    out[lane * size + i] = root[i * LANES + lane] / totals[lane]

    cdef void trace(self, uint64_t seed, int64_t row) noexcept nogil:
        """From the root down, choose one term of each step in every lane: the largest, or one at random."""
        cdef pf_rng rng
        cdef const Instruction* instruction
        cdef const int* terms
        cdef int i, lane
        pf_rng_seed(&rng, ~seed, row)
        memset(self.chosen + self.program.plan.root * LANES, 0, LANES * sizeof(int))
        for i in range(self.program.n_forward - 1, -1, -1):
            instruction = &self.program.instructions[i]
            if instruction.kind == RESCALE:
                continue
            for lane in range(LANES):
                terms = instruction.cells + 2 * instruction.n_terms * self.chosen[instruction.tensors[0] * LANES + lane]
                if instruction.n_terms > 1:
                    terms += 2 * self.choose(instruction, terms, lane, &rng if self.program.task == DRAW else NULL)
                self.chosen[instruction.tensors[1] * LANES + lane] = terms[0] - instruction.starts[0]
                self.chosen[instruction.tensors[2] * LANES + lane] = terms[1] - instruction.starts[1]

    cdef inline int choose(
        self, const Instruction* instruction, const int* terms, int lane, pf_rng* rng
    ) noexcept nogil:
        cdef bint scalar_left = instruction.kind & PARAMETERS_LEFT, scalar_right = instruction.kind & PARAMETERS_RIGHT
        cdef const double* left = self.parameters if scalar_left else self.cells + lane
        cdef const double* right = self.parameters if scalar_right else self.cells + lane
        cdef int64_t left_gap = 1 if scalar_left else LANES, right_gap = 1 if scalar_right else LANES
        cdef double value, level = 0, threshold
        cdef int term, picked = 0
        for term in range(instruction.n_terms):
            value = left[terms[2 * term] * left_gap] * right[terms[2 * term + 1] * right_gap]
            picked = term if value > (0 if rng else level) else picked  # if drawing: the last possible term
            level = level + value if rng else max(level, value)
        if not rng:
            return picked
        cdef int passed = 0
        threshold, level = level * pf_rng_uniform(rng), 0
        for term in range(instruction.n_terms - 1):
            level += left[terms[2 * term] * left_gap] * right[terms[2 * term + 1] * right_gap]
            passed += level <= threshold
        return min(passed, picked)

    cdef void write_states(
        self, const Column* filled, int64_t start, const double* log_weights, int count
    ) noexcept nogil:
        cdef int v, lane
        for v in range(self.program.problem.n_variables):
            for lane in range(count):
                if log_weights[lane] == log_weights[lane]:
                    set_code(&filled[self.program.variables[v]], start + lane, self.chosen[v * LANES + lane])


cdef double* aligned(Arena* arena, size_t n) except NULL:
    return <double*> ((<uintptr_t> take(arena, n * sizeof(double) + 64) + 63) & ~(<uintptr_t> 63))


cdef inline void multiply_cells(double* cells, int n, Lanes factor) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        store(cells + i * LANES, mul(load(cells + i * LANES), factor))


cdef void dispatch(const Instruction* step, double* cells, const double* parameters, double* counts) noexcept nogil:
    if step.maximise:
        run(step, step.kind, step.n_terms, True, cells, parameters, counts)
    elif step.kind == 0:
        run_unrolled(step, 0, cells, parameters, counts)
    elif step.kind == PARAMETERS_LEFT:
        run_unrolled(step, PARAMETERS_LEFT, cells, parameters, counts)
    elif step.kind == TO_COUNTS:
        run_unrolled(step, TO_COUNTS, cells, parameters, counts)
    else:
        run(step, step.kind, step.n_terms, False, cells, parameters, counts)


cdef inline void run_unrolled(
    const Instruction* step, int kind, double* cells, const double* parameters, double* counts
) noexcept nogil:
    if step.n_terms == 1:
        run(step, kind, 1, False, cells, parameters, counts)
    elif step.n_terms == 2:
        run(step, kind, 2, False, cells, parameters, counts)
    elif step.n_terms == 3:
        run(step, kind, 3, False, cells, parameters, counts)
    elif step.n_terms == 4:
        run(step, kind, 4, False, cells, parameters, counts)
    else:
        run(step, kind, step.n_terms, False, cells, parameters, counts)


cdef inline void run(
    const Instruction* step, int kind, int64_t n_terms, bint maximise, double* cells, const double* parameters,
    double* counts,
) noexcept nogil:
    cdef const int* terms = step.cells
    cdef int64_t out, term
    cdef Lanes total, value
    for out in range(step.out, <int64_t> step.out + step.n_out):
        total = product(terms, kind, cells, parameters)
        for term in range(1, n_terms):
            value = product(terms + 2 * term, kind, cells, parameters)
            total = maximum(total, value) if maximise else add(total, value)
        terms += 2 * n_terms
        if kind & TO_COUNTS:
            fold(counts + out * WIDTH, total)
        else:
            store(cells + out * LANES, total)


cdef inline Lanes product(const int* term, int kind, const double* cells, const double* parameters) noexcept nogil:
    return mul(
        repeat(parameters[term[0]]) if kind & PARAMETERS_LEFT else load(cells + <int64_t> term[0] * LANES),
        repeat(parameters[term[1]]) if kind & PARAMETERS_RIGHT else load(cells + <int64_t> term[1] * LANES),
    )
