# instruction sets: all
"""A tree-shaped network in each class: exact likelihoods, and expected counts of all pairs of variables.

Pair counts are kept as second moments of indicator features. Feature 0 is the constant 1, and the others
stand for every state except each variable's commonest, so that a sparse row touches few of them. Moments
are a packed lower triangle.
"""
cimport cython
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int32_t, int64_t

from pgmfast._kernels.columns cimport Columns, load_codes
from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec
from pgmfast._kernels.mixture cimport TILE, Part, by_row, vector_at
from pgmfast._kernels.mixture_pairs cimport packed

import numpy as np

cdef double UNSEEN = 1e-18  # a class with less of a row's weight than this cannot change a rounded count


@cython.final
cdef class TreesPart(Part):
    """`parents` is (classes, variables), and `logs` is (classes, parent's state, all variables' states).

    A root's parent is -1, and its table is at parent's state 0. `features` has each state's feature, or
    0 for the one left out; they rise with the states.
    """

    cdef Columns columns
    cdef const int64_t[::1] state_starts, features
    cdef const int64_t[:, ::1] parents
    cdef const double[:, :, ::1] logs
    cdef int64_t* orders       # [class][rank]: the variables, parents first
    cdef Py_ssize_t n_variables, n_states, n_features, n_moments
    cdef int32_t* codes        # [variable][row of the tile], with 0 for a blank
    cdef int32_t* row_codes    # [row of the tile][variable], with -1 for a blank
    cdef int32_t n_blanks[TILE]
    cdef int64_t* active       # the features that one row may touch
    cdef pf_vec* moments       # [vector of classes][moment]
    # Inference in one row and class; all are indexed by state.
    cdef double* below         # ln P(what is observed in the subtree | the state)
    cdef double* marginals
    cdef double* steps         # like `logs` for one class: P(state | the parent's state, what is observed)
    cdef double* covariances   # [state][state], between blanks that are joined through blanks
    cdef int64_t* tops         # [variable]: the highest blank to which it is so joined
    cdef int64_t* earlier      # [variable]: the blank before it with the same top, or -1
    cdef int64_t* latest       # [top]: the last such blank so far
    cdef pf_vec* expectations  # [feature]

    def __init__(self, Columns columns, state_starts, features, parents, logs):
        Part.__init__(self, len(parents))
        self.columns, self.state_starts, self.features = columns, state_starts, features
        self.parents, self.logs = parents, logs
        self.n_variables, self.n_states = len(state_starts) - 1, len(features)
        self.n_features = self.n_states - self.n_variables + 1
        self.n_moments = packed(self.n_features, 0)
        self.orders = <int64_t*> self.reserve(self.n_classes * self.n_variables)
        self.codes = <int32_t*> self.reserve(self.n_variables * TILE)
        self.row_codes = self.codes + self.n_variables * TILE
        self.active = <int64_t*> self.reserve(self.n_features + 1)
        self.moments = <pf_vec*> self.reserve(self.n_moments * self.n_padded)
        self.below = <double*> self.reserve(2 * self.n_states)
        self.marginals = self.below + self.n_states
        self.steps = <double*> self.reserve(self.n_states * logs.shape[1])
        self.covariances = <double*> self.reserve(self.n_states * self.n_states)
        self.tops = <int64_t*> self.reserve(3 * self.n_variables)
        self.earlier, self.latest = self.tops + self.n_variables, self.tops + 2 * self.n_variables
        self.expectations = <pf_vec*> self.reserve(self.n_features * PF_WIDTH)

    def statistics(self):
        """The expected moments, as (classes, moments)."""
        cdef Py_ssize_t k, i
        result = np.empty((self.n_classes, self.n_moments))
        cdef double[:, ::1] out = result
        with nogil:
            for k in range(self.n_classes):
                for i in range(self.n_moments):
                    out[k, i] = self.moments_of(k)[i * PF_WIDTH]
        return result

    cdef inline double* moments_of(self, Py_ssize_t k) noexcept nogil:
        """One class's first moment; the others follow a vector apart."""
        return <double*> (self.moments + k // PF_WIDTH * self.n_moments) + k % PF_WIDTH

    cdef inline Py_ssize_t card(self, Py_ssize_t v) noexcept nogil:
        return 1 if v < 0 else self.state_starts[v + 1] - self.state_starts[v]

    cdef void prepare(self) noexcept nogil:
        """Order each tree: every variable not yet placed goes in after its ancestors that are not."""
        cdef Py_ssize_t k, v, node, rank, first, n_placed
        cdef int64_t* placed_in = self.tops  # borrowed: 1 + the last class that placed the variable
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

    cdef void load(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t v, row, d = self.n_variables
        cdef int32_t* codes
        for row in range(TILE):
            self.n_blanks[row] = 0
        for v in range(d):
            codes = self.codes + v * TILE
            load_codes(&self.columns.at[v], start, count, codes)
            for row in range(count):
                self.row_codes[row * d + v] = codes[row]
            for row in range(TILE):
                self.n_blanks[row] += codes[row] < 0
                codes[row] = max(codes[row], 0)

    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
        cdef Py_ssize_t k, v, parent, row
        cdef double sums[TILE]
        self.load(start, count)
        for k in range(self.n_classes):
            for row in range(TILE):
                sums[row] = 0
            for v in range(self.n_variables):
                parent = self.parents[k, v]
                add_table(
                    &self.logs[k, 0, self.state_starts[v]], self.n_states, self.card(parent), self.card(v),
                    self.codes + max(parent, 0) * TILE, self.codes + v * TILE, sums,
                )
            for row in range(count):
                if self.n_blanks[row]:
                    sums[row] = self.collect(self.row_codes + row * self.n_variables, k)
            for row in range(TILE):
                scores[k * TILE + row] += sums[row]

    cdef double collect(self, const int32_t* codes, Py_ssize_t k) noexcept nogil:
        """Sum the blanks out from the leaves up, leaving `steps`. Returns the row's log-likelihood."""
        cdef Py_ssize_t i, v, parent, state
        cdef const double* table
        cdef double total = 0
        for i in range(self.n_states):
            self.below[i] = 0
        for i in range(self.n_variables - 1, -1, -1):
            v = self.orders[k * self.n_variables + i]
            parent, table = self.parents[k, v], &self.logs[k, 0, self.state_starts[v]]
            if parent < 0 or codes[parent] >= 0:
                state = 0 if parent < 0 else codes[parent]
                total += self.message(v, codes[v], table + state * self.n_states, 0)
            else:
                for state in range(self.card(parent)):
                    self.below[self.state_starts[parent] + state] += self.message(
                        v, codes[v], table + state * self.n_states, state
                    )
        return total

    cdef inline double* step(self, Py_ssize_t v, Py_ssize_t parent_state) noexcept nogil:
        return self.steps + parent_state * self.n_states + self.state_starts[v]

    cdef inline double message(
        self, Py_ssize_t v, int32_t code, const double* logs, Py_ssize_t parent_state
    ) noexcept nogil:
        """What v's subtree says of one state of its parent, for which `logs` is the row of v's table."""
        if code >= 0:
            return logs[code]
        cdef Py_ssize_t state, card = self.card(v)
        cdef const double* below = self.below + self.state_starts[v]
        cdef double* step = self.step(v, parent_state)
        cdef double peak = -INFINITY, total = 0
        for state in range(card):
            peak = max(peak, logs[state] + below[state])
        for state in range(card):
            step[state] = exp(logs[state] + below[state] - peak) if peak > -INFINITY else 1.0
            total += step[state]
        for state in range(card):
            step[state] /= total
        return peak + log(total)

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        cdef double row_shares[TILE * PF_WIDTH]
        cdef Py_ssize_t k, row, n_active
        cdef const int32_t* codes
        cdef pf_vec* moments
        for k from 0 <= k < self.n_classes by PF_WIDTH:
            by_row(shares + k * TILE, row_shares)
            moments = <pf_vec*> self.moments_of(k)
            for row in range(count):
                codes = self.row_codes + row * self.n_variables
                n_active = self.find_active(codes)
                if self.n_blanks[row]:
                    self.expect_features(codes, k, row_shares + row * PF_WIDTH, n_active)
                    add_moments(moments, self.active, n_active, vector_at(row_shares)[row], self.expectations)
                else:
                    add_moments(moments, self.active, n_active, vector_at(row_shares)[row], NULL)

    cdef inline Py_ssize_t find_active(self, const int32_t* codes) noexcept nogil:
        cdef Py_ssize_t v, state, first, n_active = 1
        cdef int64_t* active = self.active
        for v in range(self.n_variables):
            first = self.state_starts[v]
            if codes[v] >= 0:
                active[n_active] = self.features[first + codes[v]]
                n_active += active[n_active] > 0
                continue
            for state in range(first, self.state_starts[v + 1]):
                active[n_active] = self.features[state]
                n_active += active[n_active] > 0
        return n_active

    cdef void expect_features(
        self, const int32_t* codes, Py_ssize_t k, const double* shares, Py_ssize_t n_active
    ) noexcept nogil:
        """Find the features' `expectations` in a vector of classes, and add their covariances."""
        cdef Py_ssize_t i, lane
        cdef double largest = 0
        for i in range(n_active):
            self.expectations[self.active[i]] = pf_splat(1)
        for lane in range(PF_WIDTH):
            largest = max(largest, shares[lane])
        for lane in range(PF_WIDTH):
            if shares[lane] > largest * UNSEEN:
                self.collect(codes, k + lane)
                self.distribute(codes, k + lane, shares[lane])
        self.expectations[0] = pf_splat(1)

    cdef void distribute(self, const int32_t* codes, Py_ssize_t k, double share) noexcept nogil:
        """Go down the tree, finding each blank's marginal and its covariance with the blanks before it."""
        cdef Py_ssize_t i, v, parent, state, other, first
        for i in range(self.n_variables):
            v = self.orders[k * self.n_variables + i]
            if codes[v] >= 0:
                continue
            parent, first = self.parents[k, v], self.state_starts[v]
            if parent < 0 or codes[parent] >= 0:
                self.tops[v], self.latest[v] = v, -1
                for state in range(self.card(v)):
                    self.marginals[first + state] = self.step(v, 0)[state]
            else:
                self.tops[v] = self.tops[parent]
                self.pass_down(self.marginals, parent, v)
            self.earlier[v], self.latest[self.tops[v]] = self.latest[self.tops[v]], v
            for state in range(first, first + self.card(v)):
                (<double*> &self.expectations[self.features[state]])[k % PF_WIDTH] = self.marginals[state]
                for other in range(first, state + 1):
                    self.covariances[other * self.n_states + state] = self.marginals[state] * (
                        (state == other) - self.marginals[other]
                    )
                    self.add_covariance(other, state, k, share)
            self.join_earlier(v, parent, k, share)

    cdef inline void join_earlier(
        self, Py_ssize_t v, Py_ssize_t parent, Py_ssize_t k, double share
    ) noexcept nogil:
        """An earlier blank is no descendant of v, so it is independent of v given v's parent."""
        cdef Py_ssize_t other, state, u = self.earlier[v]
        while u >= 0:
            for other in range(self.state_starts[u], self.state_starts[u + 1]):
                self.pass_down(self.covariances + other * self.n_states, parent, v)
                for state in range(self.state_starts[v], self.state_starts[v + 1]):
                    self.add_covariance(other, state, k, share)
            u = self.earlier[u]

    cdef inline void pass_down(self, double* by_state, Py_ssize_t parent, Py_ssize_t v) noexcept nogil:
        cdef Py_ssize_t state, source
        cdef double total
        for state in range(self.card(v)):
            total = 0
            for source in range(self.card(parent)):
                total += by_state[self.state_starts[parent] + source] * self.step(v, source)[state]
            by_state[self.state_starts[v] + state] = total

    cdef inline void add_covariance(
        self, Py_ssize_t a, Py_ssize_t b, Py_ssize_t k, double share
    ) noexcept nogil:
        """Mirror the covariance of two states, and add it to the moments if both are features."""
        cdef double covariance = self.covariances[a * self.n_states + b]
        self.covariances[b * self.n_states + a] = covariance
        if self.features[a] and self.features[b]:
            self.moments_of(k)[packed(self.features[a], self.features[b]) * PF_WIDTH] += share * covariance


cdef inline void add_table(
    const double* logs, Py_ssize_t row_length, Py_ssize_t n_parent_states, Py_ssize_t n_states,
    const int32_t* parent_codes, const int32_t* codes, double* sums,
) noexcept nogil:
    cdef Py_ssize_t row, stride = row_length if n_parent_states > 1 else 0
    cdef double off_off, off_on, on_off, on_on, if_off, if_on
    if n_states == 2 and n_parent_states == 2:  # choices vectorise, where look-ups do not
        off_off, off_on, on_off, on_on = logs[0], logs[1], logs[stride], logs[stride + 1]
        for row in range(TILE):
            if_off, if_on = off_on if codes[row] else off_off, on_on if codes[row] else on_off
            sums[row] += if_on if parent_codes[row] else if_off
    else:
        for row in range(TILE):
            sums[row] += logs[parent_codes[row] * stride + codes[row]]


cdef inline void add_moments(
    pf_vec* moments, const int64_t* active, Py_ssize_t n_active, pf_vec share, const pf_vec* expectations
) noexcept nogil:
    """Add the outer product of the active features, which are all 1 if `expectations` is NULL."""
    cdef Py_ssize_t a, b
    cdef pf_vec* line
    cdef pf_vec scaled
    for a in range(n_active):
        line = moments + packed(active[a], 0)
        if expectations:
            scaled = share * expectations[active[a]]
            for b in range(a + 1):
                line[active[b]] += scaled * expectations[active[b]]
        else:
            for b in range(a + 1):
                line[active[b]] += share
