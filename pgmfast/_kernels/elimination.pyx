"""Solves one piece: order, plan and run it on plain numbers, and again on logarithms if their range gave out."""
cimport cython
from libc.math cimport INFINITY, exp, log

from pgmfast._kernels.arena cimport release, rewind, take_ints
from pgmfast._kernels.fpflags cimport PF_OVERFLOWED, pf_take_range_flags
from pgmfast._kernels.ordering cimport KEPT, Problem
from pgmfast._kernels.passes cimport normalise, too_large
from pgmfast._kernels.piece cimport Line
from pgmfast._kernels.plan cimport Tensor, make_plan
from pgmfast._kernels.topology cimport Topology

cdef enum:
    RESCALE_EVERY = 16  # leaves
    CHEAP_CELLS = 400   # for each variable: a plan this small is run as first found

cdef double LARGEST_PLAN = 1e17  # cells; sizes are 64-bit integers


@cython.final
cdef class Elimination:
    def __cinit__(self, Topology graph, parallel_map):
        self.piece, self.passes, self.orderer = Piece(graph), Passes(parallel_map), Orderer()

    def __dealloc__(self):
        release(&self.arena)

    cdef double solve(self) except? -1 nogil:
        """The logarithm of the piece's total (or largest) weight."""
        cdef double log_total
        if self.values and not self.logs_only:
            pf_take_range_flags()
            self.passes.range_flags = 0
            log_total = self.attempt(False)
            self.passes.range_flags |= pf_take_range_flags()
            if not self.passes.range_flags or self.loss_is_harmless(log_total):
                return log_total
        return self.attempt(True)

    cdef bint loss_is_harmless(self, double log_total) noexcept nogil:
        """Whether what underflowed, times all that could multiply it, is nothing beside the total.

        Conditional tables can multiply it by 1 at most, and other factors by the number of joint states.
        """
        cdef int member
        if self.passes.range_flags & PF_OVERFLOWED:
            return False
        if self.exact_tails and (self.alone or self.passes.plan.work < 1e6):
            return False
        if not self.piece.graph.directed:
            for member in range(self.piece.problem.n_variables):
                log_total -= log(self.piece.graph.cards[self.piece.members[member]])
        return log_total > -500

    cdef double attempt(self, bint in_logs) except? -1 nogil:
        cdef Problem* problem = &self.piece.problem
        cdef int variable = self.piece.members[0]
        self.piece.in_logs = self.passes.in_logs = in_logs
        self.piece.tables = self.logs if in_logs else self.values
        self.alone = problem.n_variables == 1 and problem.n_scopes == 0 and not self.always_plan
        cdef double log_scale = self.piece.weigh()
        if log_scale == -INFINITY:
            return log_scale
        if self.alone:
            self.answer = self.piece.weights + self.piece.graph.state_starts[variable]
            return log_scale + total_of(self.answer, self.piece.graph.cards[variable], in_logs, self.maximise)
        if not self.plan():
            return -INFINITY
        self.passes.prepare(&self.arena, self.backward, self.trace)
        self.piece.load(&self.arena, &self.passes.plan, self.passes.cells)
        log_scale += self.passes.forward()
        cdef const Tensor* root = &self.passes.plan.tensors[self.passes.plan.root]
        self.answer = self.passes.cells + root.at
        if problem.stages[0] == KEPT:
            return log_scale + normalise(self.answer, root.size, in_logs)
        log_scale += self.answer[0] if in_logs else log(self.answer[0])
        if self.backward and log_scale > -INFINITY:
            self.passes.backward()
        return log_scale

    cdef int plan(self) except -1 nogil:
        """Make the plan; False if pruning shows that the piece is impossible."""
        cdef Problem* problem = &self.piece.problem
        cdef int n = problem.n_variables, last
        cdef double cost = 0
        rewind(&self.arena)
        self.piece.pose()
        cdef int* order = take_ints(&self.arena, n)
        if n <= 2:  # nothing to choose but the stages
            last = n - 1 if problem.stages[0] <= problem.stages[n - 1] else 0
            order[0], order[n - 1] = n - 1 - last, last
        else:
            cost = self.orderer.choose(problem, 0, order)
        if cost > CHEAP_CELLS * <double> n:
            if self.has_zeros and not self.piece.every_state and not self.piece.prune(&self.arena):
                return False
            cost = self.orderer.choose(problem, 1, order)
            if cost > LARGEST_PLAN:
                too_large(8 * cost)
        make_plan(&self.passes.plan, &self.arena, problem, order, cost, RESCALE_EVERY)
        return True

    cdef double estimate(self) except -1 nogil:
        """The nanoseconds that `solve` would take, by planning alone."""
        cdef Problem* problem = &self.piece.problem
        cdef int64_t n_lines = self.piece.line_starts[problem.n_variables]
        cdef double n_passes = 3 if self.backward else 2 if self.trace else 1
        cdef double cost = 70 * problem.n_variables + (10 + 5 * n_passes) * n_lines
        self.piece.in_logs, self.piece.tables = True, self.logs
        if self.piece.weigh() == -INFINITY or (problem.n_variables == 1 and problem.n_scopes == 0):
            return cost
        if not self.plan():
            return cost
        return cost + self.passes.plan.n_steps * (50 + 25 * n_passes) + 0.5 * n_passes * self.passes.plan.work

    cdef const double* belief(self, int member) noexcept nogil:
        """A member's marginal over all its states: its weights times their derivatives. Ask once."""
        cdef int variable = self.piece.members[member], state, i = 0
        cdef double* weights = self.piece.weights + self.piece.graph.state_starts[variable]
        if self.alone:
            return weights
        cdef const int* live = self.piece.live + self.piece.graph.state_starts[variable]
        cdef const double* adjoint = self.passes.cells + self.passes.plan.tensors[member].adjoint_at
        cdef double total = 0
        for state in range(self.piece.graph.cards[variable]):
            if i < self.piece.problem.sizes[member] and live[i] == state:
                weights[state] = exp(weights[state] + adjoint[i]) if self.passes.in_logs else (
                    weights[state] * adjoint[i]
                )
                total, i = total + weights[state], i + 1
            else:
                weights[state] = 0
        for state in range(self.piece.graph.cards[variable]):  # so that a certain state has exactly 1
            weights[state] /= total
        return weights

    cdef void add_counts(self, double* counts, double weight) noexcept nogil:
        """Add each factor's marginal. Under `every_state`, a zero entry gets its derivative instead."""
        cdef int member, state, scope, n = self.piece.problem.n_variables
        cdef int64_t i
        cdef const double* belief = NULL
        cdef const Line* line
        for member in range(n):
            if self.piece.line_starts[member] < self.piece.line_starts[member + 1]:
                belief = self.belief(member)
            for i in range(self.piece.line_starts[member], self.piece.line_starts[member + 1]):
                line = &self.piece.lines[i]
                for state in range(self.piece.graph.cards[self.piece.members[member]]):
                    counts[line.start + state * line.stride] += weight * belief[state]
        for scope in range(self.piece.problem.n_scopes):
            self.add_leaf(counts, weight, self.piece.sources[scope], &self.passes.plan.tensors[n + scope])

    cdef void add_leaf(self, double* counts, double weight, const int64_t* source, const Tensor* leaf) noexcept nogil:
        cdef const double* adjoint = self.passes.cells + leaf.adjoint_at
        cdef const double* tables = self.piece.tables
        cdef bint in_logs = self.piece.in_logs, derivatives = self.piece.every_state
        cdef double entry
        cdef int64_t i
        for i in range(leaf.size):
            entry = tables[source[i]]
            if in_logs:
                counts[source[i]] += weight * exp(adjoint[i] + (0 if derivatives and entry == -INFINITY else entry))
            else:
                counts[source[i]] += weight * (adjoint[i] * (1 if derivatives and entry == 0 else entry))


cdef inline double total_of(double* weights, int n, bint in_logs, bint maximise) noexcept nogil:
    if not maximise:
        return normalise(weights, n, in_logs)
    cdef double best = -INFINITY
    cdef int i
    for i in range(n):
        best = max(best, weights[i])
    return best
