# instruction sets: all
"""Exact inference a row at a time, for any size of tree: slice by the row, prune, split, and solve each piece."""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from pgmfast._kernels.arena cimport Arena, release, take, take_doubles, take_ints
from pgmfast._kernels.columns cimport Column, Columns, code_at, load_codes, set_code
from pgmfast._kernels.elimination cimport Elimination
from pgmfast._kernels.helpers cimport pf_rng, pf_rng_seed
from pgmfast._kernels.ordering cimport KEPT, MAXIMISED, SUMMED
from pgmfast._kernels.passes cimport Passes, pick
from pgmfast._kernels.piece cimport BARREN, BLANK, Piece
from pgmfast._kernels.plan cimport Step
from pgmfast._kernels.tasks cimport BEST, COUNTS, DRAW, EVIDENCE, GRADIENT, JOINT, MARGINALS, Task
from pgmfast._kernels.topology cimport Topology

import numpy as np

cdef enum:
    TILE = 32  # rows whose fully observed factors are looked up together


@cython.final
cdef class RowSolver:
    """One thread's working state. Call `pose`, then `solve_one` or `solve_rows`."""
    cdef Topology graph
    cdef Elimination solver
    cdef Piece piece
    cdef Passes passes
    cdef Arena arena
    cdef object potentials, views
    cdef Task task
    cdef bint estimating, one_piece
    cdef double estimate
    cdef int* tile            # TILE codes for each variable
    cdef int* blanks
    cdef int n_blanks
    cdef int* targets
    cdef int n_targets
    cdef char* asked          # is the variable a target?
    cdef bint all_asked
    cdef double* scratch      # room for one variable's states
    cdef double* out          # the row's marginals, counts or joint table
    cdef const Column* filled  # where traced states go
    cdef int64_t first_draw, n_draws
    cdef pf_rng rng

    def __cinit__(self, Topology graph, parallel_map):
        cdef int v, most_states = 1, n = graph.n_variables
        self.graph, self.solver = graph, Elimination(graph, parallel_map)
        self.piece, self.passes = self.solver.piece, self.solver.passes
        self.tile = take_ints(&self.arena, <size_t> n * TILE)
        self.blanks, self.targets = take_ints(&self.arena, n), take_ints(&self.arena, n)
        self.asked = <char*> memset(take(&self.arena, n), 0, n)
        for v in range(n):
            most_states = max(most_states, graph.cards[v])
        self.scratch = take_doubles(&self.arena, most_states)

    def __dealloc__(self):
        release(&self.arena)

    def pose(self, potentials, int task, targets, double memory_limit):
        """`targets` are the variables that the task is about, with None for all; others may be found barren."""
        cdef const double[::1] values, logs
        cdef int i
        if potentials is not self.potentials:
            values, logs = potentials.values, potentials.logs
            self.solver.has_zeros = potentials.has_zeros
            self.solver.logs = &logs[0] if logs.shape[0] else self.scratch
            self.solver.values = &values[0] if values.shape[0] and not potentials.wide else NULL
            self.potentials, self.views = potentials, (values, logs)
        for i in range(self.n_targets):
            self.asked[self.targets[i]] = False
        self.n_targets, self.all_asked = 0, targets is None and task != EVIDENCE and task != DRAW
        for i in targets or ():
            self.targets[self.n_targets], self.asked[i] = i, True
            self.n_targets += 1
        self.task, self.passes.memory_limit = <Task> task, memory_limit
        self.solver.backward = task == MARGINALS or task == COUNTS or task == GRADIENT
        self.solver.trace, self.solver.maximise = task == BEST or task == DRAW, task == BEST
        self.piece.every_state = task == GRADIENT
        self.estimating = self.one_piece = self.solver.exact_tails = False

    def finish(self):
        self.passes.shrink()

    def solve_one(
        self, const int[::1] codes, dict soft, double[::1] out=None, Columns filled=None,
        bint one_piece=False, int64_t start=0, int64_t stop=1, uint64_t seed=0,
    ):
        """One row's log-weight. Traced states go to rows `start` to `stop` of `filled`."""
        cdef const double[::1] likelihood
        cdef double log_weight = 0
        cdef int v
        self.out = &out[0] if out is not None and out.shape[0] else NULL
        self.filled = filled.at if filled is not None else NULL
        self.first_draw, self.n_draws = start, stop - start
        self.solver.exact_tails, self.one_piece = True, one_piece
        try:
            for v, likelihood in soft.items():
                self.piece.soft[v] = &likelihood[0]
            with nogil:
                pf_rng_seed(&self.rng, seed, start)
                for v in range(self.graph.n_variables):
                    self.tile[v] = codes[v] if self.graph.cards[v] > 1 else 0
                self.look_up(1, 1, NULL, &log_weight)
                if log_weight > -INFINITY:
                    log_weight += self.solve_row(self.tile, 1, 1)
            return log_weight
        finally:
            for v in soft:
                self.piece.soft[v] = NULL

    def solve_rows(
        self, Columns columns, const double[::1] weights, int64_t start, double[::1] log_weights,
        double[::1] out=None, Columns filled=None, uint64_t seed=0, int64_t first_row=0,
    ):
        """The rows from `start` on, one for each entry of `log_weights`. `out` holds counts, or a table a row."""
        cdef int64_t done = 0, n = log_weights.shape[0], width = out.shape[0] // max(n, 1) if self.task == JOINT else 0
        cdef double* results = &out[0] if out is not None and out.shape[0] else NULL
        cdef const double* weight = NULL
        cdef bint weighted = weights is not None
        cdef int i, count
        self.filled, self.n_draws = filled.at if filled is not None else NULL, 1
        with nogil:
            while done < n:
                count, self.out = min(TILE, n - done), results
                weight = &weights[start + done] if weighted else NULL
                if self.load_tile(columns.at, start + done, count, weight, &log_weights[done]):
                    for i in range(count):
                        if log_weights[done + i] == -INFINITY or (weighted and weight[i] == 0):
                            continue
                        self.out, self.first_draw = results + (done + i) * width, start + done + i
                        if self.task == DRAW:
                            pf_rng_seed(&self.rng, seed, first_row + self.first_draw)
                        log_weights[done + i] += self.solve_row(self.tile + i, TILE, weight[i] if weighted else 1)
                done += count

    def estimate_rows(self, Columns columns, rows):
        """The mean nanoseconds that these rows would take."""
        cdef int64_t row
        cdef int v
        self.estimating, self.estimate = True, 0
        for row in rows:
            with nogil:
                for v in range(self.graph.n_variables):
                    self.tile[v] = code_at(&columns.at[v], row) if self.graph.cards[v] > 1 else 0
                self.solve_row(self.tile, 1, 1)
        return self.estimate / len(rows) + 3 * (self.graph.n_variables + self.graph.n_factors)

    def retrace(self, dict forced, Columns filled):
        """After maximising a row as one piece: the best state whose steps take the `forced` terms.

        Returns, for every other term of the steps traced after those, (loss in log-weight, step, term).
        """
        if not self.piece.problem.n_variables:
            return []
        cdef int64_t[::1] terms = np.full(self.passes.plan.n_steps + 1, -1, dtype=np.int64)
        cdef const Step* step
        cdef int64_t term, best
        cdef int i
        for i, term in forced.items():
            terms[i] = term
        self.filled, self.first_draw, self.passes.forced = filled.at, 0, &terms[0]
        self.write_states()
        self.passes.forced = NULL
        others = []
        for i in range(min(forced, default=self.passes.plan.n_steps)):
            step = &self.passes.plan.steps[i]
            if step.maximise and step.n_terms > 1:
                self.passes.list_terms(step)
                best = pick(self.passes.term_values, step.n_terms, True, NULL)
                for term in range(step.n_terms):
                    if term != best and self.passes.term_values[term] > -INFINITY:
                        others.append((self.passes.term_values[best] - self.passes.term_values[term], i, term))
        return others

    cdef bint load_tile(
        self, const Column* columns, int64_t start, int count, const double* weights, double* log_weights
    ) noexcept nogil:
        """Read rows and look up their observed factors. Returns whether anything is left to do for them."""
        cdef int v, i, signs = 0
        cdef int* codes
        for v in range(self.graph.n_variables):
            codes = self.tile + <int64_t> v * TILE
            if count < TILE or self.graph.cards[v] == 1:
                memset(codes, 0, TILE * sizeof(int))
            if self.graph.cards[v] > 1:
                load_codes(&columns[v], start, count, <int32_t*> codes)
            for i in range(TILE):
                signs |= codes[i]
        self.look_up(TILE, count, weights, log_weights)
        return signs < 0 or self.task == JOINT

    cdef inline void look_up(self, int width, int count, const double* weights, double* log_weights) noexcept nogil:
        """Start each row's log-weight, and its counts, from the factors that it observes fully."""
        cdef int64_t cells[TILE]
        cdef int signs[TILE]
        cdef double totals[TILE]
        cdef int64_t entry, stride
        cdef int factor, i
        cdef const int* codes
        cdef const double* logs = self.solver.logs
        cdef double* counts = self.out if self.task == COUNTS or self.task == GRADIENT else NULL
        for i in range(width):
            totals[i] = 0
        for factor in range(self.graph.n_factors):
            for i in range(width):
                cells[i], signs[i] = self.graph.table_starts[factor], 0
            for entry in range(self.graph.scope_starts[factor], self.graph.scope_starts[factor + 1]):
                codes = self.tile + <int64_t> self.graph.scope_variables[entry] * width
                stride = self.graph.strides[entry]
                for i in range(width):
                    cells[i], signs[i] = cells[i] + codes[i] * stride, signs[i] | codes[i]
            for i in range(width):  # without a branch: rows with a blank here read cell 0 and add nothing
                cells[i] = cells[i] if signs[i] >= 0 else 0
            for i in range(width):
                totals[i] += keep_if(logs[cells[i]], signs[i] >= 0)
            if counts:
                for i in range(count):
                    if signs[i] >= 0:
                        counts[cells[i]] += weights[i] if weights else 1
        memcpy(log_weights, totals, count * sizeof(double))

    cdef double solve_row(self, const int* codes, int gap, double weight) except? -1 nogil:
        """The log-weight of the factors that have a blank (for JOINT, of some), with the results written."""
        cdef double log_weight = 0
        cdef int i, v
        self.read_row(codes, gap)
        self.piece.begin()
        if self.task == JOINT:
            for i in range(self.n_targets):
                if self.piece.codes[self.targets[i]] < 0:
                    self.piece.admit(self.targets[i])
            log_weight = self.solve_piece(self.piece.problem.n_variables, weight)
            # The other pieces matter only if they are impossible.
            self.n_blanks = self.piece.doubtful(self.blanks, self.n_blanks, self.solver.logs) if (
                self.solver.has_zeros
            ) else 0
        for i in range(self.n_blanks):
            v = self.blanks[i]
            if self.piece.codes[v] == BLANK and self.piece.variable_stamps[v] != self.piece.row_stamp:
                self.piece.admit(v)
                if not self.one_piece and log_weight > -INFINITY:
                    log_weight += self.solve_piece(0, weight)
        if self.one_piece:
            log_weight = self.solve_piece(0, weight)
        if self.estimating or log_weight == -INFINITY:
            return log_weight
        if self.task == DRAW:
            self.draw_barren()
        elif self.task == MARGINALS:
            for v in range(self.graph.n_variables):
                if self.piece.codes[v] >= 0:
                    self.out[self.graph.state_starts[v] + self.piece.codes[v]] = 1
        return log_weight

    cdef inline void read_row(self, const int* codes, int gap) noexcept nogil:
        """List the blanks, parents first, and mark the barren ones."""
        cdef int i, v, code, n = 0
        cdef int64_t entry
        cdef int* row = self.piece.codes
        self.piece.row_stamp += 1
        for i in range(self.graph.n_variables):
            v = self.graph.parents_first[i]
            row[v] = code = codes[<int64_t> v * gap]
            self.blanks[n] = v
            n += code < 0
        self.n_blanks = n
        for i in range(n - 1 if self.graph.directed and not self.all_asked else -1, -1, -1):
            v = self.blanks[i]
            if self.asked[v] or self.piece.soft[v]:
                continue
            row[v] = BARREN
            for entry in range(self.graph.holder_starts[v], self.graph.holder_starts[v + 1]):
                if row[self.graph.holders[entry]] != BARREN:
                    row[v] = BLANK
                    break

    cdef double solve_piece(self, int n_kept, double weight) except? -1 nogil:
        """Solve the piece around the variables just admitted, the first `n_kept` of which are kept."""
        cdef bint joint = self.task == JOINT and (n_kept or not self.piece.problem.n_variables)
        cdef double log_weight = 0
        cdef int member, v
        self.piece.collect()
        for member in range(self.piece.problem.n_variables):
            v = self.piece.members[member]
            self.piece.problem.stages[member] = (
                KEPT if member < n_kept else MAXIMISED if self.task == BEST and self.is_asked(v) else SUMMED
            )
        self.solver.always_plan = self.one_piece or (self.task == BEST and not self.all_asked)
        self.solver.logs_only = self.task == BEST and (self.all_asked or self.one_piece)
        if self.estimating:
            self.estimate += self.solver.estimate() if self.piece.problem.n_variables else 0
        else:
            log_weight = self.solver.solve() if self.piece.problem.n_variables else 0
            if log_weight > -INFINITY:
                self.write_results(joint, n_kept, weight)
        if not self.one_piece:
            self.piece.begin()
        return log_weight

    cdef inline bint is_asked(self, int variable) noexcept nogil:
        return self.all_asked or self.asked[variable]

    cdef int write_results(self, bint joint, int n_kept, double weight) except -1 nogil:
        cdef int member, v
        if joint:
            self.write_joint(n_kept)
        elif self.task == COUNTS or self.task == GRADIENT:
            self.solver.add_counts(self.out, weight)
        elif self.task == MARGINALS:
            for member in range(self.piece.problem.n_variables):
                v = self.piece.members[member]
                memcpy(self.out + self.graph.state_starts[v], self.solver.belief(member), self.graph.cards[v] * 8)
        elif self.solver.trace and self.piece.problem.n_variables:
            self.write_states()
        return 0

    cdef int write_joint(self, int n_kept) except -1 nogil:
        """Spread the root, which has only possible states of blank targets, over the targets' whole table."""
        cdef int64_t stride = 1, corner = 0
        cdef int i, v
        for i in range(self.n_targets - 1, -1, -1):
            v = self.targets[i]
            if self.piece.codes[v] >= 0:
                corner += self.piece.codes[v] * stride
            else:
                self.piece.stride_of[self.piece.local[v]] = stride
            stride *= self.graph.cards[v]
        if n_kept == 0:
            self.out[corner] = 1
        elif self.solver.alone:
            for i in range(self.graph.cards[self.piece.members[0]]):
                self.out[corner + i * self.piece.stride_of[0]] = self.solver.answer[i]
        else:
            self.spread_root(corner, n_kept)
        return 0

    cdef int spread_root(self, int64_t corner, int n_kept) except -1 nogil:
        cdef int64_t i, size = self.passes.plan.tensors[self.passes.plan.root].size
        cdef int64_t* cells = <int64_t*> take(&self.solver.arena, size * 8)
        self.piece.list_cells(cells, corner, self.passes.plan.order + self.piece.problem.n_variables - n_kept, n_kept)
        for i in range(size):
            self.out[cells[i]] = self.solver.answer[i]
        return 0

    cdef void write_states(self) noexcept nogil:
        cdef pf_rng* rng = &self.rng if self.task == DRAW else NULL
        cdef int64_t row
        cdef int member, state, v = self.piece.members[0]
        for row in range(self.first_draw, self.first_draw + self.n_draws):
            if self.solver.alone:
                memcpy(self.scratch, self.solver.answer, self.graph.cards[v] * sizeof(double))
                set_code(&self.filled[v], row, pick(self.scratch, self.graph.cards[v], False, rng))
                continue
            self.passes.trace(rng)
            for member in range(self.piece.problem.n_variables):
                v = self.piece.members[member]
                state = self.piece.live[self.graph.state_starts[v] + self.passes.chosen[member]]
                set_code(&self.filled[v], row, state)

    cdef void draw_barren(self) noexcept nogil:
        """Barren variables are drawn from their own tables, after their parents."""
        cdef const double* tables = self.solver.values if self.solver.values else self.solver.logs
        cdef int64_t row, entry, cell
        cdef int i, v, state
        for i in range(self.n_blanks):
            v = self.blanks[i]
            if self.piece.codes[v] != BARREN:
                continue
            for row in range(self.first_draw, self.first_draw + self.n_draws):
                cell = self.graph.table_starts[v]
                for entry in range(self.graph.scope_starts[v], self.graph.scope_starts[v + 1] - 1):
                    cell += code_at(&self.filled[self.graph.scope_variables[entry]], row) * self.graph.strides[entry]
                memcpy(self.scratch, tables + cell, self.graph.cards[v] * sizeof(double))
                state = pick(self.scratch, self.graph.cards[v], not self.solver.values, &self.rng)
                set_code(&self.filled[v], row, state)


cdef inline double keep_if(double value, bint condition) noexcept nogil:
    return value if condition else 0
