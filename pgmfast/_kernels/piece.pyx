"""One connected piece of a row's blanks, with the factors sliced by what the row shows.

A mostly observed row falls into a few tiny pieces, however large the model's own tree.
"""
cimport cython
from libc.math cimport INFINITY, exp, log
from libc.string cimport memset

from pgmfast._kernels.arena cimport release, take, take_doubles, take_ints
from pgmfast._kernels.plan cimport Tensor

cdef enum:
    PRUNING_ROUNDS = 12


@cython.final
cdef class Piece:
    def __cinit__(self, Topology graph):
        cdef Arena* arena = &self.arena
        cdef int64_t n = graph.n_variables + 1, m = graph.n_factors + 1
        cdef int64_t n_entries = graph.scope_starts[graph.n_factors], n_states = graph.state_starts[n - 1]
        self.graph = graph
        self.codes, self.local, self.members = take_ints(arena, n), take_ints(arena, n), take_ints(arena, n)
        self.soft = <const double**> zeroed(arena, n * sizeof(double*))
        self.variable_stamps = <int64_t*> zeroed(arena, n * 8)
        self.factor_stamps = <int64_t*> zeroed(arena, m * 8)
        self.line_starts, self.lines = <int64_t*> zeroed(arena, n * 8), <Line*> take(arena, m * sizeof(Line))
        self.corners, self.axis_starts = <int64_t*> take(arena, m * 8), <int*> zeroed(arena, m * sizeof(int))
        self.axis_members, self.axis_strides = take_ints(arena, n_entries), <int64_t*> take(arena, n_entries * 8)
        self.problem.sizes, self.problem.stages = take_ints(arena, n), take_ints(arena, n)
        self.problem.starts = <int*> zeroed(arena, m * sizeof(int))
        self.problem.variables = take_ints(arena, n_entries)
        self.live, self.weights = take_ints(arena, n_states), take_doubles(arena, n_states)
        self.sources, self.stride_of = <int64_t**> take(arena, m * sizeof(int64_t*)), <int64_t*> take(arena, n * 8)

    def __dealloc__(self):
        release(&self.arena)

    cdef void begin(self) noexcept nogil:
        self.problem.n_variables = self.problem.n_scopes = 0

    cdef void admit(self, int variable) noexcept nogil:
        """Make a blank variable a member, unless a piece of this row already has it."""
        if self.variable_stamps[variable] != self.row_stamp:
            self.variable_stamps[variable] = self.row_stamp
            self.local[variable], self.members[self.problem.n_variables] = self.problem.n_variables, variable
            self.problem.n_variables += 1

    cdef void collect(self) noexcept nogil:
        """Spread from the members, through their factors, to every blank that they depend on."""
        cdef int member = 0, variable, factor
        cdef int64_t entry
        while member < self.problem.n_variables:
            variable = self.members[member]
            member += 1
            self.line_starts[member] = self.line_starts[member - 1]
            for entry in range(self.graph.holder_starts[variable], self.graph.holder_starts[variable + 1]):
                factor = self.graph.holders[entry]
                if self.factor_stamps[factor] == self.row_stamp:
                    continue
                if self.graph.directed and self.codes[factor] == BARREN:
                    continue
                self.factor_stamps[factor] = self.row_stamp
                self.add_factor(factor)
                entry = self.axis_starts[self.problem.n_scopes - 1]
                if self.axis_starts[self.problem.n_scopes] == entry + 1 and not self.every_state:
                    self.problem.n_scopes -= 1
                    self.lines[self.line_starts[member]] = Line(
                        self.corners[self.problem.n_scopes], self.axis_strides[entry]
                    )
                    self.line_starts[member] += 1

    cdef void add_factor(self, int factor) noexcept nogil:
        cdef int64_t entry, corner = self.graph.table_starts[factor]
        cdef int variable, axis = self.axis_starts[self.problem.n_scopes]
        for entry in range(self.graph.scope_starts[factor], self.graph.scope_starts[factor + 1]):
            variable = self.graph.scope_variables[entry]
            if self.codes[variable] >= 0:
                corner += self.codes[variable] * self.graph.strides[entry]
            else:
                self.admit(variable)
                self.axis_members[axis], self.axis_strides[axis] = self.local[variable], self.graph.strides[entry]
                axis += 1
        self.corners[self.problem.n_scopes] = corner
        self.problem.n_scopes += 1
        self.axis_starts[self.problem.n_scopes] = axis

    cdef int doubtful(self, int* blanks, int n, const double* logs) noexcept nogil:
        """Keep only some blanks of the unvisited pieces: at least one in each that may be impossible.

        A greedy guess at a state for each blank, parents first, proves most pieces possible.
        """
        cdef int i, n_guessed = 0, n_doubtful = 0
        for i in range(n):
            if self.codes[blanks[i]] == BLANK and self.variable_stamps[blanks[i]] != self.row_stamp:
                self.members[n_guessed], n_guessed = blanks[i], n_guessed + 1
                if not self.guess(blanks[i], logs):
                    blanks[n_doubtful], n_doubtful = blanks[i], n_doubtful + 1
        for i in range(n_guessed):
            self.codes[self.members[i]] = BLANK
        return n_doubtful

    cdef bint guess(self, int variable, const double* logs) noexcept nogil:
        """Give a blank the likeliest state under the factors that it completes; False if none is possible."""
        cdef double* scores = self.weights + self.graph.state_starts[variable]
        cdef int factor, other, state, best = 0, signs, card = self.graph.cards[variable]
        cdef int64_t holder, entry, corner, stride = 0
        start_weights(scores, card, self.soft[variable], True)
        self.codes[variable] = 0
        for holder in range(self.graph.holder_starts[variable], self.graph.holder_starts[variable + 1]):
            factor = self.graph.holders[holder]
            corner, signs = self.graph.table_starts[factor], 0
            for entry in range(self.graph.scope_starts[factor], self.graph.scope_starts[factor + 1]):
                other = self.graph.scope_variables[entry]
                corner, signs = corner + self.codes[other] * self.graph.strides[entry], signs | self.codes[other]
                stride = self.graph.strides[entry] if other == variable else stride
            if signs >= 0:
                apply_line(scores, card, logs + corner, stride, True)
        for state in range(1, card):
            best = state if scores[state] > scores[best] else best
        self.codes[variable] = best
        return scores[best] > -INFINITY

    cdef double weigh(self) noexcept nogil:
        """Multiply each member's lines, and list the states that remain possible.

        Returns the logarithm of the factor taken out of the weights; -inf if a member has no state left.
        """
        cdef double log_scale = 0, nothing = -INFINITY if self.in_logs else 0
        cdef int member, variable, card, state, size
        cdef int64_t i, first
        cdef double* weights
        cdef int* live
        for member in range(self.problem.n_variables):
            variable, first = self.members[member], self.line_starts[member]
            card, weights = self.graph.cards[variable], self.weights + self.graph.state_starts[variable]
            start_weights(weights, card, self.soft[variable], self.in_logs)
            for i in range(first, self.line_starts[member + 1]):
                apply_line(weights, card, self.tables + self.lines[i].start, self.lines[i].stride, self.in_logs)
                if (i - first) % 8 == 7:
                    log_scale += take_out_peak(weights, card, self.in_logs)
            size, live = 0, self.live + self.graph.state_starts[variable]
            for state in range(card):
                live[size] = state
                size += (weights[state] > nothing) | self.every_state
            if size == 0:
                return -INFINITY
            self.problem.sizes[member] = size
        return log_scale

    cdef void pose(self) noexcept nogil:
        """State the problem to be planned: the scopes, without the variables that have one state left."""
        cdef int scope, axis, n = 0
        for scope in range(self.problem.n_scopes):
            for axis in range(self.axis_starts[scope], self.axis_starts[scope + 1]):
                self.problem.variables[n] = self.axis_members[axis]
                n += self.problem.sizes[self.axis_members[axis]] > 1
            self.problem.starts[scope + 1] = n

    cdef int prune(self, Arena* arena) except -1 nogil:
        """Drop states that some table rules out whatever its other variables do (arc consistency).

        Returns whether every member still has a state.
        """
        cdef int i, scope, axis, sweep, n_scopes = self.problem.n_scopes
        cdef int64_t size, largest = 1
        cdef bint stale, progress = True
        for scope in range(n_scopes):
            size = 1
            for axis in range(self.axis_starts[scope], self.axis_starts[scope + 1]):
                size *= self.problem.sizes[self.axis_members[axis]]
            largest = max(largest, size)
        cdef int64_t* cells = <int64_t*> take(arena, largest * 8)
        cdef char* changed = <char*> take(arena, self.problem.n_variables)  # 2: in this sweep; 1: in the last
        memset(changed, 1, self.problem.n_variables)
        for sweep in range(PRUNING_ROUNDS):
            for i in range(n_scopes):
                scope, stale = n_scopes - 1 - i if sweep % 2 else i, False
                for axis in range(self.axis_starts[scope], self.axis_starts[scope + 1]):
                    stale |= changed[self.axis_members[axis]] > 0
                if stale and not self.prune_scope(scope, cells, changed):
                    return False
            progress = False
            for i in range(self.problem.n_variables):
                changed[i] >>= 1
                progress |= changed[i]
            if not progress:
                break
        self.pose()
        return True

    cdef bint prune_scope(self, int scope, int64_t* cells, char* changed) noexcept nogil:
        cdef int first = self.axis_starts[scope], rank = self.axis_starts[scope + 1] - first
        cdef int axis, member, i, size, kept
        cdef double nothing = -INFINITY if self.in_logs else 0
        cdef int* live
        for axis in range(first, first + rank):
            self.stride_of[self.axis_members[axis]] = self.axis_strides[axis]
        cdef int64_t n = self.list_cells(cells, self.corners[scope], self.axis_members + first, rank), run = n
        for axis in range(first, first + rank):
            member = self.axis_members[axis]
            size, live = self.problem.sizes[member], self.live + self.graph.state_starts[self.members[member]]
            run, kept = run // size, 0
            for i in range(size):
                live[kept] = live[i]
                kept += any_possible(self.tables, nothing, cells + i * run, n // (run * size), run * size, run)
            if kept == 0:
                return False
            if kept < size:
                self.problem.sizes[member], changed[member] = kept, 2
        return True

    cdef int64_t list_cells(self, int64_t* cells, int64_t corner, const int* members, int n) noexcept nogil:
        """A table's cells for all the possible states of `members`, the last fastest, by `stride_of`."""
        cdef int64_t i, shift, length = 1
        cdef int axis, j, member
        cdef const int* live
        cells[0] = corner
        for axis in range(n - 1, -1, -1):
            member = members[axis]
            live = self.live + self.graph.state_starts[self.members[member]]
            for j in range(self.problem.sizes[member] - 1, -1, -1):  # the first run is the source, so it goes last
                shift = live[j] * self.stride_of[member]
                if j or shift:
                    for i in range(length):
                        cells[j * length + i] = cells[i] + shift
            length *= self.problem.sizes[member]
        return length

    cdef int load(self, Arena* arena, const Plan* plan, double* cells) except -1 nogil:
        """Write the plan's leaves."""
        cdef int axes[64]
        cdef int member, scope, axis, n = self.problem.n_variables
        cdef int64_t i, start, corner
        cdef const Tensor* leaf
        cdef const int64_t* source
        cdef const double* tables = self.tables
        for member in range(n):
            start, leaf = self.graph.state_starts[self.members[member]], &plan.tensors[member]
            for i in range(leaf.size):
                cells[leaf.at + i] = self.weights[start + self.live[start + i]]
        for scope in range(self.problem.n_scopes):
            corner, leaf = self.corners[scope], &plan.tensors[n + scope]
            for axis in range(self.axis_starts[scope], self.axis_starts[scope + 1]):
                member = self.axis_members[axis]
                self.stride_of[member] = self.axis_strides[axis]
                if self.problem.sizes[member] == 1:
                    corner += self.live[self.graph.state_starts[self.members[member]]] * self.axis_strides[axis]
            for axis in range(leaf.rank):
                axes[axis] = plan.order[leaf.scope[axis]]
            self.sources[scope] = <int64_t*> take(arena, leaf.size * 8)
            self.list_cells(self.sources[scope], corner, axes, leaf.rank)
            source, start = self.sources[scope], leaf.at
            for i in range(leaf.size):
                cells[start + i] = tables[source[i]]
        return 0


cdef void* zeroed(Arena* arena, size_t n_bytes) except NULL:
    return memset(take(arena, n_bytes), 0, n_bytes)


cdef inline void start_weights(double* weights, int card, const double* soft, bint in_logs) noexcept nogil:
    cdef int state
    for state in range(card):
        if soft:
            weights[state] = soft[state] if in_logs else exp(soft[state])
        else:
            weights[state] = not in_logs


cdef inline void apply_line(
    double* weights, int card, const double* line, int64_t stride, bint in_logs
) noexcept nogil:
    cdef int state
    for state in range(card):
        if in_logs:
            weights[state] += line[state * stride]
        else:
            weights[state] *= line[state * stride]


cdef double take_out_peak(double* weights, int card, bint in_logs) noexcept nogil:
    cdef double peak = weights[0]
    cdef int state
    for state in range(card):
        peak = max(peak, weights[state])
    if peak == -INFINITY or (not in_logs and not 0 < peak < 1e-12):
        return 0
    for state in range(card):
        weights[state] = weights[state] - peak if in_logs else weights[state] / peak
    return peak if in_logs else log(peak)


cdef inline bint any_possible(
    const double* tables, double nothing, const int64_t* cells, int64_t n_runs, int64_t gap, int64_t run
) noexcept nogil:
    cdef int64_t i, j
    for i in range(n_runs):
        for j in range(run):
            if tables[cells[i * gap + j]] > nothing:
                return True
    return False
