# instruction sets: all
"""Counts of many tables in one sweep over the rows, a cache-sized block at a time.

A small table without weights is counted on bit planes (one bit per row and state): a cell is an AND and a
population count over 64 rows at once. Any other is a histogram of cell indices.
"""
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from pgmfast._kernels.columns cimport Column, Columns, load_codes
from pgmfast._kernels.helpers cimport pf_popcount

import numpy as np


cdef extern from "match.h" nogil:
    uint64_t pf_match_bytes(const int8_t* bytes, int8_t value)
    void __builtin_prefetch(const void* address, int write, int locality)

cdef enum:
    BLOCK = 4096  # rows
    WORDS = BLOCK // 64
    MOST_PLANE_CELLS = 256  # beyond this a histogram is quicker
    MOST_PLANE_AXES = 8
    FEWEST_PLANE_ROWS = 512
    COPIES = 4  # of a small histogram, so that a run of equal cells does not wait on one addition
    MOST_COPIED_CELLS = 256

cdef enum Method:
    SKIP, PLANES, HISTOGRAM

cdef struct Table:
    const int32_t* variables
    Py_ssize_t n_axes, n_cells
    double* counts

cdef struct Block:
    const Column* columns
    const int32_t* cards
    const double* weights  # NULL for weights of 1
    uint64_t* planes
    const int64_t* first_plane  # of each variable; -1 where it has none
    Py_ssize_t start, n_rows


def add_counts(graph, Columns columns, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop,
               double[::1] counts):
    """Add rows start..stop to each scope's table, leaving out those with a blank in the scope."""
    cdef const int32_t[::1] cards = graph.cards, variables = graph.scope_variables
    cdef const int64_t[::1] scope_starts = graph.scope_starts, table_starts = graph.table_starts
    cdef Py_ssize_t n_tables = graph.n_factors, n_planes = 0, t, axis, v
    cdef int8_t[::1] methods = np.empty(n_tables, np.int8)
    cdef int64_t[::1] first_plane = np.full(columns.n_columns + 1, -1, np.int64)
    cdef bint allow_planes = weights is None and stop - start >= FEWEST_PLANE_ROWS
    cdef Table table
    if stop <= start:
        return

    for t in range(n_tables):
        table = table_at(t, variables, scope_starts, table_starts, counts)
        methods[t] = choose_method(&table, columns.at, allow_planes)
        for axis in range(table.n_axes if methods[t] == PLANES else 0):
            v = table.variables[axis]
            if first_plane[v] < 0:
                first_plane[v] = n_planes
                n_planes += cards[v]

    cdef uint64_t[::1] planes = np.empty(n_planes * WORDS + 9, np.uint64)
    cdef size_t to_cache_line = (64 - <size_t> &planes[0] % 64) // 8
    cdef Block block = Block(columns.at, NULL, NULL, &planes[to_cache_line], &first_plane[0], start, 0)
    if cards.shape[0]:
        block.cards = &cards[0]
    if weights is not None:
        block.weights = &weights[0]
    with nogil:
        while block.start < stop:
            block.n_rows = min(<Py_ssize_t> BLOCK, stop - block.start)
            for v in range(columns.n_columns):
                if first_plane[v] >= 0:
                    fill_planes(&block, v)
            for t in range(n_tables):
                table = table_at(t, variables, scope_starts, table_starts, counts)
                if table.n_axes and block.start + 2 * BLOCK <= stop:
                    fetch_next_block(&block, table.variables[table.n_axes - 1])
                if methods[t] == PLANES:
                    count_planes(&block, &table, 0, NULL, table.counts, table.n_cells)
                elif methods[t] == HISTOGRAM:
                    count_histogram(&block, &table)
            block.start += BLOCK


cdef inline Table table_at(Py_ssize_t t, const int32_t[::1] variables, const int64_t[::1] scope_starts,
                           const int64_t[::1] table_starts, double[::1] counts) noexcept nogil:
    cdef Py_ssize_t n_axes = scope_starts[t + 1] - scope_starts[t]
    cdef Table table = Table(NULL, n_axes, table_starts[t + 1] - table_starts[t], &counts[table_starts[t]])
    if n_axes:
        table.variables = &variables[scope_starts[t]]
    return table


cdef Method choose_method(const Table* table, const Column* columns, bint allow_planes) noexcept nogil:
    cdef Py_ssize_t axis
    for axis in range(table.n_axes):
        if not columns[table.variables[axis]].codes:
            return SKIP
        allow_planes &= columns[table.variables[axis]].width == 1
    if allow_planes and 0 < table.n_axes <= MOST_PLANE_AXES and table.n_cells <= MOST_PLANE_CELLS:
        return PLANES
    return HISTOGRAM


cdef inline void fetch_next_block(const Block* block, Py_ssize_t variable) noexcept nogil:
    """Counting waits on memory, so load a column while this block's tables are counted."""
    cdef const Column* column = block.columns + variable
    cdef Py_ssize_t line
    for line in range(column.width * BLOCK // 64):
        __builtin_prefetch(<char*> column.codes + column.width * (block.start + BLOCK) + 64 * line, 0, 2)


cdef void fill_planes(const Block* block, Py_ssize_t variable) noexcept nogil:
    cdef const int8_t* codes = <const int8_t*> block.columns[variable].codes + block.start
    cdef uint64_t* plane = block.planes + block.first_plane[variable] * WORDS
    cdef int8_t padded[BLOCK]
    cdef Py_ssize_t state, word
    if block.n_rows < BLOCK:
        memset(padded, -1, BLOCK)
        memcpy(padded, codes, block.n_rows)
        codes = padded
    for state in range(block.cards[variable]):
        for word in range(WORDS):
            plane[word] = pf_match_bytes(codes + 64 * word, <int8_t> state) if state < 128 else 0
        plane += WORDS


cdef void count_planes(const Block* block, const Table* table, Py_ssize_t axis, const uint64_t* chosen,
                       double* counts, Py_ssize_t n_cells) noexcept nogil:
    """Count the sub-table from `axis` on, over the `chosen` rows (all, at the first axis)."""
    cdef Py_ssize_t variable = table.variables[axis], n_states = block.cards[variable], state, word
    cdef Py_ssize_t stride = n_cells // n_states
    cdef const uint64_t* plane = block.planes + block.first_plane[variable] * WORDS
    cdef const uint64_t* rows
    cdef uint64_t narrowed[WORDS]
    cdef uint64_t occupied
    cdef int64_t total
    for state in range(n_states):
        rows = chosen if chosen else plane
        if axis == table.n_axes - 1:
            total = 0
            for word in range(WORDS):
                total += pf_popcount(rows[word] & plane[word])
            counts[state] += total
        else:
            occupied = 0
            for word in range(WORDS):
                narrowed[word] = rows[word] & plane[word]
                occupied |= narrowed[word]
            if occupied:
                count_planes(block, table, axis + 1, narrowed, counts + state * stride, stride)
        plane += WORDS


cdef void find_cells(const Block* block, const Table* table, uint32_t* cells) noexcept nogil:
    """Each row's cell, or `n_cells` if the row has a blank in the scope."""
    cdef int32_t codes[BLOCK]
    cdef uint32_t blank = <uint32_t> table.n_cells, n_states
    cdef Py_ssize_t n_rows = block.n_rows, axis, i
    memset(cells, 0, n_rows * sizeof(uint32_t))
    for axis in range(table.n_axes):
        n_states = block.cards[table.variables[axis]]
        load_codes(block.columns + table.variables[axis], block.start, n_rows, codes)
        for i in range(n_rows):
            cells[i] = blank if (codes[i] < 0) | (cells[i] == blank) else cells[i] * n_states + codes[i]


cdef void count_histogram(const Block* block, const Table* table) noexcept nogil:
    cdef uint32_t cells[BLOCK]
    cdef double copies[MOST_COPIED_CELLS + 1][COPIES]
    cdef Py_ssize_t n_rows = block.n_rows, n_cells = table.n_cells, i, copy
    cdef const double* weights = block.weights + block.start if block.weights else NULL
    cdef double* counts = table.counts
    find_cells(block, table, cells)
    if n_cells > MOST_COPIED_CELLS or n_rows < BLOCK:
        for i in range(n_rows):
            if cells[i] < n_cells:
                counts[cells[i]] += weights[i] if weights else 1
        return
    memset(copies, 0, (n_cells + 1) * COPIES * sizeof(double))
    for i in range(BLOCK // COPIES):
        for copy in range(COPIES):
            copies[cells[COPIES * i + copy]][copy] += weights[COPIES * i + copy] if weights else 1
    for i in range(n_cells):
        for copy in range(COPIES):
            counts[i] += copies[i][copy]
