# instruction sets: all
"""A tree-shaped network in each class: exact likelihoods, and expected counts of all pairs of variables.

Pair counts are kept as second moments of indicator features. Feature 0 is the constant 1, and the others
stand for every state except each variable's commonest, so that a sparse row touches few of them. Moments
are a packed lower triangle.
"""
cimport cython
from libc.stdint cimport int32_t, int64_t

from pgmfast._kernels.columns cimport Columns, load_codes
from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec
from pgmfast._kernels.mixture cimport TILE, Part, by_row, vector_at
from pgmfast._kernels.mixture_pairs cimport packed
from pgmfast._kernels.tree_blanks cimport STRIP, TreeBlanks

import numpy as np


@cython.final
cdef class TreesPart(Part):
    """`parents` is (classes, variables), and `tables` is (classes, parent's state, all variables' states).

    `logs` are the tables' logarithms. A root's parent is -1, and its table is at parent's state 0.
    `features` has each state's feature, or 0 for the one left out; they rise with the states.
    """

    cdef Columns columns
    cdef const int64_t[::1] state_starts, features
    cdef const int64_t[:, ::1] parents
    cdef const double[:, :, ::1] logs
    cdef TreeBlanks blanks
    cdef Py_ssize_t n_variables, n_states, n_features, n_moments
    cdef int32_t* codes        # [variable][row of the tile], with 0 for a blank
    cdef int32_t* row_codes    # [row of the tile][variable], with -1 for a blank
    cdef int32_t n_blanks[TILE]
    cdef int64_t* active       # the features that one row may touch
    cdef pf_vec* moments       # [vector of classes][moment]
    cdef Py_ssize_t incomplete[TILE]  # the rows that have blanks
    cdef Py_ssize_t n_incomplete
    cdef double* marginals     # [class of the vector][state][row of the strip]
    cdef pf_vec* expectations  # [feature]

    def __init__(self, Columns columns, state_starts, features, parents, tables, logs):
        Part.__init__(self, len(parents))
        self.columns, self.state_starts, self.features = columns, state_starts, features
        self.parents, self.logs = parents, logs
        self.n_variables, self.n_states = len(state_starts) - 1, len(features)
        self.n_features = self.n_states - self.n_variables + 1
        self.n_moments = packed(self.n_features, 0)
        self.blanks = TreeBlanks(state_starts, features, parents, tables, logs)
        self.codes = <int32_t*> self.reserve(self.n_variables * TILE)
        self.row_codes = self.codes + self.n_variables * TILE
        self.active = <int64_t*> self.reserve(self.n_features + 1)
        self.moments = <pf_vec*> self.reserve(self.n_moments * self.n_padded)
        self.marginals = <double*> self.reserve(PF_WIDTH * self.n_states * STRIP)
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
        self.blanks.prepare()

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
        self.n_incomplete = 0
        for row in range(count):
            self.incomplete[self.n_incomplete] = row
            self.n_incomplete += self.n_blanks[row] > 0

    cdef inline Py_ssize_t load_strip(self, Py_ssize_t first) noexcept nogil:
        """Hand the next incomplete rows to `blanks`. Returns their number."""
        cdef Py_ssize_t count = min(<Py_ssize_t> STRIP, self.n_incomplete - first)
        self.blanks.load(self.row_codes, self.incomplete + first, count)
        return count

    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
        cdef Py_ssize_t k, first, i, size
        cdef double totals[STRIP]
        self.load(start, count)
        if self.n_incomplete < count:
            self.score_complete(scores)
        for first from 0 <= first < self.n_incomplete by STRIP:
            size = self.load_strip(first)
            for k in range(self.n_classes):
                self.blanks.collect(k, totals)
                for i in range(size):
                    scores[k * TILE + self.incomplete[first + i]] += totals[i]

    cdef void score_complete(self, double* scores) noexcept nogil:
        cdef Py_ssize_t k, v, parent, row
        cdef double sums[TILE]
        for k in range(self.n_classes):
            for row in range(TILE):
                sums[row] = 0
            for v in range(self.n_variables):
                parent = self.parents[k, v]
                add_table(
                    &self.logs[k, 0, self.state_starts[v]], self.n_states, self.card(parent), self.card(v),
                    self.codes + max(parent, 0) * TILE, self.codes + v * TILE, sums,
                )
            for row in range(TILE):
                scores[k * TILE + row] += 0.0 if self.n_blanks[row] else sums[row]

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        cdef double row_shares[TILE * PF_WIDTH]
        cdef Py_ssize_t k, row, first, n_active
        cdef pf_vec* moments
        for k from 0 <= k < self.n_classes by PF_WIDTH:
            by_row(shares + k * TILE, row_shares)
            moments = <pf_vec*> self.moments_of(k)
            for row in range(count):
                if not self.n_blanks[row]:
                    n_active = self.find_active(self.row_codes + row * self.n_variables)
                    add_moments(moments, self.active, n_active, vector_at(row_shares)[row], NULL)
            for first from 0 <= first < self.n_incomplete by STRIP:
                self.gather_strip(first, k, row_shares)

    cdef void gather_strip(self, Py_ssize_t first, Py_ssize_t k, const double* row_shares) noexcept nogil:
        """For a vector of classes, add the products of the features' expectations, and their covariances."""
        cdef Py_ssize_t lane, i, size = self.load_strip(first)
        cdef const Py_ssize_t* rows = self.incomplete + first
        cdef double totals[STRIP]
        cdef double* marginals
        cdef double share
        for lane in range(min(<Py_ssize_t> PF_WIDTH, self.n_classes - k)):
            marginals = self.marginals + lane * self.n_states * STRIP
            self.blanks.collect(k + lane, totals)
            self.blanks.distribute(k + lane, marginals)
            for i in range(size):
                share = row_shares[rows[i] * PF_WIDTH + lane]
                if share > 0 and self.blanks.n_joined[i]:
                    self.blanks.add_covariances(k + lane, i, marginals, share, self.moments_of(k + lane))
        for i in range(size):
            self.add_expectations(
                self.row_codes + rows[i] * self.n_variables, self.marginals + i,
                vector_at(row_shares)[rows[i]], <pf_vec*> self.moments_of(k),
            )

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

    cdef inline void add_expectations(
        self, const int32_t* codes, const double* marginals, pf_vec share, pf_vec* moments
    ) noexcept nogil:
        """Add a row's outer product of expected features, and the covariances within each of its blanks."""
        cdef Py_ssize_t i, v, state, lane, feature, sibling, n_active = self.find_active(codes)
        cdef pf_vec* expectations = self.expectations
        cdef pf_vec* line
        cdef double lanes[PF_WIDTH]
        for i in range(n_active):
            expectations[self.active[i]] = pf_splat(1)
        for v in range(self.n_variables):
            for state in range(self.state_starts[v], self.state_starts[v + 1] if codes[v] < 0 else 0):
                if feature := self.features[state]:
                    for lane in range(PF_WIDTH):
                        lanes[lane] = marginals[(lane * self.n_states + state) * STRIP]
                    expectations[feature], line = vector_at(lanes)[0], moments + packed(feature, 0)
                    line[feature] += share * expectations[feature]
                    for sibling in range(self.state_starts[v] - v + 1, feature + 1):
                        line[sibling] -= share * expectations[feature] * expectations[sibling]
        add_moments(moments, self.active, n_active, share, expectations)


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
