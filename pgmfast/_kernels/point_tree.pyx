# instruction sets: all
"""Building a k-d tree over points held by column, and preparing queries to walk through it."""

from libc.math cimport INFINITY, fabs, fma, nextafter

import numpy as np

cdef enum:
    SAMPLE = 15       # values from which a median is estimated
    DEEPEST_CUT = 96  # below this depth nodes are halved by position, which bounds the depth
    MOST_PEELS = 12   # lopsided cuts on a path, before medians take over
    BLOCK = 64

NODE = np.dtype(
    [(name, np.int64) for name in ("start", "stop", "child", "axis", "depth", "peels")] + [("split", float)]
)
GROUP_SIZE = GROUP
PADDING = 32  # scans read whole blocks of vectors, so columns run this far past their last point


cdef class Walker:
    """A run of queries, sorted by home leaf, that one thread takes through a tree in groups."""

    def __init__(self, tree, columns, residues, order, homes):
        cdef const Node[::1] nodes = tree.nodes
        cdef const double[:, :, ::1] boxes = tree.boxes
        cdef const double[:, ::1] points = tree.columns, point_residues = tree.residues
        self.tree, self.columns, self.residues, self.order, self.homes = tree, columns, residues, order, homes
        self.scratch = np.zeros((2, points.shape[0] * LANE_STRIDE))
        self.walk.n_axes, self.walk.stride = points.shape[0], points.shape[1]
        self.walk.nodes, self.walk.boxes, self.walk.columns = &nodes[0], &boxes[0, 0, 0], &points[0, 0]
        self.walk.residues = NULL if point_residues is None else <double*> &point_residues[0, 0]
        self.walk.lanes, self.walk.lane_residues = &self.scratch[0, 0], &self.scratch[1, 0]

    cdef bint next_group(self) noexcept nogil:
        """Load the next queries into the lanes, and send them to the root."""
        cdef Walk* walk = &self.walk
        cdef Py_ssize_t lane, axis, query
        walk.size = min(<Py_ssize_t> GROUP, self.order.shape[0] - self.n_done)
        if walk.size == 0:
            return False
        walk.queries = &self.order[self.n_done]
        self.n_done += walk.size
        for lane in range(GROUP):
            query = walk.queries[min(lane, walk.size - 1)]
            walk.homes[lane] = self.homes[query]
            for axis in range(walk.n_axes):
                walk.lanes[axis * LANE_STRIDE + lane] = self.columns[axis, query]
                if walk.residues:
                    walk.lane_residues[axis * LANE_STRIDE + lane] = self.residues[axis, query]
        push_visit(walk, 0, ~(<uint64_t> 0) >> (GROUP - walk.size))
        return True


def transform(
    const double[:, :] rows, const int64_t[::1] order, const double[:, ::1] matrix, double[:, ::1] columns,
    double[:, ::1] residues, Py_ssize_t start, Py_ssize_t stop,
):
    """Write ``matrix @ row`` into `columns`, and what rounding lost into `residues`.

    `order`, which lists the rows to take, and `residues` may be None.
    A matrix of one column stands for a diagonal. With the residues, a difference of two transformed points
    is as accurate as if it had been taken first, however far from the origin they lie.
    """
    cdef Py_ssize_t n_axes = rows.shape[1], n_terms = matrix.shape[1], axis, term, source, i, row, count
    cdef double[:, ::1] block = np.empty((n_axes, BLOCK + 8))
    cdef double high[BLOCK]
    cdef double low[BLOCK]
    with nogil:
        while start < stop:
            count = min(<Py_ssize_t> BLOCK, stop - start)
            for i in range(count):
                row = start + i if order is None else order[start + i]
                for axis in range(n_axes):
                    block[axis, i] = rows[row, axis]
            for axis in range(n_axes):
                for i in range(BLOCK):
                    high[i] = low[i] = 0
                for term in range(n_terms):
                    if matrix[axis, term] != 0:
                        source = term if n_terms > 1 else axis
                        add_products(&block[source, 0], matrix[axis, term], count, high, low)
                for i in range(count):  # overflow becomes a finite number whose square overflows
                    columns[axis, start + i] = high[i] if fabs(high[i]) < 1e300 else 1e300
                if residues is not None:
                    for i in range(count):
                        residues[axis, start + i] = low[i] if fabs(high[i]) < 1e300 else 0
            start += count


cdef inline void add_products(
    const double* values, double factor, Py_ssize_t count, double* high, double* low
) noexcept nogil:
    """high + low += factor * values, in twice the usual precision (Dekker's product, Knuth's sum)."""
    cdef double product, total, moved, lost
    cdef Py_ssize_t i
    for i in range(count):
        product = values[i] * factor
        total = high[i] + product
        moved = total - high[i]
        lost = low[i] + fma(values[i], factor, -product) + ((high[i] - (total - moved)) + (product - moved))
        high[i] = total + lost
        low[i] = lost - (high[i] - total)


cdef struct Builder:
    Py_ssize_t n_axes, stride, n_nodes, smallest, largest
    double* columns
    int64_t* order
    int64_t* misplaced
    Node* nodes
    double* boxes


def grow(double[:, ::1] columns, int64_t[::1] order, root, Py_ssize_t smallest, Py_ssize_t largest):
    """Cut the points of the node `root` until no leaf has more than `largest`, nor fewer than `smallest`.

    Moves the points within `columns` and `order`. Returns the subtree's nodes and boxes, root first.
    """
    cdef Py_ssize_t count = root["stop"] - root["start"], capacity = 2 * (count // smallest) + 1
    node_array, box_array = np.empty(capacity, NODE), np.empty((capacity, 2, columns.shape[0]))
    node_array[0] = root
    cdef Node[::1] nodes = node_array
    cdef double[:, :, ::1] boxes = box_array
    cdef int64_t[::1] misplaced = np.empty(count + 1, np.int64)
    cdef Builder builder = Builder(
        columns.shape[0], columns.shape[1], 1, smallest, largest,
        &columns[0, 0], &order[0], &misplaced[0], &nodes[0], &boxes[0, 0, 0],
    )
    with nogil:
        grow_node(&builder, 0)
    return node_array[: builder.n_nodes], box_array[: builder.n_nodes]


cdef void grow_node(Builder* builder, Py_ssize_t index) noexcept nogil:
    cdef Node* node = builder.nodes + index
    cdef double* low = builder.boxes + 2 * index * builder.n_axes
    cdef double* high = low + builder.n_axes
    cdef Py_ssize_t axis, count = node.stop - node.start, n_left = count // 2
    for axis in range(builder.n_axes):
        find_extremes(builder.columns + axis * builder.stride + node.start, count, low + axis, high + axis)
        if high[axis] - low[axis] > high[node.axis] - low[node.axis] or axis == 0:
            node.axis = axis
    if count <= builder.largest:
        return
    if high[node.axis] > low[node.axis] and node.depth < DEEPEST_CUT:
        n_left = choose_split(builder, node, low[node.axis], high[node.axis])
        partition(builder, node, n_left)
        # Boxes come from the points, so the border may move without harm to any result.
        n_left = min(max(n_left, builder.smallest), count - builder.smallest)
    node.child = builder.n_nodes
    builder.n_nodes += 2
    builder.nodes[node.child] = Node(node.start, node.start + n_left, 0, 0, node.depth + 1, node.peels, 0)
    builder.nodes[node.child + 1] = Node(node.start + n_left, node.stop, 0, 0, node.depth + 1, node.peels, 0)
    grow_node(builder, node.child)
    grow_node(builder, node.child + 1)


cdef Py_ssize_t choose_split(const Builder* builder, Node* node, double low, double high) noexcept nogil:
    """Cut at the middle, which keeps boxes fat and parts clusters; if too often lopsided, near the median."""
    cdef const double* values = builder.columns + node.axis * builder.stride + node.start
    cdef Py_ssize_t count = node.stop - node.start, n_left, i, j
    cdef double sample[SAMPLE]
    cdef double value
    node.split = low / 2 + high / 2
    n_left = count_below(values, count, node.split)
    if 8 * min(n_left, count - n_left) >= count:
        return n_left
    if node.peels < MOST_PEELS and n_left:
        node.peels += 1
        return n_left
    for i in range(SAMPLE):
        value, j = values[(2 * i + 1) * count // (2 * SAMPLE)], i
        while j > 0 and sample[j - 1] > value:
            sample[j] = sample[j - 1]
            j -= 1
        sample[j] = value
    node.split = max(sample[SAMPLE // 2], nextafter(low, INFINITY))
    return count_below(values, count, node.split)


cdef inline Py_ssize_t count_below(const double* values, Py_ssize_t count, double split) noexcept nogil:
    cdef Py_ssize_t i, below = 0
    for i in range(count):
        below += values[i] < split
    return below


cdef void partition(const Builder* builder, const Node* node, Py_ssize_t n_left) noexcept nogil:
    """List the points on the wrong side without branching, then swap them in pairs, a column at a time."""
    cdef double* column = builder.columns + node.axis * builder.stride
    cdef int64_t* misplaced = builder.misplaced
    cdef int64_t* order = builder.order
    cdef double split = node.split
    cdef Py_ssize_t i, axis, left, right, n_pairs, found = 0, middle = node.start + n_left, stop = node.stop
    for i in range(node.start, middle):
        misplaced[found] = i
        found += column[i] >= split
    n_pairs = found
    for i in range(middle, stop):
        misplaced[found] = i
        found += column[i] < split
    for axis in range(builder.n_axes):
        column = builder.columns + axis * builder.stride
        for i in range(n_pairs):
            left, right = misplaced[i], misplaced[n_pairs + i]
            column[left], column[right] = column[right], column[left]
    for i in range(n_pairs):
        left, right = misplaced[i], misplaced[n_pairs + i]
        order[left], order[right] = order[right], order[left]


def find_homes(
    const Node[::1] nodes, const double[:, ::1] columns, int64_t[::1] homes, Py_ssize_t start, Py_ssize_t stop
):
    """The start of the leaf that each query falls in. Queries descend in step, to overlap their loads."""
    cdef int64_t at[16]
    cdef const Node* node
    cdef Py_ssize_t i, count
    cdef int64_t moving, child
    with nogil:
        while start < stop:
            count, moving = min(16, stop - start), 1
            for i in range(count):
                at[i] = 0
            while moving:
                moving = 0
                for i in range(count):
                    node = &nodes[at[i]]
                    moving |= node.child
                    child = node.child + (columns[node.axis, start + i] >= node.split)
                    at[i] += (node.child != 0) * (child - at[i])
            for i in range(count):
                homes[start + i] = nodes[at[i]].start
            start += count


def total_weights(const Node[::1] nodes, const double[::1] weights, double[::1] totals):
    """The weight in each node. Children come after their parents, so one backward pass will do."""
    cdef Py_ssize_t index, point
    cdef double total
    with nogil:
        for index in range(nodes.shape[0] - 1, -1, -1):
            if nodes[index].child:
                total = totals[nodes[index].child] + totals[nodes[index].child + 1]
            else:
                total = 0
                for point in range(nodes[index].start, nodes[index].stop):
                    total += weights[point]
            totals[index] = total


def sort_by_home(const int64_t[::1] homes, Py_ssize_t n_points):
    """The queries in order of their homes, and otherwise as given: a counting sort, unless they are few."""
    cdef Py_ssize_t n_queries = homes.shape[0], i, total = 0
    if 64 * n_queries < n_points:
        return np.argsort(homes, kind="stable")
    cdef int64_t[::1] order = np.empty(n_queries, np.int64), places = np.zeros(n_points, np.int64)
    with nogil:
        for i in range(n_queries):
            places[homes[i]] += 1
        for i in range(n_points):
            if places[i]:
                places[i], total = total, total + places[i]
        for i in range(n_queries):
            order[places[homes[i]]] = i
            places[homes[i]] += 1
    return np.asarray(order)
