# instruction sets: all
"""Categorical items that are independent given the class.

Neighbouring items are merged into groups, with a cell for each combination of their states and blanks.
A row then costs one vector addition per group, over the classes, both to score and to count.
"""
cimport cython
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t

from pgmfast._kernels.columns cimport Columns, load_codes
from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec
from pgmfast._kernels.mixture cimport CACHE_LINE, TILE, Part, by_row, prefetch, vector_at

import numpy as np

cdef enum:
    STRIP = 8  # rows whose sums stay in registers


cdef struct Item:
    int64_t first_state     # among all items' states
    int64_t group
    int64_t n_states
    int64_t n_blank_levels  # 1 if a level for blanks comes before its states
    int64_t stride          # of its level among the group's cells


@cython.final
cdef class ItemsPart(Part):
    """`log_probabilities` is (classes, all items' states). The items that `complete` marks have no blanks.

    A group of several items has at most `group_limit` cells, which must fit in 15 bits.
    """

    cdef Columns columns
    cdef const double[:, ::1] log_probabilities
    cdef Item* items
    cdef Py_ssize_t n_items, n_groups, n_cells
    cdef int64_t* group_starts
    cdef double* logs    # [vector of classes][cell][lane]
    cdef double* counts  # the same
    cdef int32_t* cells  # [group][row of the tile]: where the row's cell starts in one vector's table

    def __init__(
        self, Columns columns, cards, complete, const double[:, ::1] log_probabilities, int64_t group_limit
    ):
        cdef int64_t j, n_states, n_levels, first_state = 0, size = group_limit + 1
        Part.__init__(self, log_probabilities.shape[0])
        self.columns, self.log_probabilities, self.n_items = columns, log_probabilities, len(cards)
        self.items = <Item*> self.reserve(self.n_items * sizeof(Item) // sizeof(double))
        self.group_starts = <int64_t*> self.reserve(self.n_items + 1)
        for j, n_states in enumerate(cards):
            n_levels = n_states if complete and complete[j] else n_states + 1
            if size * n_levels > group_limit:
                self.n_groups, size = self.n_groups + 1, 1
            self.items[j] = Item(first_state, self.n_groups - 1, n_states, n_levels - n_states, size)
            first_state, size = first_state + n_states, size * n_levels
            self.group_starts[self.n_groups] = self.group_starts[self.n_groups - 1] + size
        self.n_cells = self.group_starts[self.n_groups]
        if self.n_cells * PF_WIDTH >= 2**31:
            raise MemoryError("the items have too many states")
        self.logs = <double*> self.reserve(self.n_cells * self.n_padded)
        self.counts = <double*> self.reserve(self.n_cells * self.n_padded)
        self.cells = <int32_t*> self.reserve(self.n_groups * TILE // 2)

    def statistics(self):
        """The expected counts, shaped like `log_probabilities`."""
        result = np.zeros((self.n_classes, self.log_probabilities.shape[1]))
        cdef double[:, ::1] out = result
        with nogil:
            self.exchange(&out[0, 0], False)
        return result

    cdef void prepare(self) noexcept nogil:
        self.exchange(<double*> &self.log_probabilities[0, 0], True)

    cdef void exchange(self, double* by_state, bint to_groups) noexcept nogil:
        """Spread each state's logarithm over the cells that hold it, or collect its count from them."""
        cdef Py_ssize_t k, j, state, lane, n_lanes, n_states = self.log_probabilities.shape[1]
        cdef double lanes[PF_WIDTH]
        cdef double* place
        for k from 0 <= k < self.n_classes by PF_WIDTH:
            n_lanes = min(<Py_ssize_t> PF_WIDTH, self.n_classes - k)
            for j in range(self.n_items):
                for state in range(self.items[j].n_states):
                    place = by_state + k * n_states + self.items[j].first_state + state
                    for lane in range(PF_WIDTH):
                        lanes[lane] = place[lane * n_states] if lane < n_lanes else 0.0
                    self.visit_cells(k, &self.items[j], state, vector_at(lanes), to_groups)
                    if not to_groups:
                        for lane in range(n_lanes):
                            place[lane * n_states] = lanes[lane]

    cdef inline void visit_cells(
        self, Py_ssize_t k, const Item* item, Py_ssize_t state, pf_vec* value, bint to_groups
    ) noexcept nogil:
        cdef pf_vec* table = vector_at((self.logs if to_groups else self.counts) + k * self.n_cells)
        cdef Py_ssize_t level = item.n_blank_levels + state
        cdef Py_ssize_t cell, run = self.group_starts[item.group] + level * item.stride
        cdef pf_vec total = value[0]
        while run < self.group_starts[item.group + 1]:
            for cell in range(run, run + item.stride):
                if to_groups:
                    table[cell] += total
                else:
                    total += table[cell]
            run += item.stride * (item.n_blank_levels + item.n_states)
        value[0] = total

    cdef void find_cells(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Byte columns are added up in 16 bits, which takes the fewest vectors."""
        cdef int16_t narrow[TILE]
        cdef int32_t codes[TILE]
        cdef int32_t* cells
        cdef const int8_t* column
        cdef int32_t origin
        cdef int16_t stride
        cdef Py_ssize_t group, row, j = 0
        for group in range(self.n_groups):
            cells, origin = self.cells + group * TILE, self.group_starts[group]
            for row in range(TILE):
                narrow[row], cells[row] = 0, 0
            while j < self.n_items and self.items[j].group == group:
                stride = self.items[j].stride
                origin += stride * self.items[j].n_blank_levels
                if self.columns.at[j].width == 1 and count == TILE:
                    column = <const int8_t*> self.columns.at[j].codes + start
                    prefetch(column + 2 * TILE)
                    prefetch(column + 2 * TILE + CACHE_LINE)
                    for row in range(TILE):
                        narrow[row] += column[row] * stride
                else:
                    load_codes(&self.columns.at[j], start, count, codes)
                    for row in range(count):
                        cells[row] += codes[row] * stride
                j += 1
            for row in range(TILE):
                cells[row] = (origin + cells[row] + narrow[row]) * PF_WIDTH

    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
        cdef double row_sums[TILE * PF_WIDTH]
        cdef pf_vec sums[STRIP]
        cdef Py_ssize_t k, first, group, row, lane
        cdef const double* logs
        cdef const int32_t* cells
        self.find_cells(start, count)
        for k from 0 <= k < self.n_classes by PF_WIDTH:
            logs = self.logs + k * self.n_cells
            for first from 0 <= first < TILE by STRIP:
                for row in range(STRIP):
                    sums[row] = pf_splat(0)
                for group in range(self.n_groups):
                    cells = self.cells + group * TILE + first
                    for row in range(STRIP):
                        sums[row] += vector_at(logs + cells[row])[0]
                for row in range(STRIP):
                    vector_at(row_sums)[first + row] = sums[row]
            for row in range(TILE):
                for lane in range(PF_WIDTH):
                    scores[(k + lane) * TILE + row] += row_sums[row * PF_WIDTH + lane]

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        cdef double row_shares[TILE * PF_WIDTH]
        cdef pf_vec held[STRIP]
        cdef Py_ssize_t k, first, group, row, n_groups = self.n_groups
        cdef double* counts
        cdef const int32_t* cells
        for k from 0 <= k < self.n_classes by PF_WIDTH:
            counts = self.counts + k * self.n_cells
            by_row(shares + k * TILE, row_shares)
            for first from 0 <= first < TILE by STRIP:
                for row in range(STRIP):
                    held[row] = vector_at(row_shares)[first + row]
                cells = self.cells + first
                for group in range(n_groups):
                    for row in range(STRIP):
                        vector_at(counts + cells[group * TILE + row])[0] += held[row]
