"""A factor graph's scopes, indexed both ways for the exact engine. Shared, read-only, by all threads."""
cimport cython

from pgmfast._kernels.arena cimport release, take, take_ints

import numpy as np


@cython.final
cdef class Topology:
    def __cinit__(self, graph):
        cdef const int[::1] cards = np.append(graph.cards, np.int32(0))  # never empty, so it has an address
        cdef const int[::1] scope_variables = np.append(graph.scope_variables, np.int32(0))
        cdef const int64_t[::1] state_starts = graph.state_starts
        cdef const int64_t[::1] table_starts = graph.table_starts
        cdef const int64_t[::1] scope_starts = graph.scope_starts
        self.arrays = cards, scope_variables, state_starts, table_starts, scope_starts
        self.cards, self.scope_variables = &cards[0], &scope_variables[0]
        self.state_starts, self.table_starts = &state_starts[0], &table_starts[0]
        self.scope_starts = &scope_starts[0]
        self.n_variables, self.n_factors, self.directed = graph.n_variables, graph.n_factors, graph.directed
        index_scopes(self)
        sort_variables(self)

    def __dealloc__(self):
        release(&self.arena)


cdef int index_scopes(Topology graph) except -1:
    cdef int64_t entry, stride, n_entries = graph.scope_starts[graph.n_factors]
    cdef int v, factor
    graph.strides = <int64_t*> take(&graph.arena, n_entries * 8)
    graph.holders = take_ints(&graph.arena, n_entries)
    graph.holder_starts = <int64_t*> take(&graph.arena, (graph.n_variables + 1) * 8)
    for v in range(graph.n_variables + 1):
        graph.holder_starts[v] = 0
    for entry in range(n_entries):
        graph.holder_starts[graph.scope_variables[entry]] += 1
    for v in range(graph.n_variables):
        graph.holder_starts[v + 1] += graph.holder_starts[v]  # ends, which the filling below turns into starts
    for factor in range(graph.n_factors - 1, -1, -1):
        stride = 1
        for entry in range(graph.scope_starts[factor + 1] - 1, graph.scope_starts[factor] - 1, -1):
            v = graph.scope_variables[entry]
            graph.strides[entry], stride = stride, stride * graph.cards[v]
            graph.holder_starts[v] -= 1
            graph.holders[graph.holder_starts[v]] = factor
    return 0


cdef int sort_variables(Topology graph) except -1:
    cdef int* waiting = take_ints(&graph.arena, graph.n_variables)
    cdef int v, child, done = 0, n = 0
    cdef int64_t entry
    graph.parents_first = take_ints(&graph.arena, graph.n_variables)
    for v in range(graph.n_variables):
        waiting[v] = graph.scope_starts[v + 1] - graph.scope_starts[v] - 1 if graph.directed else 0
        if not waiting[v]:
            graph.parents_first[n], n = v, n + 1
    while graph.directed and done < n:
        v, done = graph.parents_first[done], done + 1
        for entry in range(graph.holder_starts[v], graph.holder_starts[v + 1]):
            child = graph.holders[entry]
            if child != v:
                waiting[child] -= 1
                if not waiting[child]:
                    graph.parents_first[n], n = child, n + 1
    if n < graph.n_variables:
        raise ValueError("a directed factor graph has a cycle")
    return 0
