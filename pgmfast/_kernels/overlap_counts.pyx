# instruction sets: all
"""Counts of many overlapping tables, from one bitset of rows per state.

A table is a base scope and one extra variable. The rows of each cell of the base are found once, and then
every table on that base costs one AND and one population count per cell.
"""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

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
    const uint64_t* all_rows
    Py_ssize_t stride, n_words
    double weight  # of each bit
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


def count_tables(const uint64_t[:, ::1] bitsets, const int64_t[::1] first_bitset, const uint8_t[::1] complete,
                 const int64_t[::1] section_ends, const double[::1] section_weights, tables,
                 const int64_t[::1] starts):
    """The flat counts of `tables`. The last bitset holds every row; `complete` variables have no blanks.

    The words are cut into sections, at multiples of 8, and all bits of a section have one weight.
    """
    cdef const int32_t[::1] cards = tables.cards
    cdef const int32_t[:, ::1] bases = tables.bases
    cdef const int64_t[::1] base_of = tables.base_of, extras = tables.extras
    cdef Py_ssize_t n_tables = extras.shape[0], first, word = 0, section = 0, n_left, n_tiles
    result = np.zeros(starts[n_tables])
    cdef double[::1] counts = result
    cdef uint64_t[::1] scratch = np.zeros((HELD + bases.shape[1]) * TILE + 8, np.uint64)
    cdef Run run
    run.stride, run.n_axes, run.n_held = bitsets.shape[1], bases.shape[1], 0
    run.first_bitset, run.cards, run.complete = &first_bitset[0], &cards[0], &complete[0]
    run.counts, run.held_rows = &counts[0], &scratch[-<size_t> &scratch[0] % 64 // 8]
    with nogil:
        while word < run.stride:
            while word == section_ends[section]:
                section += 1
            n_left = section_ends[section] - word
            n_tiles = (n_left + TILE - 1) // TILE
            run.n_words, run.weight = (n_left // n_tiles + 7) // 8 * 8, section_weights[section]
            run.bitsets, run.all_rows = &bitsets[0, word], &bitsets[bitsets.shape[0] - 1, word]
            first = 0
            while first < n_tables:
                run.n_tables = 1
                while first + run.n_tables < n_tables and base_of[first + run.n_tables] == base_of[first]:
                    run.n_tables += 1
                run.base, run.extras, run.starts = &bases[base_of[first], 0], &extras[first], &starts[first]
                run.base_cells = (starts[first + 1] - starts[first]) // cards[extras[first]]
                split_rows(&run, 0, run.all_rows, 0)
                count_held(&run)
                first += run.n_tables
            word += run.n_words
    return result


cdef void split_rows(Run* run, Py_ssize_t axis, const uint64_t* rows, int64_t cell) noexcept nogil:
    """Split `rows`, which lie in `cell` of the axes before `axis`, into the cells of the whole base."""
    while axis < run.n_axes - 1 and run.cards[run.base[axis]] == 1 and run.complete[run.base[axis]]:
        axis += 1
    cdef Py_ssize_t variable = run.base[axis], n_states = run.cards[variable], state
    cdef const uint64_t* bits = run.bitsets + run.first_bitset[variable] * run.stride
    cdef bint last = axis == run.n_axes - 1
    cdef uint64_t* narrowed
    for state in range(n_states):
        narrowed = run.held_rows + (run.n_held if last else HELD + axis) * TILE
        if not intersect(rows, bits + state * run.stride, narrowed, run.n_words):
            continue
        if not last:
            split_rows(run, axis + 1, narrowed, cell * n_states + state)
        else:
            run.held_cells[run.n_held] = cell * n_states + state
            run.n_held += 1
            if run.n_held == HELD:
                count_held(run)


cdef inline bint intersect(const uint64_t* left, const uint64_t* right, uint64_t* out,
                           Py_ssize_t n_words) noexcept nogil:
    """Writes the rows that are in both, and says whether there are any."""
    cdef uint64_t occupied = 0
    cdef Py_ssize_t word
    for word in range(n_words):
        out[word] = left[word] & right[word]
        occupied |= out[word]
    return occupied != 0


cdef void count_held(Run* run) noexcept nogil:
    """Add the held cells of the base to every table. Without blanks, the last state has what remains."""
    cdef Py_ssize_t table, extra, state, n_counted, i
    cdef const uint64_t* bits
    cdef uint64_t totals, remaining, shared  # four counts of 16 bits each
    cdef double* counts
    if not run.n_held:
        return
    totals = pf_overlap4(run.all_rows, run.held_rows, TILE, run.n_words)
    for table in range(run.n_tables):
        extra, counts, remaining = run.extras[table], run.counts + run.starts[table], totals
        bits = run.bitsets + run.first_bitset[extra] * run.stride
        n_counted = run.cards[extra] - run.complete[extra]
        for state in range(run.cards[extra]):
            shared = remaining
            if state < n_counted:
                shared = pf_overlap4(bits + state * run.stride, run.held_rows, TILE, run.n_words)
            remaining -= shared
            for i in range(run.n_held):
                counts[run.held_cells[i]] += run.weight * <int32_t> (shared >> 16 * i & 0xffff)
            counts += run.base_cells
    run.n_held = 0
