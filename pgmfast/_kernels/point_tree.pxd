# A k-d tree, and the walk by which a group of nearby queries goes through it together.
#
# Each query of a group has a lane, and a set of queries is a bit mask. Nodes are tested with one query in
# each vector lane; leaves are scanned with one point in each.
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_lowest_bit, pf_splat, pf_vec


cdef extern from "tiles.h" nogil:
    enum: PF_FLOAT_WIDTH
    ctypedef float pf_floats
    pf_vec pf_load(const double* source)
    pf_floats pf_load_floats(const float* source)
    void pf_store(double* target, pf_vec v)
    pf_vec pf_vec_max(pf_vec a, pf_vec b)
    pf_vec pf_vec_min(pf_vec a, pf_vec b)
    void pf_vec_exps(pf_vec* x, int n)
    pf_vec pf_vec_exp(pf_vec x)
    pf_vec pf_vec_sqrt(pf_vec x)
    pf_vec pf_vec_if_below(pf_vec a, pf_vec b, pf_vec yes, pf_vec no)
    pf_vec pf_vec_keep(uint64_t mask, pf_vec v)
    pf_vec pf_vec_shift(pf_vec before, pf_vec v)
    double pf_vec_largest(pf_vec v)
    uint64_t pf_vec_below(pf_vec a, pf_vec b)
    uint64_t pf_floats_above(pf_floats a, float b)
    void pf_tile_product(const double*, int64_t, int64_t, const double**, int64_t, double**)
    void pf_tile_product_floats(const float*, int64_t, int64_t, const float**, int64_t, float**)


cdef enum:
    GROUP = 64         # queries that walk together
    LANE_STRIDE = 72   # a group's row: longer than GROUP, so that rows do not compete for cache sets
    LEAF_BUFFER = 544  # the largest leaf, and the padding that a scan may touch
    STACK = 512        # two waiting visits for each level of the deepest tree


cdef struct Node:
    int64_t start, stop  # its points, in the tree's order
    int64_t child        # the left child, which the right follows; 0 for a leaf
    int64_t axis
    int64_t depth, peels  # the cuts above it, and how many of those took off only a few points
    double split


cdef struct Walk:
    # The tree. A coordinate is columns[axis * stride + point], plus its residue if there are any.
    Py_ssize_t n_axes, stride
    const Node* nodes
    const double* boxes  # per node: the lower corner, then the upper
    const double* columns
    const double* residues
    # The group. A coordinate is lanes[axis * LANE_STRIDE + lane].
    Py_ssize_t size
    const int64_t* queries  # each lane's position among all the queries
    int64_t homes[GROUP]    # the start of the leaf that each query falls in; ascending
    double* lanes
    double* lane_residues
    double gaps[GROUP]      # squared distances to the node last measured
    # The visit in hand, and those that wait.
    int64_t node
    uint64_t active
    Py_ssize_t n_waiting
    int64_t waiting_nodes[STACK]
    uint64_t waiting_masks[STACK]


cdef class Walker:
    cdef Walk walk
    cdef Py_ssize_t n_done
    cdef object tree
    cdef const double[:, ::1] columns, residues
    cdef const int64_t[::1] order, homes
    cdef double[:, ::1] scratch

    cdef bint next_group(self) noexcept nogil


cdef inline void find_extremes(
    const double* values, Py_ssize_t count, double* low, double* high
) noexcept nogil:
    cdef pf_vec least = pf_splat(values[0]), most = least, some
    cdef Py_ssize_t i
    cdef bint few = count < PF_WIDTH
    for i in range(count if few else (count + PF_WIDTH - 1) // PF_WIDTH):
        some = pf_splat(values[i]) if few else pf_load(values + min(i * PF_WIDTH, count - PF_WIDTH))
        least, most = pf_vec_min(some, least), pf_vec_max(some, most)
    low[0], high[0] = -pf_vec_largest(-least), pf_vec_largest(most)


cdef inline uint64_t in_vector(uint64_t mask, Py_ssize_t first) noexcept nogil:
    """The bits of the vector of lanes that starts at `first`, moved down to bit 0."""
    return (mask >> first) & ((1 << PF_WIDTH) - 1)


cdef inline Py_ssize_t pop_lane(uint64_t* mask) noexcept nogil:
    """Remove the lowest lane from a mask that is not empty."""
    cdef Py_ssize_t lane = pf_lowest_bit(mask[0])
    mask[0] &= mask[0] - 1
    return lane


cdef inline Py_ssize_t pop_vector(uint64_t* mask) noexcept nogil:
    """Remove the lowest vector of lanes from a mask that is not empty. Returns its first lane."""
    cdef Py_ssize_t first = pf_lowest_bit(mask[0]) & -<Py_ssize_t> PF_WIDTH
    mask[0] &= ~(<uint64_t> ((1 << PF_WIDTH) - 1) << first)
    return first


cdef inline void push_visit(Walk* walk, int64_t node, uint64_t mask) noexcept nogil:
    walk.waiting_nodes[walk.n_waiting] = node
    walk.waiting_masks[walk.n_waiting] = mask
    walk.n_waiting += mask != 0


cdef inline const Node* next_visit(Walk* walk) noexcept nogil:
    """Take the next visit in hand; NULL when the group is done."""
    if walk.n_waiting == 0:
        return NULL
    walk.n_waiting -= 1
    walk.node = walk.waiting_nodes[walk.n_waiting]
    walk.active = walk.waiting_masks[walk.n_waiting]
    return walk.nodes + walk.node


cdef inline uint64_t homes_before(const Walk* walk, int64_t position) noexcept nogil:
    cdef Py_ssize_t lane, count = 0
    for lane in range(GROUP):
        count += walk.homes[lane] < position
    return ~(<uint64_t> 0) if count == GROUP else (<uint64_t> 1 << count) - 1


cdef inline void descend(Walk* walk) noexcept nogil:
    """Send the active queries to both children: each to its home first, so that its bounds tighten early."""
    cdef const Node* node = walk.nodes + walk.node
    cdef uint64_t active = walk.active, before_middle, left = 0, right = 0
    cdef bint right_first
    if walk.homes[0] < node.stop and walk.homes[GROUP - 1] >= node.start:
        before_middle = homes_before(walk, walk.nodes[node.child].stop)
        left = active & before_middle & ~homes_before(walk, node.start)
        right = active & ~before_middle & homes_before(walk, node.stop)
    if left and right:
        push_visit(walk, node.child, right)
        push_visit(walk, node.child + 1, active)
        push_visit(walk, node.child, active & ~right)
        return
    if left or right:
        right_first = right != 0
    else:
        right_first = walk.lanes[node.axis * LANE_STRIDE + pf_lowest_bit(active)] >= node.split
    push_visit(walk, node.child + 1 - right_first, active)
    push_visit(walk, node.child + right_first, active)


cdef inline pf_vec add_square(pf_vec total, pf_vec step, bint cube) noexcept nogil:
    """One more axis of a squared distance: Euclidean, or with `cube` the largest along any axis."""
    return pf_vec_max(step * step, total) if cube else total + step * step


cdef inline pf_vec axis_distance(
    const Walk* walk, Py_ssize_t first, Py_ssize_t axis, bint farthest
) noexcept nogil:
    """Along one axis, from a vector of lanes to the nearest or farthest point of the node's box."""
    cdef const double* low = walk.boxes + 2 * walk.node * walk.n_axes + axis
    cdef pf_vec query = pf_load(walk.lanes + axis * LANE_STRIDE + first), residue
    cdef pf_vec before = low[0] - query, beyond = query - low[walk.n_axes]
    if walk.residues:
        residue = pf_load(walk.lane_residues + axis * LANE_STRIDE + first)
        before, beyond = before - residue, beyond + residue
    return -pf_vec_min(before, beyond) if farthest else pf_vec_max(pf_vec_max(before, beyond), pf_splat(0))


cdef inline pf_vec box_distance(const Walk* walk, Py_ssize_t first, bint cube, bint farthest) noexcept nogil:
    """Squared distances from a vector of lanes to the nearest or farthest point of the node's box."""
    cdef pf_vec total = pf_splat(0)
    cdef Py_ssize_t axis
    for axis in range(walk.n_axes):
        total = add_square(total, axis_distance(walk, first, axis, farthest), cube)
    return total


cdef inline void keep_within(Walk* walk, const double* limits, bint cube) noexcept nogil:
    """Leave active the queries whose squared distance to the node is below their limit."""
    cdef uint64_t rest = walk.active, near = 0
    cdef Py_ssize_t first
    cdef pf_vec gap
    while rest:
        first = pop_vector(&rest)
        gap = box_distance(walk, first, cube, False)
        pf_store(walk.gaps + first, gap)
        near |= pf_vec_below(gap, pf_load(limits + first)) << first
    walk.active &= near


cdef inline Py_ssize_t leaf_distances(
    const Walk* walk, Py_ssize_t lane, bint cube, double* squared
) noexcept nogil:
    """Write squared distances to the leaf's points, then a vector of infinities. Returns the count."""
    cdef Py_ssize_t start = walk.nodes[walk.node].start, count = walk.nodes[walk.node].stop - start
    cdef Py_ssize_t axis, part, at, done = 0
    cdef double query, residue
    cdef pf_vec step
    cdef pf_vec totals[4]
    while done < count:
        for part in range(4):
            totals[part] = pf_splat(0)
        for axis in range(walk.n_axes):
            at = axis * walk.stride + start + done
            query = walk.lanes[axis * LANE_STRIDE + lane]
            residue = walk.lane_residues[axis * LANE_STRIDE + lane]
            for part in range(4):
                step = query - pf_load(walk.columns + at + part * PF_WIDTH)
                if walk.residues:
                    step = step + (residue - pf_load(walk.residues + at + part * PF_WIDTH))
                totals[part] = add_square(totals[part], step, cube)
        for part in range(4):
            pf_store(squared + done + part * PF_WIDTH, totals[part])
        done += 4 * PF_WIDTH
    pf_store(squared + count, pf_splat(INFINITY))
    return count


cdef inline uint64_t owners_in_node(const Walk* walk, const int64_t* own) noexcept nogil:
    """The active queries whose own point, of which a unit is to be left out, lies in the node."""
    cdef uint64_t rest = walk.active if own else 0, inside = 0
    cdef const Node* node = walk.nodes + walk.node
    cdef Py_ssize_t lane
    while rest:
        lane = pop_lane(&rest)
        inside |= <uint64_t> (node.start <= own[walk.queries[lane]] < node.stop) << lane
    return inside
