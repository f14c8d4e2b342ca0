# instruction sets: all
"""Exact k-nearest-neighbour search."""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint64_t

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.leaf_tiles cimport (
    TileReader, Tiles, centre_queries, may_be_within, multiply_next, screen_base,
)
from pgmfast._kernels.point_tree cimport (
    GROUP, LANE_STRIDE, LEAF_BUFFER, PF_FLOAT_WIDTH, Node, Walk, Walker, add_square, descend, keep_within,
    leaf_distances, next_visit, pf_load, pf_store, pf_vec_below, pf_vec_if_below, pf_vec_max, pf_vec_min,
    pf_vec_shift, pop_lane,
)

import numpy as np

cdef enum:
    SHORT_LIST = 16  # up to this many neighbours are kept in order, in vector registers; more, in a heap
    LIST_VECTORS = SHORT_LIST // PF_WIDTH


cdef struct Search:
    Walk* walk
    Py_ssize_t k, length   # neighbours wanted, and room for them in each lane's list
    double* squared
    double* points         # positions in the tree, as doubles so that they move in step with `squared`
    double limits[GROUP]   # each lane's k-th best so far
    const int64_t* order   # from the tree's order to the rows
    const double* rows     # points and queries by row, for checking what the tiles let through
    const double* query_rows


def search(
    Walker walker, TileReader reader, const double[:, ::1] rows, const double[:, ::1] query_rows,
    double[:, ::1] distances, int64_t[:, ::1] found,
):
    """Fill the distances, ascending, and row numbers of the walker's queries; -1 if a distance overflows.

    With a `reader` of single-precision tiles, leaves are screened by a matrix product; without one, `rows`
    and `query_rows` are not used.
    """
    cdef const int64_t[::1] order = walker.tree.order
    cdef Search state
    cdef const Node* node
    cdef Tiles* tiles = NULL
    state.walk, state.order = &walker.walk, &order[0]
    state.k, state.length = distances.shape[1], max(distances.shape[1], <Py_ssize_t> SHORT_LIST)
    cdef double[:, ::1] lists = np.zeros((2, min(<Py_ssize_t> GROUP, walker.order.shape[0]) * state.length))
    state.squared, state.points = &lists[0, 0], &lists[1, 0]
    if reader is not None:
        tiles, state.rows, state.query_rows = &reader.tiles, &rows[0, 0], &query_rows[0, 0]
    with nogil:
        while walker.next_group():
            begin_group(&state)
            while node := next_visit(state.walk):
                keep_within(state.walk, state.limits, False)
                if not state.walk.active:
                    continue
                if node.child:
                    descend(state.walk)
                elif tiles:
                    screen_leaf(&state, tiles)
                else:
                    scan_leaf(&state)
            end_group(&state, tiles != NULL, &distances[0, 0], &found[0, 0])


cdef void begin_group(Search* state) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(GROUP):
        state.limits[i] = INFINITY
    for i in range(state.walk.size * state.length):
        state.squared[i] = INFINITY


cdef void end_group(Search* state, bint screened, double* distances, int64_t* found) noexcept nogil:
    cdef Py_ssize_t lane, i, at, k = state.k
    cdef double* best
    cdef double* points
    for lane in range(state.walk.size):
        best, points = state.squared + lane * state.length, state.points + lane * state.length
        if k > SHORT_LIST:
            sort_heap(best, points, k)
        if screened:
            remeasure(state, lane, best, points)
        at = state.walk.queries[lane] * k
        for i in range(k):
            distances[at + i] = sqrt(best[i])
        for i in range(k):
            found[at + i] = state.order[<Py_ssize_t> points[i]] if state.limits[lane] < INFINITY else -1


# The lists of best points

cdef inline void offer(
    Search* state, Py_ssize_t lane, const double* squared, uint64_t chosen, Py_ssize_t first
) noexcept nogil:
    """Offer the point first + i at squared[i], for each bit i of `chosen`."""
    cdef double* best = state.squared + lane * state.length
    cdef double* points = state.points + lane * state.length
    cdef Py_ssize_t i
    if state.k <= SHORT_LIST:
        merge_into_list(best, points, squared, chosen, first)
        state.limits[lane] = best[state.k - 1]
        return
    while chosen:
        i = pop_lane(&chosen)
        if squared[i] < best[0]:
            replace_heap_top(best, points, state.k, squared[i], first + i)
    state.limits[lane] = best[0]


cdef inline void merge_into_list(
    double* best, double* points, const double* squared, uint64_t chosen, Py_ssize_t first
) noexcept nogil:
    """Insert without branching: each entry stays, or takes the newcomer, or takes the entry before it."""
    cdef pf_vec keys[LIST_VECTORS]
    cdef pf_vec values[LIST_VECTORS]
    cdef pf_vec key, value, earlier_key, earlier_value
    cdef Py_ssize_t i, part
    for part in range(LIST_VECTORS):
        keys[part], values[part] = pf_load(best + part * PF_WIDTH), pf_load(points + part * PF_WIDTH)
    while chosen:
        i = pop_lane(&chosen)
        key, value = pf_splat(squared[i]), pf_splat(first + i)
        for part in range(LIST_VECTORS - 1, -1, -1):
            earlier_key = pf_vec_shift(keys[part - 1] if part else key, keys[part])
            earlier_value = pf_vec_shift(values[part - 1] if part else value, values[part])
            earlier_value = pf_vec_if_below(key, earlier_key, earlier_value, value)
            values[part] = pf_vec_if_below(key, keys[part], earlier_value, values[part])
            keys[part] = pf_vec_min(pf_vec_max(key, earlier_key), keys[part])
    for part in range(LIST_VECTORS):
        pf_store(best + part * PF_WIDTH, keys[part])
        pf_store(points + part * PF_WIDTH, values[part])


cdef inline void replace_heap_top(
    double* best, double* points, Py_ssize_t size, double squared, double point
) noexcept nogil:
    cdef Py_ssize_t hole = 0, child = 1
    while child < size:
        child += best[min(child + 1, size - 1)] > best[child]
        if best[child] <= squared:
            break
        best[hole], points[hole] = best[child], points[child]
        hole, child = child, 2 * child + 1
    best[hole], points[hole] = squared, point


cdef void sort_heap(double* best, double* points, Py_ssize_t size) noexcept nogil:
    cdef double squared, point
    cdef Py_ssize_t last
    for last in range(size - 1, 0, -1):
        squared, point = best[last], points[last]
        best[last], points[last] = best[0], points[0]
        replace_heap_top(best, points, last, squared, point)


# Leaves

cdef void scan_leaf(Search* state) noexcept nogil:
    cdef Py_ssize_t start = state.walk.nodes[state.walk.node].start, lane, count, done, part
    cdef uint64_t rest = state.walk.active, closer
    cdef double squared[LEAF_BUFFER]
    cdef pf_vec limit
    while rest:
        lane = pop_lane(&rest)
        count, done = leaf_distances(state.walk, lane, False, squared), 0
        while done < count:
            closer, limit = 0, pf_splat(state.limits[lane])
            for part in range(4):
                closer |= pf_vec_below(pf_load(squared + done + part * PF_WIDTH), limit) << part * PF_WIDTH
            if closer := first_bits(closer, count - done):
                offer(state, lane, squared + done, closer, start + done)
            done += 4 * PF_WIDTH


cdef inline uint64_t first_bits(uint64_t mask, Py_ssize_t count) noexcept nogil:
    return mask & ((<uint64_t> 1 << min(count, 63)) - 1)


cdef void screen_leaf(Search* state, const Tiles* tiles) noexcept nogil:
    """Rule points out in single precision, and measure the rest exactly."""
    cdef Walk* walk = state.walk
    cdef double norms[GROUP]
    cdef float products[4 * LEAF_BUFFER]
    cdef Py_ssize_t lanes[4]
    cdef Py_ssize_t i
    cdef double base
    cdef uint64_t rest = walk.active
    centre_queries(walk, tiles, <float*> tiles.offsets, norms)
    while rest:
        for i in range(multiply_next(walk, tiles, &rest, lanes, &products[0])):
            base = screen_base(walk, tiles, norms[lanes[i]])
            check_candidates(state, lanes[i], products + i * LEAF_BUFFER, base)


cdef inline void check_candidates(
    Search* state, Py_ssize_t lane, const float* products, double base
) noexcept nogil:
    cdef const Node* leaf = state.walk.nodes + state.walk.node
    cdef Py_ssize_t n_axes = state.walk.n_axes, start = leaf.start, i
    cdef const double* query = state.query_rows + state.walk.queries[lane] * n_axes
    cdef double squared[PF_FLOAT_WIDTH]
    cdef uint64_t closer, rest
    while start < leaf.stop:
        if closer := may_be_within(products, base, state.limits[lane]):
            rest = closer = first_bits(closer, leaf.stop - start)
            while rest:
                i = pop_lane(&rest)
                squared[i] = row_distance(query, state.rows + state.order[start + i] * n_axes, n_axes)
            offer(state, lane, squared, closer, start)
        start += PF_FLOAT_WIDTH
        products += PF_FLOAT_WIDTH


cdef inline double row_distance(const double* query, const double* row, Py_ssize_t n_axes) noexcept nogil:
    cdef pf_vec totals = pf_splat(0)
    cdef Py_ssize_t i, n_vectors = n_axes // PF_WIDTH
    for i in range(n_vectors):
        totals = add_square(totals, pf_load(query + i * PF_WIDTH) - pf_load(row + i * PF_WIDTH), False)
    cdef double total = pf_vec_sum(totals)
    for i in range(n_vectors * PF_WIDTH, n_axes):
        total += (query[i] - row[i]) * (query[i] - row[i])
    return total


cdef void remeasure(const Search* state, Py_ssize_t lane, double* best, double* points) noexcept nogil:
    """Measure the winners as a leaf scan would, so that a radius search agrees to the last bit."""
    cdef const Walk* walk = state.walk
    cdef const double* rows[PF_WIDTH]
    cdef double values[PF_WIDTH]
    cdef Py_ssize_t block, first, i, axis, at
    cdef pf_vec total
    for block in range((state.k + PF_WIDTH - 1) // PF_WIDTH):
        first, total = block * PF_WIDTH, pf_splat(0)
        for i in range(PF_WIDTH):
            rows[i] = state.rows + state.order[<Py_ssize_t> points[min(first + i, state.k - 1)]] * walk.n_axes
        for axis in range(walk.n_axes):
            for i in range(PF_WIDTH):
                values[i] = rows[i][axis]
            total = add_square(total, walk.lanes[axis * LANE_STRIDE + lane] - pf_load(values), False)
        pf_store(values, total)
        for i in range(first, min(first + PF_WIDTH, state.k)):
            best[i], at = values[i - first], i
            while at and best[at] < best[at - 1]:
                best[at], best[at - 1] = best[at - 1], best[at]
                points[at], points[at - 1] = points[at - 1], points[at]
                at -= 1
