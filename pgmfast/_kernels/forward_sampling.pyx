# instruction sets: all
"""Draws rows of a directed graph: a tile of rows at a time, each variable after its parents.

A state is the number of its row's cumulative probabilities that a 31-bit random number passes. Those are
stored by state and then by row, so that one comparison serves a whole tile.
"""
import numpy as np

from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from pgmfast._kernels.columns cimport Column, Columns, load_codes, set_code
from pgmfast._kernels.helpers cimport pf_rng_lanes, pf_rng_lanes_bits, pf_rng_lanes_seed


cdef extern from "lookup.h" nogil:
    enum: PF_LOOKUP_STEP, PF_LOOKUP_PADDING
    void pf_count_passed(
        const int32_t* table, int64_t size, const int32_t* index, const int32_t* draws, int32_t* passed,
        int64_t count,
    )

cdef enum:
    TILE = 1024
    MOST_STATES_SCANNED = 24  # past this, bisection is faster

TILE_ROWS = TILE


cdef class ForwardSampler:
    cdef const int32_t[::1] cards, scope_variables
    cdef const int64_t[::1] scope_starts, table_starts, order
    cdef int32_t[::1] thresholds

    def __init__(self, graph, const double[::1] values, const int64_t[::1] order):
        cdef Py_ssize_t variable, card, n_rows, row, state, start
        cdef double total, cumulative
        self.cards, self.scope_variables, self.order = graph.cards, graph.scope_variables, order
        self.scope_starts, self.table_starts = graph.scope_starts, graph.table_starts
        self.thresholds = np.zeros(graph.n_cells + PF_LOOKUP_PADDING, np.int32)
        for variable in range(order.shape[0]):
            card, start = self.cards[variable], self.table_starts[variable]
            n_rows = (self.table_starts[variable + 1] - start) // card
            for row in range(n_rows):
                total = cumulative = 0
                for state in range(card):
                    total += values[start + row * card + state]
                for state in range(card):
                    cumulative += values[start + row * card + state]
                    self.thresholds[start + state * n_rows + row] = (
                        <int64_t> (cumulative / total * 2147483648.0 + 0.5) - 1
                    )

    def draw(self, Columns out, uint64_t seed, Py_ssize_t start, Py_ssize_t stop):
        """Fill these rows of `out`; `start` is a multiple of TILE_ROWS."""
        cdef pf_rng_lanes rng
        cdef Py_ssize_t step
        with nogil:
            while start < stop:
                pf_rng_lanes_seed(&rng, seed, start // TILE)
                for step in range(self.order.shape[0]):
                    self.draw_tile(self.order[step], out.at, start, min(<Py_ssize_t> TILE, stop - start), &rng)
                start += TILE

    cdef void draw_tile(
        self, Py_ssize_t variable, const Column* columns, Py_ssize_t start, Py_ssize_t count, pf_rng_lanes* rng
    ) noexcept nogil:
        cdef int32_t[TILE] rows, draws, codes
        cdef Py_ssize_t padded = (count + PF_LOOKUP_STEP - 1) // PF_LOOKUP_STEP * PF_LOOKUP_STEP
        cdef Py_ssize_t card = self.cards[variable], n_rows = 1, edge, i, state
        cdef const int32_t* thresholds = &self.thresholds[self.table_starts[variable]]
        cdef int32_t parent, parent_card
        memset(rows, 0, padded * sizeof(int32_t))
        for edge in range(self.scope_starts[variable], self.scope_starts[variable + 1] - 1):
            parent = self.scope_variables[edge]
            parent_card = self.cards[parent]
            n_rows *= parent_card
            load_codes(&columns[parent], start, count, codes)
            for i in range(count):
                rows[i] = rows[i] * parent_card + codes[i]
        random_31_bits(rng, draws, padded)
        if card <= MOST_STATES_SCANNED:
            memset(codes, 0, padded * sizeof(int32_t))
            for state in range(card - 1):
                pf_count_passed(thresholds + state * n_rows, n_rows, rows, draws, codes, padded)
            narrow(codes, <int8_t*> columns[variable].codes + start, count)
        else:
            for i in range(count):
                set_code(&columns[variable], start + i, bisect(thresholds + rows[i], n_rows, card, draws[i]))


cdef inline void random_31_bits(pf_rng_lanes* rng, int32_t* out, Py_ssize_t count) noexcept nogil:
    cdef uint64_t[TILE] bits
    cdef pf_rng_lanes local = rng[0]  # a copy can stay in registers
    cdef Py_ssize_t i
    for i in range(count // 16):
        pf_rng_lanes_bits(&local, bits + 8 * i)
    rng[0] = local
    memcpy(out, bits, count * sizeof(int32_t))
    for i in range(count):
        out[i] &= 0x7fffffff


cdef inline void narrow(const int32_t* codes, int8_t* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = <int8_t> codes[i]


cdef inline int32_t bisect(
    const int32_t* thresholds, Py_ssize_t stride, Py_ssize_t card, int32_t draw
) noexcept nogil:
    cdef Py_ssize_t low = 0, half
    while card > 1:
        half = card // 2
        low += half if draw > thresholds[(low + half - 1) * stride] else 0
        card -= half
    return low
