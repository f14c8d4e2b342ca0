# instruction sets: all
"""Sums of kernels that vanish beyond a radius; with the flat kernel, the weight within a radius."""

from libc.math cimport INFINITY, M_PI, nextafter, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.leaf_tiles cimport (
    TileReader, Tiles, centre_queries, may_be_within, multiply_next, screen_base,
)
from pgmfast._kernels.point_tree cimport (
    GROUP, LANE_STRIDE, LEAF_BUFFER, PF_FLOAT_WIDTH, Node, Walk, Walker, box_distance, descend, keep_within,
    leaf_distances, next_visit, owners_in_node, pf_load, pf_store, pf_vec_below, pf_vec_largest, pf_vec_max,
    pf_vec_min, pf_vec_sqrt, pf_vec_if_below, pop_lane, pop_vector,
)
from pgmfast._kernels.proxy_points cimport Proxies, ProxyTable

cdef enum Shape:
    PARZEN, TOPHAT, EPANECHNIKOV, BIWEIGHT, TRIWEIGHT, COSINE, TRIANGULAR, TRICUBE

cdef enum:
    MOST_PROXIES = 512
    COSINE_TERMS = 11

SHAPES = ("parzen", "tophat", "epanechnikov", "biweight", "triweight", "cosine", "triangular", "tricube")
MAX_PROXIES = MOST_PROXIES

# cos(pi r / 2) = (1 - r^2) Q(r^2), where Q's coefficients are the partial sums of the cosine's own.
cdef double[COSINE_TERMS] COSINE_SERIES
cdef double term = 1, partial = 0
for power in range(COSINE_TERMS):
    partial += term
    COSINE_SERIES[power] = partial
    term *= -M_PI * M_PI / 4 / ((2 * power + 1) * (2 * power + 2))


cdef struct Sums:
    Walk* walk
    Shape shape
    const double* weights
    const double* node_weights
    const int64_t* own    # per query: the point of which one unit of weight is left out, or -1
    double radii[GROUP]
    double limits[GROUP]  # the least squared distance that lies outside
    double totals[GROUP]


def weighted_sums(
    Walker walker, TileReader reader, ProxyTable table, str shape, const double[:] radii,
    const int64_t[::1] own, double[::1] out,
):
    """Fill `out` at the walker's queries, for a kernel whose peak is 1.

    `reader` (of single-precision tiles, to screen leaves), `table` and `own` may each be None.
    """
    cdef const double[::1] weights = walker.tree.weights, node_weights = walker.tree.node_weights
    cdef const Proxies* proxies = NULL if table is None else &table.proxies
    cdef const Tiles* tiles = NULL if reader is None else &reader.tiles
    cdef Sums sums
    cdef Py_ssize_t lane
    sums.walk, sums.shape = &walker.walk, SHAPES.index(shape)
    sums.weights, sums.node_weights = &weights[0], &node_weights[0]
    sums.own = NULL if own is None else <int64_t*> &own[0]
    with nogil:
        while walker.next_group():
            for lane in range(GROUP):
                sums.radii[lane] = radii[sums.walk.queries[min(lane, sums.walk.size - 1)]]
                sums.limits[lane], sums.totals[lane] = first_square_beyond(sums.radii[lane]), 0
            sum_group(&sums, tiles, proxies)
            for lane in range(sums.walk.size):
                out[sums.walk.queries[lane]] = sums.totals[lane]


cdef inline double first_square_beyond(double radius) noexcept nogil:
    """The least number whose rounded square root exceeds `radius`, so that a distance equal to it counts."""
    cdef double square = radius * radius
    while square < INFINITY and sqrt(square) <= radius:
        square = nextafter(square, INFINITY)
    return square


cdef void sum_group(Sums* sums, const Tiles* tiles, const Proxies* proxies) noexcept nogil:
    cdef Walk* walk = sums.walk
    cdef const Node* node
    while node := next_visit(walk):
        keep_within(walk, sums.limits, sums.shape == PARZEN)
        if sums.shape <= TOPHAT or (proxies and proxies.slots[walk.node] >= 0):
            add_enclosed(sums, proxies)
        if node.child and walk.active:
            descend(walk)
            continue
        if tiles:
            screen_leaf(walk, tiles, sums.limits)
        while walk.active:
            add_leaf(sums, pop_lane(&walk.active))


cdef void screen_leaf(Walk* walk, const Tiles* tiles, const double* limits) noexcept nogil:
    """Leave active only the queries that may have a point of the leaf within their limit."""
    cdef double norms[GROUP]
    cdef float products[4 * LEAF_BUFFER]
    cdef Py_ssize_t lanes[4]
    cdef Py_ssize_t i, part, at, count = walk.nodes[walk.node].stop - walk.nodes[walk.node].start
    cdef uint64_t rest = walk.active, near
    cdef double base
    centre_queries(walk, tiles, <float*> tiles.offsets, norms)
    while rest:
        for i in range(multiply_next(walk, tiles, &rest, lanes, &products[0])):
            base, near = screen_base(walk, tiles, norms[lanes[i]]), 0
            for part in range((count + PF_FLOAT_WIDTH - 1) // PF_FLOAT_WIDTH):
                at = i * LEAF_BUFFER + part * PF_FLOAT_WIDTH
                near |= may_be_within(products + at, base, limits[lanes[i]])
            walk.active ^= <uint64_t> (near == 0) << lanes[i]


cdef void add_enclosed(Sums* sums, const Proxies* proxies) noexcept nogil:
    """Settle the node at once for the queries whose kernel covers it, and so is a polynomial there."""
    cdef Walk* walk = sums.walk
    cdef uint64_t rest = walk.active, covering = 0
    cdef Py_ssize_t first, lane
    cdef pf_vec reach
    while rest:
        first = pop_vector(&rest)
        reach = box_distance(walk, first, sums.shape == PARZEN, True)
        covering |= pf_vec_below(reach, pf_load(sums.limits + first)) << first
    covering &= walk.active
    if covering:
        covering &= ~owners_in_node(walk, sums.own)
    while covering:
        lane = pop_lane(&covering)
        if sums.shape <= TOPHAT:
            sums.totals[lane] += sums.node_weights[walk.node]
        elif not add_proxies(sums, proxies, lane):
            continue
        walk.active ^= <uint64_t> 1 << lane


cdef bint add_proxies(Sums* sums, const Proxies* proxies, Py_ssize_t lane) noexcept nogil:
    cdef const Walk* walk = sums.walk
    cdef const double* low = walk.boxes + 2 * walk.node * walk.n_axes
    cdef double squared[MOST_PROXIES + PF_WIDTH]
    cdef double query, side, step, radius = sums.radii[lane]
    cdef Py_ssize_t axis, k, i, at, size = 1
    if sums.shape >= TRIANGULAR and walk.gaps[lane] == 0:  # these have a kink at the peak
        return False
    squared[0] = 0
    for axis in range(walk.n_axes - 1, -1, -1):
        at, side = axis * LANE_STRIDE + lane, low[walk.n_axes + axis] - low[axis]
        query = (walk.lanes[at] - low[axis]) + walk.lane_residues[at]
        for k in range(proxies.order - 1, -1, -1):
            step = query - side * proxies.places[k]
            for i in range(size):
                squared[k * size + i] = squared[i] + step * step
        size *= proxies.order
    pf_store(squared + size, pf_splat(INFINITY))
    cdef const double* weights = proxies.weights + proxies.slots[walk.node] * size
    cdef double total = profile_sum(sums, lane, squared, weights, size)
    # The proxies' weights have mixed signs: refuse a sum that is a small remainder of much larger terms.
    cdef double peak = pf_vec_largest(profile(sums.shape, pf_splat(walk.gaps[lane]), radius))
    if 32 * (sums.totals[lane] + total) < sums.node_weights[walk.node] * peak:
        return False
    sums.totals[lane] += total
    return True


cdef inline void add_leaf(Sums* sums, Py_ssize_t lane) noexcept nogil:
    cdef const Node* leaf = sums.walk.nodes + sums.walk.node
    cdef const double* weights = sums.weights + leaf.start
    cdef double squared[LEAF_BUFFER]
    cdef double reduced[LEAF_BUFFER]
    cdef int64_t own = sums.own[sums.walk.queries[lane]] if sums.own else -1
    cdef Py_ssize_t count
    if sums.shape == PARZEN:  # a constant argument takes the test out of the inner loop
        count = leaf_distances(sums.walk, lane, True, squared)
    else:
        count = leaf_distances(sums.walk, lane, False, squared)
    if leaf.start <= own < leaf.stop:
        weights = <double*> memcpy(reduced, weights, (count + PF_WIDTH) * sizeof(double))
        reduced[own - leaf.start] = max(sums.weights[own] - 1, 0)
    sums.totals[lane] += profile_sum(sums, lane, squared, weights, count)


cdef inline double profile_sum(
    const Sums* sums, Py_ssize_t lane, const double* squared, const double* weights, Py_ssize_t count
) noexcept nogil:
    cdef pf_vec weight, total = pf_splat(0), limit = pf_splat(sums.limits[lane])
    cdef Py_ssize_t i, n_vectors = (count + PF_WIDTH - 1) // PF_WIDTH
    cdef Shape shape = sums.shape
    cdef double radius = sums.radii[lane]
    if shape <= TOPHAT:
        for i in range(n_vectors):
            weight = pf_load(weights + i * PF_WIDTH)
            total = total + pf_vec_if_below(pf_load(squared + i * PF_WIDTH), limit, weight, pf_splat(0))
    else:
        for i in range(n_vectors):
            weight = pf_load(weights + i * PF_WIDTH)
            total = total + weight * profile(shape, pf_load(squared + i * PF_WIDTH), radius)
    return pf_vec_sum(total)


cdef inline pf_vec profile(Shape shape, pf_vec squared, double radius) noexcept nogil:
    """A sloping kernel at some squared distances. Each has a factor that is exactly 0 from the radius on."""
    cdef pf_vec rest, series
    cdef Py_ssize_t i
    if shape >= TRIANGULAR:
        rest = pf_vec_max(radius - pf_vec_sqrt(squared), pf_splat(0)) * (1 / radius)  # 1 - r
        if shape == TRIANGULAR:
            return rest
        rest = rest * (rest * (rest - 3.0) + 3.0)  # 1 - r^3
        return rest * rest * rest
    cdef pf_vec edge = pf_splat(radius * radius)
    rest = (edge - pf_vec_min(squared, edge)) * (1 / (radius * radius))  # 1 - r^2
    if shape == EPANECHNIKOV:
        return rest
    if shape != COSINE:
        return rest * rest if shape == BIWEIGHT else rest * rest * rest
    series = pf_splat(COSINE_SERIES[COSINE_TERMS - 1])
    for i in range(COSINE_TERMS - 2, -1, -1):
        series = series * (1.0 - rest) + COSINE_SERIES[i]
    return rest * series
