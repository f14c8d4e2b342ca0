# instruction sets: all
"""Counts of many overlapping tables, from one bitset of rows per state.

A table is a base scope and one extra variable. The rows of each cell of the base are found once, and then
every table on that base costs one AND and one population count per cell.
"""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from pgmfast._kernels.helpers cimport pf_popcount

import numpy as np


cdef extern from "overlap.h" nogil:
    enum: PF_CELLS_PER_HISTOGRAM
    uint64_t pf_overlap4(const uint64_t* bits, const uint64_t* four, int64_t stride, int64_t n_words)

MOST_CELLS = PF_CELLS_PER_HISTOGRAM

cdef enum:
    TILE = 512  # the most words of a bitset that are worked on at once
    HELD = 4    # cells of the base whose rows meet each bitset together

cdef struct Run:  # consecutive tables with one base, on one tile of the rows
    const uint64_t* bitsets
    Py_ssize_t stride, n_words
    const int64_t* first_bitset
    const int32_t* cards
    const uint8_t* complete
    const int32_t* base
    Py_ssize_t n_axes
    const int64_t* extras
    const int64_t* starts
    Py_ssize_t n_tables, base_cells
    double* counts
    uint64_t* held_rows
    Py_ssize_t n_held
    int64_t held_cells[HELD]
    uint64_t held_totals  # 16 bits each, as from pf_overlap4


def count_tables(const uint64_t[:, ::1] bitsets, const int64_t[::1] first_bitset, const uint8_t[::1] complete,
                 tables, const int64_t[::1] starts):
    """The flat counts of `tables`. The last bitset holds every row; `complete` variables have no blanks."""
    cdef const int32_t[::1] cards = tables.cards
    cdef const int32_t[:, ::1] bases = tables.bases
    cdef const int64_t[::1] base_of = tables.base_of, extras = tables.extras
    cdef Py_ssize_t n_tables = extras.shape[0], n_words = bitsets.shape[1], first, word = 0
    cdef Py_ssize_t n_tiles = max(1, (n_words + TILE - 1) // TILE)
    cdef Py_ssize_t tile_words = ((n_words + n_tiles - 1) // n_tiles + 7) // 8 * 8
    result = np.zeros(starts[n_tables])
    cdef double[::1] counts = result
    cdef uint64_t[::1] scratch = np.zeros((HELD + bases.shape[1]) * TILE + 8, np.uint64)
    cdef Run run
    run.stride, run.n_axes, run.n_held, run.held_totals = n_words, bases.shape[1], 0, 0
    run.first_bitset, run.cards, run.complete = &first_bitset[0], &cards[0], &complete[0]
    run.counts, run.held_rows = &counts[0], &scratch[-<size_t> &scratch[0] % 64 // 8]
    with nogil:
        while word < n_words:
            run.bitsets, run.n_words = &bitsets[0, word], min(tile_words, n_words - word)
            first = 0
            while first < n_tables:
                run.n_tables = 1
                while first + run.n_tables < n_tables and base_of[first + run.n_tables] == base_of[first]:
                    run.n_tables += 1
                run.base, run.extras, run.starts = &bases[base_of[first], 0], &extras[first], &starts[first]
                run.base_cells = (starts[first + 1] - starts[first]) // cards[extras[first]]
                split_rows(&run, 0, &bitsets[bitsets.shape[0] - 1, word], 0)
                count_held(&run)
                first += run.n_tables
            word += tile_words
    return result


cdef void split_rows(Run* run, Py_ssize_t axis, const uint64_t* rows, int64_t cell) noexcept nogil:
    """Split `rows`, which lie in `cell` of the axes before `axis`, into the cells of the whole base."""
    while axis < run.n_axes - 1 and run.cards[run.base[axis]] == 1 and run.complete[run.base[axis]]:
        axis += 1
    cdef Py_ssize_t variable = run.base[axis], n_states = run.cards[variable], state
    cdef const uint64_t* bits = run.bitsets + run.first_bitset[variable] * run.stride
    cdef bint last = axis == run.n_axes - 1
    cdef uint64_t* narrowed
    cdef uint64_t total
    for state in range(n_states):
        narrowed = run.held_rows + (run.n_held if last else HELD + axis) * TILE
        total = intersect(rows, bits + state * run.stride, narrowed, run.n_words)
        if total and not last:
            split_rows(run, axis + 1, narrowed, cell * n_states + state)
        elif total:
            run.held_cells[run.n_held] = cell * n_states + state
            run.held_totals += total << 16 * run.n_held
            run.n_held += 1
            if run.n_held == HELD:
                count_held(run)


cdef inline uint64_t intersect(const uint64_t* left, const uint64_t* right, uint64_t* out,
                               Py_ssize_t n_words) noexcept nogil:
    cdef uint64_t total = 0
    cdef Py_ssize_t word
    for word in range(n_words):
        out[word] = left[word] & right[word]
        total += pf_popcount(out[word])
    return total


cdef void count_held(Run* run) noexcept nogil:
    """Add the held cells of the base to every table. Without blanks, the last state has what remains."""
    cdef Py_ssize_t table, extra, state, n_counted, i
    cdef const uint64_t* bits
    cdef uint64_t remaining, shared
    cdef double* counts
    for table in range(run.n_tables if run.n_held else 0):
        extra, counts, remaining = run.extras[table], run.counts + run.starts[table], run.held_totals
        bits = run.bitsets + run.first_bitset[extra] * run.stride
        n_counted = run.cards[extra] - run.complete[extra]
        for state in range(run.cards[extra]):
            shared = remaining
            if state < n_counted:
                shared = pf_overlap4(bits + state * run.stride, run.held_rows, TILE, run.n_words)
            remaining -= shared
            for i in range(run.n_held):
                counts[run.held_cells[i]] += <int32_t> (shared >> 16 * i & 0xffff)
            counts += run.base_cells
    run.n_held = run.held_totals = 0
