# instruction sets: all
"""Logarithms of sums of w exp(-r^2 / 2), or of w exp(-r), to a relative tolerance at every query.

Each query keeps an account: the sum so far, and a bound on the error so far. A node may be skipped, or
replaced by its proxy points, only if a bound on the error of doing so fits in a share of what is left of
tolerance * sum. The sum only grows, so the tolerance holds at the end however small the sum is.
"""

from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, M_LOG2E, fabs, log, sqrt, tgamma
from libc.stdint cimport int64_t, uint64_t

from pgmfast._kernels.gaussian_proxies cimport proxy_error, proxy_sum
from pgmfast._kernels.helpers cimport (
    PF_WIDTH, pf_as_double, pf_exp, pf_popcount, pf_splat, pf_vec, pf_vec_sum,
)
from pgmfast._kernels.leaf_tiles cimport TileReader, Tiles, centre_queries, multiply_next
from pgmfast._kernels.point_tree cimport (
    GROUP, LANE_STRIDE, LEAF_BUFFER, Node, Walk, Walker, box_distance, descend, in_vector,
    leaf_distances, next_visit, owners_in_node, pf_load, pf_store, pf_vec_below, pf_vec_exp, pf_vec_exps,
    pf_vec_keep, pf_vec_largest, pf_vec_max, pf_vec_min, pf_vec_sqrt, pop_lane, pop_vector,
)
from pgmfast._kernels.proxy_points cimport Proxies, ProxyTable

cdef Py_ssize_t FEWEST_AXES_TO_SHARE = 12  # in fewer, boxes and balls are tight enough
cdef double SHARE = 0.125  # of the tolerance that is left, the most that one node may use


cdef struct Sums:
    Walk* walk
    bint exponential
    double tolerance
    const double* weights
    const double* log_weights
    const double* node_weights
    const double* log_node_weights
    const int64_t* own  # per query: the point of which one unit of weight is left out, or -1
    bint share_bounds   # whether one query's result may rule a leaf out for its neighbours
    double apart[GROUP][GROUP]  # if so, the distances between the group's queries
    double factorial    # of the proxies' order
    # The accounts. Totals and errors are in units of exp(shift).
    double shifts[GROUP]
    double totals[GROUP]
    double errors[GROUP]


def log_sums(
    Walker walker, TileReader reader, ProxyTable table, bint exponential, double tolerance,
    const int64_t[::1] own, double[::1] out,
):
    """Fill `out` at the walker's queries. `reader`, `table` and `own` may each be None."""
    cdef const double[::1] weights = walker.tree.weights, log_weights = walker.tree.log_weights
    cdef const double[::1] node_weights = walker.tree.node_weights, log_nodes = walker.tree.log_node_weights
    cdef const Tiles* tiles = NULL if reader is None else &reader.tiles
    cdef const Proxies* proxies = NULL if table is None else &table.proxies
    cdef Sums sums
    cdef Py_ssize_t lane
    sums.walk, sums.exponential, sums.tolerance = &walker.walk, exponential, tolerance
    sums.weights, sums.log_weights = &weights[0], &log_weights[0]
    sums.node_weights, sums.log_node_weights = &node_weights[0], &log_nodes[0]
    sums.own = NULL if own is None else <int64_t*> &own[0]
    sums.share_bounds = tiles != NULL and not exponential and walker.walk.n_axes >= FEWEST_AXES_TO_SHARE
    sums.factorial = tgamma(proxies.order + 1) if proxies else 1
    with nogil:
        while walker.next_group():
            for lane in range(GROUP):
                sums.shifts[lane], sums.totals[lane], sums.errors[lane] = -DBL_MAX, 0, 0
            if sums.share_bounds:
                measure_group(&sums)
            sum_group(&sums, tiles, proxies)
            for lane in range(sums.walk.size):
                out[sums.walk.queries[lane]] = sums.shifts[lane] + log(sums.totals[lane])


cdef void sum_group(Sums* sums, const Tiles* tiles, const Proxies* proxies) noexcept nogil:
    cdef Walk* walk = sums.walk
    cdef const Node* node
    cdef uint64_t rest, wanted
    cdef Py_ssize_t first
    while node := next_visit(walk):
        rest = walk.active
        while rest:
            first = pop_vector(&rest)
            pf_store(walk.gaps + first, box_distance(walk, first, False, False))
            skip_negligible(sums, first, log_ceilings(sums, first))
        if proxies and proxies.slots[walk.node] >= 0:
            rest = wanted = walk.active & ~owners_in_node(walk, sums.own)
            while rest:
                try_proxies(sums, proxies, wanted, pop_vector(&rest))
        if not walk.active:
            continue
        if node.child:
            descend(walk)
        elif tiles:
            multiply_leaf(sums, tiles)
        else:
            while walk.active:
                subtract_leaf(sums, pop_lane(&walk.active))


# The accounts

cdef inline pf_vec log_profile(const Sums* sums, pf_vec squared) noexcept nogil:
    return -pf_vec_sqrt(squared) if sums.exponential else squared * -0.5


cdef inline pf_vec log_ceilings(const Sums* sums, Py_ssize_t first) noexcept nogil:
    """The logarithm of the most that the node can add, for a vector of lanes."""
    return log_profile(sums, pf_load(sums.walk.gaps + first)) + sums.log_node_weights[sums.walk.node]


cdef inline pf_vec in_units(const Sums* sums, Py_ssize_t first, pf_vec logarithms) noexcept nogil:
    return pf_vec_exp(pf_vec_min(logarithms - pf_load(sums.shifts + first), pf_splat(600)))


cdef inline pf_vec allowances(const Sums* sums, Py_ssize_t first) noexcept nogil:
    return (pf_load(sums.totals + first) * sums.tolerance - pf_load(sums.errors + first)) * SHARE


cdef inline double allowance(const Sums* sums, Py_ssize_t lane) noexcept nogil:
    return (sums.totals[lane] * sums.tolerance - sums.errors[lane]) * SHARE


cdef inline void rebase(Sums* sums, Py_ssize_t lane, double shift) noexcept nogil:
    """Raise the lane's shift, if it is lower."""
    cdef double ratio
    if shift > sums.shifts[lane]:
        ratio = pf_exp(sums.shifts[lane] - shift)
        sums.shifts[lane] = shift
        sums.totals[lane] *= ratio
        sums.errors[lane] *= ratio


cdef inline void settle(
    Sums* sums, Py_ssize_t first, uint64_t lanes, pf_vec value, pf_vec error
) noexcept nogil:
    """Book the node for some of a vector of lanes, which then go no deeper."""
    pf_store(sums.totals + first, pf_load(sums.totals + first) + pf_vec_keep(lanes, value))
    pf_store(sums.errors + first, pf_load(sums.errors + first) + pf_vec_keep(lanes, error))
    sums.walk.active &= ~(lanes << first)


cdef inline void skip_negligible(Sums* sums, Py_ssize_t first, pf_vec log_ceiling) noexcept nogil:
    """In a vector of lanes, drop the queries that can afford to count the whole node as error."""
    cdef pf_vec ceiling = in_units(sums, first, log_ceiling)
    cdef uint64_t affordable = pf_vec_below(ceiling, allowances(sums, first))
    settle(sums, first, affordable & in_vector(sums.walk.active, first), pf_splat(0), ceiling)


# Leaves

cdef void subtract_leaf(Sums* sums, Py_ssize_t lane) noexcept nogil:
    cdef double terms[LEAF_BUFFER]
    cdef const double* log_weights = sums.log_weights + sums.walk.nodes[sums.walk.node].start
    cdef Py_ssize_t count = leaf_distances(sums.walk, lane, False, terms), at = 0
    while at < count:
        pf_store(terms + at, log_profile(sums, pf_load(terms + at)) + pf_load(log_weights + at))
        at += PF_WIDTH
    add_terms(sums, lane, terms, 0, 0)


cdef void multiply_leaf(Sums* sums, const Tiles* tiles) noexcept nogil:
    """Get the exponents from a matrix product, and subtract after all where its rounding would show."""
    cdef Walk* walk = sums.walk
    cdef double norms[GROUP]
    cdef double products[4 * LEAF_BUFFER]
    cdef Py_ssize_t lanes[4]
    cdef Py_ssize_t i, first, lane
    cdef double* terms
    cdef double offset, doubt, radius = tiles.radii[walk.node]
    cdef double precision = DBL_EPSILON * (4 + sqrt(walk.n_axes)) / 8
    cdef uint64_t rest = walk.active
    cdef pf_vec gap
    centre_queries(walk, tiles, <double*> tiles.offsets, norms)
    while rest:  # in many dimensions the leaf's ball is often farther away than its box
        first = pop_vector(&rest)
        gap = pf_vec_max(pf_vec_sqrt(pf_load(norms + first)) - radius * (1 + 1e-12), pf_splat(0))
        pf_store(walk.gaps + first, gap * gap)
        skip_negligible(sums, first, log_ceilings(sums, first))
    while walk.active:
        for i in range(multiply_next(walk, tiles, &walk.active, lanes, &products[0])):
            lane = lanes[i]
            terms, offset = products + i * LEAF_BUFFER, norms[lane] / -2
            doubt = precision * (sqrt(norms[lane]) + radius) ** 2
            if sums.share_bounds and i == 0:
                skip_like(sums, lane, terms, norms, radius, doubt)
            if sums.exponential:
                offset, doubt = 0, doubt * take_roots(sums, terms, norms[lane])
            if not add_terms(sums, lane, terms, offset, doubt):
                subtract_leaf(sums, lane)


cdef void measure_group(Sums* sums) noexcept nogil:
    cdef const Walk* walk = sums.walk
    cdef Py_ssize_t lane, vector, axis, at, first
    cdef pf_vec total, step
    for lane in range(walk.size):
        for vector in range((walk.size + PF_WIDTH - 1) // PF_WIDTH):
            first, total = vector * PF_WIDTH, pf_splat(0)
            for axis in range(walk.n_axes):
                at = axis * LANE_STRIDE
                step = pf_load(walk.lanes + at + first) - walk.lanes[at + lane]
                step = step + (pf_load(walk.lane_residues + at + first) - walk.lane_residues[at + lane])
                total = total + step * step
            pf_store(&sums.apart[lane][first], pf_vec_sqrt(total))


cdef inline void skip_like(
    Sums* sums, Py_ssize_t lane, const double* products, const double* norms, double radius, double doubt
) noexcept nogil:
    """Rule the leaf out for queries q near the lane's query a, by q . x <= a . x + |q - a| radius.

    In many dimensions this is far tighter than the leaf's ball, whose bound is q . x <= |q| radius.
    """
    cdef const Node* leaf = sums.walk.nodes + sums.walk.node
    cdef Py_ssize_t first, count = leaf.stop - leaf.start
    cdef double most = largest_term(products, (count + PF_WIDTH - 1) // PF_WIDTH) + log(count) + 2 * doubt
    cdef uint64_t rest = sums.walk.active if doubt < 0.01 else 0
    cdef pf_vec slack
    while rest:
        first = pop_vector(&rest)
        slack = pf_load(&sums.apart[lane][first]) * (radius * (1 + 1e-12))
        skip_negligible(sums, first, (slack + most) - pf_load(norms + first) * 0.5)


cdef inline double take_roots(const Sums* sums, double* terms, double norm) noexcept nogil:
    """Turn products with unweighted tiles into ln w - r. Returns the most by which their errors grow."""
    cdef const Node* leaf = sums.walk.nodes + sums.walk.node
    cdef Py_ssize_t i, n_vectors = (leaf.stop - leaf.start + PF_WIDTH - 1) // PF_WIDTH
    cdef double nearest = sqrt(norm - 2 * largest_term(terms, n_vectors))
    cdef pf_vec root
    for i in range(n_vectors):
        root = pf_vec_sqrt(norm - pf_load(terms + i * PF_WIDTH) * 2.0)
        pf_store(terms + i * PF_WIDTH, pf_load(sums.log_weights + leaf.start + i * PF_WIDTH) - root)
    return 2 / nearest


cdef inline bint add_terms(
    Sums* sums, Py_ssize_t lane, double* terms, double offset, double doubt
) noexcept nogil:
    """Add exp(term + offset) over the leaf, unless an error of `doubt` in each exponent is too much."""
    cdef const Node* leaf = sums.walk.nodes + sums.walk.node
    cdef Py_ssize_t count = leaf.stop - leaf.start, n_vectors = (count + PF_WIDTH - 1) // PF_WIDTH
    cdef int64_t own = sums.own[sums.walk.queries[lane]] if sums.own else -1
    if not doubt < 0.01:
        return False
    if leaf.start <= own < leaf.stop:
        terms[own - leaf.start] += log(max(sums.weights[own] - 1, 0) / sums.weights[own])
    cdef double top = largest_term(terms, n_vectors) + offset
    if top == -INFINITY:
        return True
    rebase(sums, lane, top)
    cdef double ceiling = count * above_exp(top + doubt - sums.shifts[lane])
    if ceiling < allowance(sums, lane):
        sums.errors[lane] += ceiling
        return True
    if doubt > sums.tolerance / 2 + 2 * DBL_EPSILON * fabs(top):
        if not doubt * ceiling < allowance(sums, lane):
            return False
        sums.errors[lane] += doubt * ceiling
    sums.totals[lane] += sum_exps(terms, n_vectors, offset - sums.shifts[lane])
    return True


cdef inline double above_exp(double x) noexcept nogil:
    """A quick bound on exp(x), for x < 709: the chord of 2^t between whole t, written into the bits."""
    return pf_as_double(<int64_t> ((max(x, -600.0) * M_LOG2E + 1023.001) * 2.0**52))


cdef inline double largest_term(const double* terms, Py_ssize_t n_vectors) noexcept nogil:
    cdef pf_vec front = pf_splat(-INFINITY), back = front
    cdef Py_ssize_t i
    for i in range((n_vectors + 1) // 2):
        front = pf_vec_max(pf_load(terms + i * PF_WIDTH), front)
        back = pf_vec_max(pf_load(terms + (n_vectors - 1 - i) * PF_WIDTH), back)
    return pf_vec_largest(pf_vec_max(front, back))


cdef inline double sum_exps(const double* terms, Py_ssize_t n_vectors, double offset) noexcept nogil:
    cdef pf_vec total = pf_splat(0)
    cdef pf_vec some[4]
    cdef Py_ssize_t block, i
    for block in range(n_vectors // 4):
        for i in range(4):
            some[i] = pf_load(terms + (4 * block + i) * PF_WIDTH) + offset
        pf_vec_exps(some, 4)
        total = total + ((some[0] + some[1]) + (some[2] + some[3]))
    for i in range(n_vectors & -4, n_vectors):
        total = total + pf_vec_exp(pf_load(terms + i * PF_WIDTH) + offset)
    return pf_vec_sum(total)


# Proxy points

cdef void try_proxies(Sums* sums, const Proxies* proxies, uint64_t wanted, Py_ssize_t first) noexcept nogil:
    """In a vector of lanes, settle the node from its proxies for the `wanted` queries that can afford it."""
    cdef const Walk* walk = sums.walk
    cdef uint64_t lanes = in_vector(wanted, first), outgrown
    if not worth_proxies(walk, proxies, lanes):
        return
    cdef pf_vec log_ceiling = log_ceilings(sums, first), ceiling = in_units(sums, first, log_ceiling)
    cdef pf_vec doubt = proxy_error(walk, proxies, sums.factorial, first), allowed = allowances(sums, first)
    cdef double share = sums.tolerance * SHARE
    lanes &= pf_vec_below(doubt * ceiling, allowed + ceiling * share)  # even if the node gives all it can
    if not worth_proxies(walk, proxies, lanes):
        return
    cdef pf_vec value = proxy_sum(walk, proxies, first) / pf_splat(sums.node_weights[walk.node])
    lanes &= ~pf_vec_below(allowed + ceiling * value * share, doubt * ceiling)
    cdef double logarithms[PF_WIDTH]
    cdef Py_ssize_t i
    if outgrown := lanes & pf_vec_below(pf_splat(100), ceiling):
        pf_store(logarithms, log_ceiling)
        while outgrown:
            i = pop_lane(&outgrown)
            rebase(sums, first + i, logarithms[i])
        ceiling = in_units(sums, first, log_ceiling)
    settle(sums, first, lanes, ceiling * value, ceiling * doubt)


cdef inline bint worth_proxies(const Walk* walk, const Proxies* proxies, uint64_t lanes) noexcept nogil:
    """A term from a leaf costs about 40 multiply-adds, one from the proxies 1 and a share of their exps."""
    cdef Py_ssize_t count = walk.nodes[walk.node].stop - walk.nodes[walk.node].start
    return pf_popcount(lanes) * count * 40 > (proxies.size + 20 * walk.n_axes * proxies.order) * PF_WIDTH
