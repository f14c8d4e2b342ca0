# instruction sets: all
"""Counts of many tables in one sweep over the rows, a cache-sized block at a time.

A small table without weights is counted on bit planes (one bit per row and state): a cell is an AND and a
population count over 64 rows at once. Any other is a histogram of cell indices, whose cost is one scattered
addition a row. Neighbouring tables therefore share one histogram over all their variables, while that stays
small, and are summed out of it afterwards.
"""
from libc.stdint cimport int8_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t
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
    COPIES = 4  # of a shared histogram, so that a run of equal cells does not wait on one addition
    MOST_SHARED_CELLS = 4096
    MOST_SHARED_AXES = 16
    ROWS_PER_SHARED_CELL = 16  # with fewer, summing out costs more than sharing saves

cdef enum Method:
    SKIP, PLANES, SHARED, HISTOGRAM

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
    const int8_t* has_blanks    # of each variable that a shared histogram may use
    Py_ssize_t start, n_rows

cdef struct Joint:  # the axes of a shared histogram, fastest first; a blank comes before the states
    int32_t variables[MOST_SHARED_AXES]
    Py_ssize_t n_axes, n_cells


def add_counts(graph, Columns columns, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop,
               double[::1] counts):
    """Add rows start..stop to each scope's table, leaving out those with a blank in the scope."""
    cdef const int32_t[::1] cards = graph.cards, variables = graph.scope_variables
    cdef const int64_t[::1] scope_starts = graph.scope_starts, table_starts = graph.table_starts
    cdef Py_ssize_t n_tables = graph.n_factors, n_planes = 0, t, axis, v
    if stop <= start or not n_tables:
        return
    cdef int8_t[::1] methods = np.empty(n_tables, np.int8)
    cdef int8_t[::1] has_blanks = np.full(columns.n_columns + 1, -1, np.int8)
    cdef int64_t[::1] first_plane = np.full(columns.n_columns + 1, -1, np.int64)
    cdef int8_t[::1] table_memory = np.empty(n_tables * sizeof(Table), np.int8)
    cdef double[::1] histogram = np.empty(COPIES * MOST_SHARED_CELLS)
    cdef Table* tables = <Table*> &table_memory[0]
    cdef Block rows = Block(columns.at, NULL, NULL, NULL, &first_plane[0], &has_blanks[0], start, stop - start)
    if cards.shape[0]:
        rows.cards = &cards[0]
    if weights is not None:
        rows.weights = &weights[0]

    with nogil:
        for t in range(n_tables):
            tables[t] = table_at(t, variables, scope_starts, table_starts, counts)
            methods[t] = choose_method(&rows, tables + t, &has_blanks[0])
            for axis in range(tables[t].n_axes if methods[t] == PLANES else 0):
                v = tables[t].variables[axis]
                if first_plane[v] < 0:
                    first_plane[v] = n_planes
                    n_planes += cards[v]
    cdef uint64_t[::1] planes = np.empty(n_planes * WORDS + 9, np.uint64)
    rows.planes = &planes[(64 - <size_t> &planes[0] % 64) // 8]  # on a cache line
    with nogil:
        count_by_block(&rows, columns.n_columns, tables, &methods[0], n_tables)
        count_shared(&rows, tables, &methods[0], n_tables, &histogram[0])


cdef inline Table table_at(Py_ssize_t t, const int32_t[::1] variables, const int64_t[::1] scope_starts,
                           const int64_t[::1] table_starts, double[::1] counts) noexcept nogil:
    cdef Py_ssize_t n_axes = scope_starts[t + 1] - scope_starts[t]
    cdef Table table = Table(NULL, n_axes, table_starts[t + 1] - table_starts[t], &counts[table_starts[t]])
    if n_axes:
        table.variables = &variables[scope_starts[t]]
    return table


cdef Method choose_method(const Block* rows, const Table* table, int8_t* has_blanks) noexcept nogil:
    """Also looks for blanks in the columns of a table that might share a histogram."""
    cdef Py_ssize_t axis, variable
    cdef bint narrow = rows.n_rows >= FEWEST_PLANE_ROWS and table.n_axes > 0
    cdef Joint alone
    for axis in range(table.n_axes):
        if not rows.columns[table.variables[axis]].codes:
            return SKIP
        narrow &= rows.columns[table.variables[axis]].width == 1
    if not narrow or table.n_cells > MOST_SHARED_CELLS:
        return HISTOGRAM
    if not rows.weights and table.n_axes <= MOST_PLANE_AXES and table.n_cells <= MOST_PLANE_CELLS:
        return PLANES
    for axis in range(table.n_axes):
        variable = table.variables[axis]
        if has_blanks[variable] < 0:
            has_blanks[variable] = any_blank(<int8_t*> rows.columns[variable].codes + rows.start, rows.n_rows)
    alone.n_axes, alone.n_cells = 0, 1
    return SHARED if join(rows, &alone, table) else HISTOGRAM


cdef inline bint any_blank(const int8_t* codes, Py_ssize_t n_rows) noexcept nogil:
    cdef int8_t signs = 0
    cdef Py_ssize_t i
    for i in range(n_rows):
        signs |= codes[i]
    return signs < 0


cdef void count_by_block(const Block* rows, Py_ssize_t n_columns, const Table* tables, const int8_t* methods,
                         Py_ssize_t n_tables) noexcept nogil:
    """The tables that are counted on their own."""
    cdef Block block = rows[0]
    cdef Py_ssize_t stop = rows.start + rows.n_rows, t, variable
    while block.start < stop:
        block.n_rows = min(<Py_ssize_t> BLOCK, stop - block.start)
        for variable in range(n_columns):
            if block.first_plane[variable] >= 0:
                fill_planes(&block, variable)
        for t in range(n_tables):
            if methods[t] == PLANES:
                if block.start + 2 * BLOCK <= stop:
                    fetch_next_block(&block, tables[t].variables[tables[t].n_axes - 1])
                count_planes(&block, tables + t, 0, NULL, tables[t].counts, tables[t].n_cells)
            elif methods[t] == HISTOGRAM:
                count_histogram(&block, tables + t)
        block.start += BLOCK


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
    cdef Py_ssize_t n_cells = table.n_cells, i
    cdef const double* weights = block.weights + block.start if block.weights else NULL
    cdef double* counts = table.counts
    find_cells(block, table, cells)
    for i in range(block.n_rows):
        if cells[i] < n_cells:
            counts[cells[i]] += weights[i] if weights else 1


cdef void count_shared(const Block* rows, const Table* tables, const int8_t* methods, Py_ssize_t n_tables,
                       double* histogram) noexcept nogil:
    """The tables that share histograms, in runs as long as will fit."""
    cdef Py_ssize_t first = 0, stop, t
    cdef Joint joint
    while first < n_tables:
        joint.n_axes, joint.n_cells, stop = 0, 1, first
        while stop < n_tables and (methods[stop] != SHARED or join(rows, &joint, tables + stop)):
            stop += 1
        if joint.n_axes:
            fill_joint(rows, &joint, histogram)
        for t in range(first, stop):
            if methods[t] == SHARED:
                sum_out(rows, &joint, histogram, tables + t)
        first = stop


cdef bint join(const Block* rows, Joint* joint, const Table* table) noexcept nogil:
    """Add a table's variables to the axes of `joint`, if there is room for them all."""
    cdef Joint wider = joint[0]
    cdef Py_ssize_t most_cells = min(<Py_ssize_t> MOST_SHARED_CELLS, rows.n_rows // ROWS_PER_SHARED_CELL)
    cdef Py_ssize_t axis, known, variable
    for axis in range(table.n_axes):
        variable, known = table.variables[axis], 0
        while known < wider.n_axes and wider.variables[known] != variable:
            known += 1
        if known == wider.n_axes:
            wider.n_cells *= rows.cards[variable] + rows.has_blanks[variable]
            if wider.n_axes == MOST_SHARED_AXES or wider.n_cells > most_cells:
                return False
            wider.variables[wider.n_axes] = <int32_t> variable
            wider.n_axes += 1
    joint[0] = wider
    return True


cdef void fill_joint(const Block* rows, const Joint* joint, double* histogram) noexcept nogil:
    """Leaves the weight of each cell at the start of `histogram`."""
    cdef uint16_t cells[BLOCK]
    cdef Py_ssize_t start = rows.start, stop = rows.start + rows.n_rows, n_rows, i, copy
    cdef const double* weights
    cdef double total
    memset(histogram, 0, joint.n_cells * COPIES * sizeof(double))
    while start < stop:
        n_rows = min(<Py_ssize_t> BLOCK, stop - start)
        find_joint_cells(rows, joint, start, n_rows, cells)
        weights = rows.weights + start if rows.weights else NULL
        for i in range(n_rows // COPIES):
            for copy in range(COPIES):
                histogram[cells[COPIES * i + copy] + copy] += weights[COPIES * i + copy] if weights else 1
        for i in range(n_rows - n_rows % COPIES, n_rows):
            histogram[cells[i]] += weights[i] if weights else 1
        start += BLOCK
    for i in range(joint.n_cells):
        total = 0
        for copy in range(COPIES):
            total += histogram[COPIES * i + copy]
        histogram[i] = total


cdef inline void find_joint_cells(const Block* rows, const Joint* joint, Py_ssize_t start, Py_ssize_t n_rows,
                                  uint16_t* cells) noexcept nogil:
    """Where the first copy of each row's cell lies."""
    cdef uint16_t stride = COPIES, shift
    cdef const int8_t* codes
    cdef Py_ssize_t axis, variable, i
    memset(cells, 0, n_rows * sizeof(uint16_t))
    for axis in range(joint.n_axes):
        variable = joint.variables[axis]
        codes, shift = <const int8_t*> rows.columns[variable].codes + start, rows.has_blanks[variable]
        for i in range(n_rows):
            cells[i] += <uint16_t> (codes[i] + shift) * stride
        stride *= rows.cards[variable] + shift


cdef void sum_out(const Block* rows, const Joint* joint, const double* histogram,
                  const Table* table) noexcept nogil:
    """Add each cell of `joint` to the table's cell that it lies in."""
    cdef int32_t targets[MOST_SHARED_CELLS]  # negative where one of the table's variables is blank
    cdef int32_t stride, step
    cdef Py_ssize_t n_known = 1, axis, variable, shift, place, i
    targets[0] = 0
    for axis in range(joint.n_axes):
        variable = joint.variables[axis]
        shift, stride = rows.has_blanks[variable], stride_in(table, rows.cards, variable)
        for place in range(rows.cards[variable] + shift - 1, -1, -1):
            step = -MOST_SHARED_CELLS if place < shift and stride else <int32_t> (place - shift) * stride
            for i in range(n_known):
                targets[place * n_known + i] = targets[i] + step
        n_known *= rows.cards[variable] + shift
    for i in range(joint.n_cells):
        if targets[i] >= 0:
            table.counts[targets[i]] += histogram[i]


cdef inline int32_t stride_in(const Table* table, const int32_t* cards, Py_ssize_t variable) noexcept nogil:
    """How far a state of `variable` moves through the table; 0 if the table lacks it."""
    cdef int32_t stride = 1, total = 0
    cdef Py_ssize_t axis
    for axis in range(table.n_axes - 1, -1, -1):
        if table.variables[axis] == variable:
            total += stride
        stride *= cards[table.variables[axis]]
    return total
