# instruction sets: all
"""Exact k-nearest-neighbour search."""

from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint64_t

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.leaf_tiles cimport TileReader, Tiles, centre_queries, multiply_next
from pgmfast._kernels.point_tree cimport (
    GROUP, LANE_STRIDE, LEAF_BUFFER, PF_FLOAT_WIDTH, Node, Walk, Walker, add_square, descend, keep_within,
    leaf_distances, next_visit, pf_floats_above, pf_load, pf_load_floats, pf_store, pf_vec_below, pop_lane,
)

import numpy as np

cdef enum:
    SHORT_LIST = 48  # up to this many neighbours are kept in order; more, in a heap

LONGEST_SORTED = SHORT_LIST


cdef struct Search:
    Walk* walk
    Py_ssize_t k
    double* squared        # k per lane
    int64_t* found
    double limits[GROUP]   # each lane's k-th best so far
    const int64_t* order   # from the tree's order to the rows
    const double* rows     # points and queries by row, for checking what the tiles let through
    const double* query_rows


def search(
    Walker walker, TileReader reader, const double[:, ::1] rows, const double[:, ::1] query_rows,
    double[:, ::1] distances, int64_t[:, ::1] found,
):
    """Fill the distances and row numbers of the walker's queries; -1 where a distance overflows.

    They are in order if there are at most LONGEST_SORTED. With a `reader` of single-precision tiles, leaves
    are screened by a matrix product; without one, `rows` and `query_rows` are not used.
    """
    cdef const int64_t[::1] order = walker.tree.order
    cdef Py_ssize_t n_lanes = min(<Py_ssize_t> GROUP, walker.order.shape[0])
    cdef double[:, ::1] best = np.empty((n_lanes, distances.shape[1]))
    cdef int64_t[:, ::1] best_points = np.empty((n_lanes, distances.shape[1]), np.int64)
    cdef Search state
    cdef const Node* node
    cdef Tiles* tiles = NULL
    state.walk, state.k, state.order = &walker.walk, distances.shape[1], &order[0]
    state.squared, state.found = &best[0, 0], &best_points[0, 0]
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
    for i in range(state.walk.size * state.k):
        state.squared[i], state.found[i] = INFINITY, -1


cdef void end_group(Search* state, bint screened, double* distances, int64_t* found) noexcept nogil:
    cdef Py_ssize_t lane, i, at, k = state.k
    for lane in range(state.walk.size):
        if screened and state.limits[lane] < INFINITY:
            remeasure(state, lane)
        at = state.walk.queries[lane] * k
        for i in range(k):
            distances[at + i] = sqrt(state.squared[lane * k + i])
        for i in range(k):
            found[at + i] = state.order[state.found[lane * k + i]] if state.limits[lane] < INFINITY else -1


cdef void remeasure(Search* state, Py_ssize_t lane) noexcept nogil:
    """Measure the winners as a leaf scan would, so that a radius search agrees to the last bit."""
    cdef const Walk* walk = state.walk
    cdef double* best = state.squared + lane * state.k
    cdef int64_t* found = state.found + lane * state.k
    cdef const double* rows[PF_WIDTH]
    cdef double values[PF_WIDTH]
    cdef Py_ssize_t block, first, i, axis
    cdef pf_vec total
    for block in range((state.k + PF_WIDTH - 1) // PF_WIDTH):
        first, total = block * PF_WIDTH, pf_splat(0)
        for i in range(PF_WIDTH):
            rows[i] = state.rows + state.order[found[min(first + i, state.k - 1)]] * walk.n_axes
        for axis in range(walk.n_axes):
            for i in range(PF_WIDTH):
                values[i] = rows[i][axis]
            total = add_square(total, walk.lanes[axis * LANE_STRIDE + lane] - pf_load(values), False)
        pf_store(values, total)
        for i in range(first, min(first + PF_WIDTH, state.k)):
            best[i] = values[i - first]
            if state.k <= SHORT_LIST:
                insert_sorted(best, found, i, best[i], found[i])


cdef inline void offer(Search* state, Py_ssize_t lane, double squared, int64_t point) noexcept nogil:
    if not squared < state.limits[lane]:
        return
    cdef double* best = state.squared + lane * state.k
    cdef int64_t* found = state.found + lane * state.k
    if state.k <= SHORT_LIST:
        insert_sorted(best, found, state.k - 1, squared, point)
        state.limits[lane] = best[state.k - 1]
    else:
        replace_heap_top(best, found, state.k, squared, point)
        state.limits[lane] = best[0]


cdef inline void insert_sorted(
    double* best, int64_t* found, Py_ssize_t hole, double squared, int64_t point
) noexcept nogil:
    while hole > 0 and best[hole - 1] > squared:
        best[hole], found[hole] = best[hole - 1], found[hole - 1]
        hole -= 1
    best[hole], found[hole] = squared, point


cdef inline void replace_heap_top(
    double* best, int64_t* found, Py_ssize_t size, double squared, int64_t point
) noexcept nogil:
    cdef Py_ssize_t hole = 0, child = 1
    while child < size:
        child += best[min(child + 1, size - 1)] > best[child]
        if best[child] <= squared:
            break
        best[hole], found[hole] = best[child], found[child]
        hole, child = child, 2 * child + 1
    best[hole], found[hole] = squared, point


cdef void scan_leaf(Search* state) noexcept nogil:
    cdef Py_ssize_t start = state.walk.nodes[state.walk.node].start, lane, count, done, i
    cdef uint64_t rest = state.walk.active, closer
    cdef double squared[LEAF_BUFFER]
    while rest:
        lane = pop_lane(&rest)
        count, done = leaf_distances(state.walk, lane, False, squared), 0
        while done < count:
            closer = pf_vec_below(pf_load(squared + done), pf_splat(state.limits[lane]))
            while closer:
                i = done + pop_lane(&closer)
                offer(state, lane, squared[i], start + i)
            done += PF_WIDTH


cdef void screen_leaf(Search* state, const Tiles* tiles) noexcept nogil:
    """Rule points out in single precision, allowing for the worst rounding, and measure the rest exactly."""
    cdef Walk* walk = state.walk
    cdef double norms[GROUP]
    cdef float products[4 * LEAF_BUFFER]
    cdef Py_ssize_t lanes[4]
    cdef Py_ssize_t i, lane
    cdef double reach, error, radius = tiles.radii[walk.node]
    cdef uint64_t rest = walk.active
    centre_queries(walk, tiles, <float*> tiles.offsets, norms)
    while rest:
        for i in range(multiply_next(walk, tiles, &rest, lanes, &products[0])):
            lane = lanes[i]
            reach = sqrt(norms[lane]) + radius
            error = (walk.n_axes + 8) * FLT_EPSILON * reach * reach / 4 + 1e-30 if reach < 1e18 else INFINITY
            check_candidates(state, lane, products + i * LEAF_BUFFER, norms[lane] / 2 - error)


cdef inline void check_candidates(Search* state, Py_ssize_t lane, const float* products, double base) noexcept nogil:
    """Measure the points whose squared distance, at least 2 (base - product), may be under the lane's limit."""
    cdef const Node* leaf = state.walk.nodes + state.walk.node
    cdef Py_ssize_t n_axes = state.walk.n_axes, start = leaf.start, point
    cdef const double* query = state.query_rows + state.walk.queries[lane] * n_axes
    cdef uint64_t closer
    while start < leaf.stop:
        closer = pf_floats_above(pf_load_floats(products), <float> (base - state.limits[lane] / 2))
        if not base > -INFINITY:
            closer = (1 << PF_FLOAT_WIDTH) - 1
        while closer:
            point = start + pop_lane(&closer)
            if point < leaf.stop:
                offer(state, lane, row_distance(query, state.rows + state.order[point] * n_axes, n_axes), point)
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
