# instruction sets: all
"""Exact inference over the blanks of a tree-shaped network, for a strip of rows at a time.

Every loop runs over the strip's rows, so each row may have its own blanks: an observed cell is a blank
whose other states are impossible. Messages are logarithms, as one state may fall any distance behind.
"""
cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_exp, pf_log, pf_lowest_bit
from pgmfast._kernels.mixture_pairs cimport packed

cdef double LOG_NEGLIGIBLE = -300  # beside the likeliest state; smaller terms would breed subnormal numbers
cdef double SAFE_CHANCE = 1e-100   # a table's row with no smaller entry cannot make such a term matter


@cython.final
cdef class TreeBlanks(Part):
    """The arguments are those of `TreesPart`."""

    def __init__(self, state_starts, features, parents, tables, logs):
        Part.__init__(self, len(parents))
        cdef Py_ssize_t d = len(state_starts) - 1, n_states = len(features), height = tables.shape[1]
        self.state_starts, self.features, self.parents = state_starts, features, parents
        self.tables, self.logs, self.n_variables, self.n_states = tables, logs, d, n_states
        self.orders = <int64_t*> self.reserve(self.n_classes * d)
        self.codes = <int32_t*> self.reserve((d + 1) * STRIP // 2) + STRIP
        self.blanks = <int64_t*> self.reserve(d + 1) + 1
        self.below = <double*> self.reserve((n_states + height) * STRIP)
        self.relative = self.below + n_states * STRIP
        # A tree's edges have the most cells when each variable is joined to the one with the most states.
        cdef Py_ssize_t n_cells = height * (n_states - height + 1)
        self.steps = <double*> self.reserve(n_cells * (STRIP + 1))
        self.row_steps = self.steps + n_cells * STRIP
        self.joined = <int64_t*> self.reserve((STRIP + 4) * d)
        self.step_starts = self.joined + STRIP * d
        self.tops, self.earlier = self.step_starts + d, self.step_starts + 2 * d
        self.latest = self.step_starts + 3 * d
        self.covariances = <double*> self.reserve(n_states * n_states)

    cdef void prepare(self) noexcept nogil:
        """Order each tree: every variable not yet placed goes in after its ancestors that are not."""
        cdef Py_ssize_t k, v, node, rank, first, n_placed
        cdef int64_t* placed_in = self.latest  # borrowed: 1 + the last class that placed the variable
        for k in range(self.n_classes):
            n_placed = k * self.n_variables
            for v in range(self.n_variables):
                node, first = v, n_placed
                while node >= 0 and placed_in[node] <= k:
                    placed_in[node] = k + 1
                    node, n_placed = self.parents[k, node], n_placed + 1
                node = v
                for rank in range(n_placed - 1, first - 1, -1):
                    self.orders[rank], node = node, self.parents[k, node]

    cdef void load(self, const int32_t* row_codes, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
        """Take `count` of the rows of a [row][variable] table as the strip."""
        cdef Py_ssize_t v, row
        cdef int32_t code
        cdef int64_t blanks
        for v in range(self.n_variables):
            blanks = 0
            for row in range(STRIP):
                code = row_codes[rows[row] * self.n_variables + v] if row < count else 0
                self.codes[v * STRIP + row] = code
                blanks |= <int64_t> (code < 0) << row
            self.blanks[v] = blanks

    cdef void collect(self, Py_ssize_t k, double* totals) noexcept nogil:
        """Sum the blanks out from the leaves up, leaving `steps`. `totals` get the rows' log-likelihoods."""
        cdef Py_ssize_t i, v, row, n_cells = 0
        for row in range(STRIP):
            totals[row] = 0
        for v in range(self.n_variables):
            if self.blanks[v]:
                self.step_starts[v] = n_cells
                n_cells += card(self, self.parents[k, v]) * card(self, v)
                enter_evidence(self, v)
        for i in range(self.n_variables - 1, -1, -1):
            v = self.orders[k * self.n_variables + i]
            if self.blanks[v]:
                send_sums(self, k, v, totals)
            else:
                send_observed(self, k, v, totals)

    cdef void distribute(self, Py_ssize_t k, double* marginals) noexcept nogil:
        """After `collect`, write the blanks' posteriors as [state][row], and list those that are `joined`."""
        cdef Py_ssize_t i, v, row
        cdef int64_t both
        for row in range(STRIP):
            self.n_joined[row] = 0
        for i in range(self.n_variables):
            v = self.orders[k * self.n_variables + i]
            if self.blanks[v]:
                find_marginals(self, self.parents[k, v], v, marginals)
            both = self.blanks[v] & self.blanks[self.parents[k, v]]
            while both:
                row, both = pf_lowest_bit(both), both & (both - 1)
                self.joined[row * self.n_variables + self.n_joined[row]] = v
                self.n_joined[row] += 1

    cdef void add_covariances(
        self, Py_ssize_t k, Py_ssize_t row, const double* marginals, double share, double* moments
    ) noexcept nogil:
        """After `distribute`, add the covariances between a row's different blanks to `moments`.

        An earlier blank is no descendant of v, so it is independent of v given v's parent.
        """
        cdef const int64_t* joined = self.joined + row * self.n_variables
        cdef Py_ssize_t i, v, parent, other
        for i in range(self.n_joined[row]):
            self.tops[self.parents[k, joined[i]]] = -1
        for i in range(self.n_joined[row]):
            v = joined[i]
            parent = self.parents[k, v]
            if self.tops[parent] < 0:
                self.tops[parent], self.latest[parent], self.earlier[parent] = parent, parent, -1
            self.tops[v] = self.tops[parent]
            other = self.earlier[v] = self.latest[self.tops[v]]
            self.latest[self.tops[v]] = v
            copy_row_steps(self, parent, v, row)
            while other >= 0:
                join(self, other, parent, v, marginals + row, share, moments)
                other = self.earlier[other]


cdef inline Py_ssize_t card(TreeBlanks tree, Py_ssize_t v) noexcept nogil:
    return 1 if v < 0 else tree.state_starts[v + 1] - tree.state_starts[v]


# Up the tree

cdef inline void enter_evidence(TreeBlanks tree, Py_ssize_t v) noexcept nogil:
    cdef const int32_t* codes = tree.codes + v * STRIP
    cdef double* below = tree.below + tree.state_starts[v] * STRIP
    cdef int32_t state
    cdef Py_ssize_t row
    for state in range(card(tree, v)):
        for row in range(STRIP):
            below[state * STRIP + row] = 0.0 if (codes[row] < 0) | (codes[row] == state) else -INFINITY


cdef inline void send_observed(TreeBlanks tree, Py_ssize_t k, Py_ssize_t v, double* totals) noexcept nogil:
    cdef Py_ssize_t source, row, parent = tree.parents[k, v], n_states = tree.n_states
    cdef const double* logs = &tree.logs[k, 0, tree.state_starts[v]]
    cdef const int32_t* codes = tree.codes + v * STRIP
    cdef const int32_t* parent_codes = tree.codes + parent * STRIP
    cdef double* below
    if not tree.blanks[parent]:
        for row in range(STRIP):
            totals[row] += logs[parent_codes[row] * n_states + codes[row]]
        return
    for source in range(card(tree, parent)):
        below = tree.below + (tree.state_starts[parent] + source) * STRIP
        for row in range(STRIP):
            below[row] += logs[source * n_states + codes[row]]


cdef inline void send_sums(TreeBlanks tree, Py_ssize_t k, Py_ssize_t v, double* totals) noexcept nogil:
    """Tell each state of v's parent what v's subtree says of it. They share their exponentials if safe."""
    cdef Py_ssize_t state, row, parent = tree.parents[k, v], first = tree.state_starts[v]
    cdef Py_ssize_t n_states = card(tree, v)
    cdef int32_t source
    cdef const int32_t* parent_codes = tree.codes + parent * STRIP
    cdef const double* below = tree.below + first * STRIP
    cdef const double* chances
    cdef double* steps
    cdef double* above
    cdef double peaks[STRIP]
    cdef double message[STRIP]
    cdef double least, chance
    exponentiate(below, NULL, n_states, tree.relative, peaks)
    for source in range(card(tree, parent)):
        chances, least = &tree.tables[k, source, first], 1
        steps = tree.steps + (tree.step_starts[v] + source * n_states) * STRIP
        for state in range(n_states):
            chance = chances[state]
            least = min(least, chance)
            for row in range(STRIP):
                steps[state * STRIP + row] = chance * tree.relative[state * STRIP + row]
        for row in range(STRIP):
            message[row] = peaks[row]
        if least < SAFE_CHANCE:
            exponentiate(below, &tree.logs[k, source, first], n_states, steps, message)
        normalise(steps, n_states, message)
        if tree.blanks[parent]:
            above = tree.below + (tree.state_starts[parent] + source) * STRIP
            for row in range(STRIP):
                above[row] += message[row]
        else:
            for row in range(STRIP):
                totals[row] += message[row] if parent_codes[row] == source else 0.0


cdef inline void exponentiate(
    const double* below, const double* logs, Py_ssize_t n_states, double* out, double* peaks
) noexcept nogil:
    """out = exp(below + logs - peaks), where `peaks` are set to each row's largest. `logs` may be NULL."""
    cdef Py_ssize_t state, row
    cdef double offset, exponent
    for row in range(STRIP):
        peaks[row] = -DBL_MAX
    for state in range(n_states):
        offset = logs[state] if logs else 0.0
        for row in range(STRIP):
            peaks[row] = max(peaks[row], below[state * STRIP + row] + offset)
    for state in range(n_states):
        offset = logs[state] if logs else 0.0
        for row in range(STRIP):
            exponent = below[state * STRIP + row] + offset - peaks[row]
            out[state * STRIP + row] = pf_exp(exponent if exponent > LOG_NEGLIGIBLE else -INFINITY)


cdef inline void normalise(double* steps, Py_ssize_t n_states, double* logs) noexcept nogil:
    """Divide each row's steps by their sum, and add its logarithm to `logs`."""
    cdef Py_ssize_t state, row
    cdef double sums[STRIP]
    for row in range(STRIP):
        sums[row] = 0
    for state in range(n_states):
        for row in range(STRIP):
            sums[row] += steps[state * STRIP + row]
    for row in range(STRIP):
        logs[row] += pf_log(sums[row])
        sums[row] = 1 / sums[row] if sums[row] > 0 else 0.0
    for state in range(n_states):
        for row in range(STRIP):
            steps[state * STRIP + row] *= sums[row]


# Down the tree

cdef inline void find_marginals(
    TreeBlanks tree, Py_ssize_t parent, Py_ssize_t v, double* marginals
) noexcept nogil:
    cdef Py_ssize_t state, row, n_states = card(tree, v)
    cdef int32_t source
    cdef const int32_t* parent_codes = tree.codes + parent * STRIP
    cdef const double* steps = tree.steps + tree.step_starts[v] * STRIP
    cdef double* own = marginals + tree.state_starts[v] * STRIP
    cdef double chances[STRIP]
    for row in range(n_states * STRIP):
        own[row] = 0
    for source in range(card(tree, parent)):
        if tree.blanks[parent]:
            for row in range(STRIP):
                chances[row] = marginals[(tree.state_starts[parent] + source) * STRIP + row]
        else:
            for row in range(STRIP):
                chances[row] = parent_codes[row] == source
        for state in range(n_states):
            for row in range(STRIP):
                own[state * STRIP + row] += chances[row] * steps[(source * n_states + state) * STRIP + row]


cdef inline void copy_row_steps(
    TreeBlanks tree, Py_ssize_t parent, Py_ssize_t v, Py_ssize_t row
) noexcept nogil:
    cdef const double* steps = tree.steps + tree.step_starts[v] * STRIP + row
    cdef Py_ssize_t cell
    for cell in range(card(tree, parent) * card(tree, v)):
        tree.row_steps[cell] = steps[cell * STRIP]


cdef inline void join(
    TreeBlanks tree, Py_ssize_t other, Py_ssize_t parent, Py_ssize_t v, const double* marginals, double share,
    double* moments,
) noexcept nogil:
    """Find v's covariances with `other` from its parent's. One class's `moments` lie a vector apart."""
    cdef Py_ssize_t a, b, source, n_states = card(tree, v), first = tree.state_starts[v]
    cdef const double* steps
    cdef double* line
    cdef double with_source
    for a in range(tree.state_starts[other], tree.state_starts[other + 1]):
        line = tree.covariances + a * tree.n_states
        if other == parent:
            steps = tree.row_steps + (a - tree.state_starts[parent]) * n_states
            for b in range(n_states):
                line[first + b] = marginals[a * STRIP] * (steps[b] - marginals[(first + b) * STRIP])
        else:
            for b in range(n_states):
                line[first + b] = 0
            for source in range(card(tree, parent)):
                steps = tree.row_steps + source * n_states
                with_source = line[tree.state_starts[parent] + source]
                for b in range(n_states):
                    line[first + b] += with_source * steps[b]
        for b in range(first, first + n_states):
            tree.covariances[b * tree.n_states + a] = line[b]
            if tree.features[a] and tree.features[b]:
                moments[packed(tree.features[a], tree.features[b]) * PF_WIDTH] += share * line[b]
