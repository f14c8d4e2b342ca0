"""A factor graph's wiring as the approximate kernels see it, and the loops that build and inspect it."""
import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t


cdef class Wires:
    def __init__(self, wiring):
        self.arrays = []
        self.cards, self.state_starts = self.held(wiring.cards), self.held(wiring.state_starts)
        self.order, self.table_starts = self.held(wiring.order), self.held(wiring.table_starts)
        self.edge_starts, self.edge_stride = self.held(wiring.edge_starts), self.held(wiring.edge_stride)
        self.edge_variable, self.edge_factor = self.held(wiring.edge_variable), self.held(wiring.edge_factor)
        self.message_starts = self.held(wiring.message_starts)
        self.prefix_starts = self.held(wiring.prefix_starts)
        self.incident_starts, self.incident = self.held(wiring.incident_starts), self.held(wiring.incident)
        self.n_variables, self.n_free, self.n_factors = len(wiring.cards), len(wiring.order), wiring.n_factors
        self.largest_card = wiring.cards.max(initial=1)
        self.largest_table = np.diff(wiring.table_starts).max(initial=1)
        self.longest_messages = np.diff(wiring.message_starts[wiring.edge_starts]).max(initial=1)

    cdef const int64_t* held(self, array) except NULL:
        cdef const int64_t[::1] cells = array if len(array) else np.zeros(1, np.int64)
        self.arrays.append(cells)
        return &cells[0]

    def has_loop(self):
        cdef int64_t[::1] leaders = np.arange(self.n_variables + 1, dtype=np.int64)
        cdef Py_ssize_t factor, edge
        for factor in range(self.n_factors):
            for edge in range(self.edge_starts[factor] + 1, self.edge_starts[factor + 1]):
                if not join(&leaders[0], self.edge_variable[edge - 1], self.edge_variable[edge]):
                    return True
        return False

    def has_rigid_factor(self, const double[::1] logs, const double[::1] unary):
        """Whether some factor's possible cells cannot all be reached by changing one variable at a time."""
        cdef int64_t[::1] leaders = np.empty(self.largest_table, np.int64)
        cdef uint8_t[::1] possible = np.empty(self.largest_table, np.uint8)
        cdef Py_ssize_t factor, edge, cell, size, n_groups, card, stride
        cdef const double* own
        for factor in range(self.n_factors):
            size = self.table_starts[factor + 1] - self.table_starts[factor]
            for cell in range(size):
                leaders[cell], possible[cell] = cell, logs[self.table_starts[factor] + cell] > -INFINITY
            for edge in range(self.edge_starts[factor], self.edge_starts[factor + 1]):
                own = &unary[self.state_starts[self.edge_variable[edge]]]
                card, stride = self.cards[self.edge_variable[edge]], self.edge_stride[edge]
                for cell in range(size):
                    possible[cell] &= own[cell // stride % card] > -INFINITY
            n_groups = 0
            for cell in range(size):
                n_groups += possible[cell]
            for edge in range(self.edge_starts[factor], self.edge_starts[factor + 1]):
                card, stride = self.cards[self.edge_variable[edge]], self.edge_stride[edge]
                n_groups -= join_along(&leaders[0], &possible[0], size, card, stride)
            if n_groups > 1:
                return True
        return False


cdef inline bint join(int64_t* leaders, int64_t first, int64_t second) noexcept:
    """Union-find with path halving. False if the two were joined already."""
    while leaders[first] != first:
        leaders[first] = leaders[leaders[first]]
        first = leaders[first]
    while leaders[second] != second:
        leaders[second] = leaders[leaders[second]]
        second = leaders[second]
    leaders[max(first, second)] = min(first, second)
    return first != second


cdef Py_ssize_t join_along(
    int64_t* leaders, const uint8_t* possible, Py_ssize_t size, Py_ssize_t card, Py_ssize_t stride
) noexcept:
    """Join the possible cells on each line along one axis, and count the groups merged."""
    cdef Py_ssize_t line, state, cell, previous, n_merged = 0
    for line in range(size // card):
        previous = -1
        for state in range(card):
            cell = (line // stride * card + state) * stride + line % stride
            if possible[cell]:
                n_merged += previous >= 0 and join(leaders, previous, cell)
                previous = cell
    return n_merged


def group_by(const int64_t[::1] keys, Py_ssize_t n_keys):
    """A stable counting sort: where each key's items start, and the items."""
    starts_array, items_array = np.zeros(n_keys + 2, np.int64), np.empty(keys.shape[0], np.int64)
    cdef int64_t[::1] starts = starts_array, items = items_array
    cdef Py_ssize_t i
    for i in range(keys.shape[0]):
        starts[keys[i] + 2] += 1
    np.cumsum(starts_array, out=starts_array)
    for i in range(keys.shape[0]):
        items[starts[keys[i] + 1]] = i
        starts[keys[i] + 1] += 1
    return starts_array[: n_keys + 1], items_array


def breadth_first(graph, const int64_t[::1] starts, const int64_t[::1] factors, const uint8_t[::1] free):
    """The free variables, each after a neighbour where it can be. `starts` cuts `factors` by variable."""
    cdef const int64_t[::1] scope_starts = graph.scope_starts
    cdef const int32_t[::1] scope_variables = graph.scope_variables
    cdef uint8_t[::1] waiting = np.array(free), opened = np.zeros(graph.n_factors, np.uint8)
    cdef int64_t[::1] order = np.empty(free.shape[0], np.int64)
    cdef Py_ssize_t root, i, edge, n_done = 0, n_found = 0
    for root in range(free.shape[0]):
        if waiting[root]:
            order[n_found], waiting[root] = root, False
            n_found += 1
        while n_done < n_found:
            for i in range(starts[order[n_done]], starts[order[n_done] + 1]):
                if opened[factors[i]]:
                    continue
                opened[factors[i]] = True
                for edge in range(scope_starts[factors[i]], scope_starts[factors[i] + 1]):
                    if waiting[scope_variables[edge]]:
                        order[n_found], waiting[scope_variables[edge]] = scope_variables[edge], False
                        n_found += 1
            n_done += 1
    return np.asarray(order)[:n_found]


def strides(const int64_t[::1] starts, const int64_t[::1] lengths):
    """C-order strides of the axes with these `lengths`, which `starts` cuts into tables; and the sizes."""
    cdef int64_t[::1] steps = np.empty_like(lengths), sizes = np.ones(starts.shape[0] - 1, np.int64)
    cdef Py_ssize_t table, axis
    for table in range(sizes.shape[0]):
        for axis in range(starts[table + 1] - 1, starts[table] - 1, -1):
            steps[axis] = sizes[table]
            sizes[table] *= lengths[axis]
    return np.asarray(steps), np.asarray(sizes)


def list_cells(
    const int64_t[::1] starts, const int64_t[::1] lengths, const int64_t[::1] steps,
    const int64_t[::1] offsets, int64_t[::1] out,
):
    """Write, in C order, the position of every cell of strided tables, one table after another."""
    cdef Py_ssize_t table, axis, i, size, at = 0
    for table in range(offsets.shape[0]):
        out[at], size = offsets[table], 1
        for axis in range(starts[table + 1] - 1, starts[table] - 1, -1):
            for i in range(at + size, at + size * lengths[axis]):
                out[i] = out[i - size] + steps[axis]
            size *= lengths[axis]
        at += size
