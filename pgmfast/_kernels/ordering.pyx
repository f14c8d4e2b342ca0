"""Elimination orders: greedy trials, repeated in proportion to the work that a better order would save.

An order's cost is the total size of the cliques that it makes. The result depends on the problem alone,
so the cache never changes an answer.
"""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, log2, round, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset

from pgmfast._kernels.arena cimport release, rewind, take, take_ints
from pgmfast._kernels.helpers cimport pf_mix, pf_rng, pf_rng_bits, pf_rng_seed, pf_rng_uniform

cdef enum:
    CACHE_SLOTS = 1024
    DENSE_LIMIT = 2048  # up to this many variables, edges are a bit matrix; beyond it, a hash set

cdef double HOPELESS = 1e20  # a trial gives up at this cost
cdef double SEARCH_SHARE = 0.15  # steps of search for each cell of the best order so far
cdef double LONGEST_SEARCH = 8e8  # steps: a few seconds


cdef struct Heuristic:
    int weighting    # an edge counts 1, the product of its ends' sizes, or of their logarithms
    int relative     # divide the fill by nothing, by the root of the neighbours' weight, or by that weight
    double noise
    bint sweep       # grow one eliminated region, which suits lattices

cdef struct Vertex:
    int* neighbours  # eliminated ones are dropped when the list is next read
    int n_neighbours
    int capacity
    int place        # in the heap; -1 once eliminated
    int reached      # when a sweep first came next to it
    bint changed
    double weight
    double around    # the neighbours' total weight
    double fill      # the total weight of the edges missing between its neighbours
    double jitter
    double key

cdef struct Graph:
    Arena* arena
    const Problem* problem
    Heuristic heuristic
    Vertex* vertices
    uint64_t* edges
    uint64_t edge_slots
    uint64_t n_edges
    int* heap
    int heap_size
    int* changed
    int n_changed
    int64_t steps


@cython.final
cdef class Orderer:
    def __cinit__(self):
        self.cache = <CachedOrder*> calloc(CACHE_SLOTS, sizeof(CachedOrder))
        if not self.cache:
            raise MemoryError

    def __dealloc__(self):
        release(&self.arena)
        if self.cache:
            for slot in range(CACHE_SLOTS):
                free(self.cache[slot].order)
        free(self.cache)

    cdef double choose(self, const Problem* problem, double effort, int* order) except -1 nogil:
        """Write an order and return its cost. `effort` is how often it will be run; 0 asks for one trial."""
        cdef int n = problem.n_variables
        if n > DENSE_LIMIT:
            return self.search(problem, effort, order)
        cdef uint64_t key = fingerprint(problem, effort)
        cdef CachedOrder* entry = &self.cache[key % CACHE_SLOTS]
        if entry.key == key and entry.n_variables == n and entry.order:
            memcpy(order, entry.order, n * sizeof(int))
            return entry.cost
        cdef double cost = self.search(problem, effort, order)
        cdef int* stored = <int*> realloc(entry.order, (n + 1) * sizeof(int))
        if stored:
            memcpy(stored, order, n * sizeof(int))
            entry[0] = CachedOrder(key, n, stored, cost)
        return cost

    cdef double search(self, const Problem* problem, double effort, int* order) except -1 nogil:
        cdef Graph graph
        cdef pf_rng rng
        cdef double cost, best = HOPELESS, spent = 0
        cdef int trial = 0
        cdef int* candidate
        pf_rng_seed(&rng, 0, 0)
        while trial == 0 or spent < min(SEARCH_SHARE * effort * best, LONGEST_SEARCH):
            if (trial >= 2 and best > 1e17) or (trial >= 24 and best > 1e13):  # it will never fit any memory
                break
            rewind(&self.arena)
            candidate = take_ints(&self.arena, problem.n_variables)
            build(&graph, &self.arena, problem, pick_heuristic(trial, &rng), &rng)
            cost = eliminate_all(&graph, best, candidate)
            if cost < best:
                best = cost
                memcpy(order, candidate, problem.n_variables * sizeof(int))
            spent += graph.steps
            trial += 1
            if trial % 128 == 0:
                check_signals()
        return best


cdef int check_signals() except -1 with gil:
    return PyErr_CheckSignals()


cdef uint64_t fingerprint(const Problem* problem, double effort) noexcept nogil:
    cdef uint64_t key = <uint64_t> effort
    cdef int i
    for i in range(problem.n_variables):
        key = stir(key, <uint64_t> problem.sizes[i] * 4 + problem.stages[i])
    for i in range(problem.n_scopes + 1):
        key = stir(key, problem.starts[i])
    for i in range(problem.starts[problem.n_scopes]):
        key = stir(key, problem.variables[i])
    return pf_mix(key)


cdef inline uint64_t stir(uint64_t key, uint64_t value) noexcept nogil:
    return ((key << 23 | key >> 41) + value + 1) * 0x9E3779B97F4A7C15ULL


cdef Heuristic pick_heuristic(int trial, pf_rng* rng) noexcept nogil:
    if trial == 0:
        return Heuristic(1, 0, 0, False)
    if trial % 8 == 1:
        return Heuristic(2, 0, 0 if trial == 1 else 1e-3, True)
    if trial == 2:
        return Heuristic(2, 2, 0, False)
    return Heuristic(pf_rng_bits(rng) % 3, pf_rng_bits(rng) % 3, 0.8 * pf_rng_uniform(rng), False)


cdef int build(
    Graph* graph, Arena* arena, const Problem* problem, Heuristic heuristic, pf_rng* rng
) except -1 nogil:
    """The graph that links variables which share a scope."""
    cdef int n = problem.n_variables, v, scope
    cdef Vertex* vertex
    memset(graph, 0, sizeof(Graph))
    graph.arena, graph.problem, graph.heuristic, graph.steps = arena, problem, heuristic, 40 * <int64_t> n + 50
    graph.heap, graph.changed = take_ints(arena, n), take_ints(arena, n)
    graph.vertices = <Vertex*> take(arena, n * sizeof(Vertex))
    memset(graph.vertices, 0, n * sizeof(Vertex))
    clear_edges(graph, n * n // 64 + 1 if n <= DENSE_LIMIT else 1 << 14)
    for v in range(n):
        vertex = &graph.vertices[v]
        vertex.weight = problem.sizes[v] if heuristic.weighting else 1
        if heuristic.weighting == 2:
            vertex.weight = round(4 * log2(vertex.weight))  # whole numbers keep the running sums exact
        vertex.jitter = 1 + heuristic.noise * pf_rng_uniform(rng) if heuristic.noise else 1
        mark_changed(graph, v)
    for scope in range(problem.n_scopes):
        v = problem.starts[scope]
        link_all(graph, problem.variables + v, problem.starts[scope + 1] - v)
    return 0


cdef double eliminate_all(Graph* graph, double give_up, int* order) except -1 nogil:
    cdef const Problem* problem = graph.problem
    cdef double cost = 0, clique = 1
    cdef int v, i, done = 0, last = problem.n_variables
    for v in range(problem.n_variables - 1, -1, -1):
        if problem.stages[v] == KEPT:  # kept variables go last, in their own order
            last -= 1
            order[last] = v
            clique *= problem.sizes[v]
        else:
            graph.vertices[v].key = INFINITY
            put(graph, v, graph.heap_size)
            graph.heap_size += 1
            sift(graph, v)
    cost = clique
    while done < last:
        rekey_changed(graph)
        v = pop(graph)
        order[done] = v
        done += 1
        drop_eliminated(graph, &graph.vertices[v])
        clique = problem.sizes[v]
        for i in range(graph.vertices[v].n_neighbours):
            clique *= problem.sizes[graph.vertices[v].neighbours[i]]
        cost += clique
        if cost >= give_up:
            return INFINITY
        eliminate(graph, v, done)
    return cost


cdef int eliminate(Graph* graph, int v, int time) except -1 nogil:
    """Make the neighbours a clique, then take the vertex out of their running sums."""
    cdef Vertex* vertex = &graph.vertices[v]
    cdef Vertex* other
    cdef bint filled = vertex.fill > 0
    cdef int i
    if filled:
        link_all(graph, vertex.neighbours, vertex.n_neighbours)
    vertex.place = -1
    for i in range(vertex.n_neighbours):
        other = &graph.vertices[vertex.neighbours[i]]
        other.around -= vertex.weight
        other.fill -= vertex.weight * (other.around - (vertex.around - other.weight))
        if filled and not other.reached:
            other.reached = time
        mark_changed(graph, vertex.neighbours[i])
    return 0


cdef int link_all(Graph* graph, const int* members, int n) except -1 nogil:
    cdef int i, j
    graph.steps += n * n // 2
    for i in range(n):
        for j in range(i):
            if not linked(graph, members[i], members[j]):
                link(graph, members[i], members[j])
    return 0


cdef int link(Graph* graph, int a, int b) except -1 nogil:
    """Add an edge. It mends a gap for the common neighbours, and opens gaps at its own ends."""
    if graph.vertices[a].n_neighbours > graph.vertices[b].n_neighbours:
        a, b = b, a
    cdef Vertex* first = &graph.vertices[a]
    cdef Vertex* second = &graph.vertices[b]
    cdef double common = 0, weight = first.weight * second.weight
    cdef int i, c
    drop_eliminated(graph, first)
    graph.steps += 10 + 2 * first.n_neighbours
    for i in range(first.n_neighbours):
        c = first.neighbours[i]
        if linked(graph, b, c):
            common += graph.vertices[c].weight
            graph.vertices[c].fill -= weight
            mark_changed(graph, c)
    first.fill += second.weight * (first.around - common)
    second.fill += first.weight * (second.around - common)
    first.around += second.weight
    second.around += first.weight
    append(graph.arena, first, b)
    append(graph.arena, second, a)
    return store_edge(graph, a, b)


cdef inline int append(Arena* arena, Vertex* vertex, int neighbour) except -1 nogil:
    cdef int* longer
    if vertex.n_neighbours == vertex.capacity:
        vertex.capacity = 2 * vertex.capacity + 8
        longer = take_ints(arena, vertex.capacity)
        if vertex.n_neighbours:
            memcpy(longer, vertex.neighbours, vertex.n_neighbours * sizeof(int))
        vertex.neighbours = longer
    vertex.neighbours[vertex.n_neighbours] = neighbour
    vertex.n_neighbours += 1
    return 0


cdef inline void drop_eliminated(Graph* graph, Vertex* vertex) noexcept nogil:
    cdef int i, kept = 0
    for i in range(vertex.n_neighbours):
        vertex.neighbours[kept] = vertex.neighbours[i]
        kept += graph.vertices[vertex.neighbours[i]].place >= 0
    vertex.n_neighbours = kept


cdef inline void mark_changed(Graph* graph, int v) noexcept nogil:
    if not graph.vertices[v].changed:
        graph.vertices[v].changed = True
        graph.changed[graph.n_changed] = v
        graph.n_changed += 1


# The edge set.

cdef int clear_edges(Graph* graph, uint64_t slots) except -1 nogil:
    graph.edges = <uint64_t*> take(graph.arena, slots * 8)
    graph.edge_slots = slots
    memset(graph.edges, 0, slots * 8)
    return 0


cdef inline uint64_t* edge_slot(Graph* graph, uint64_t key) noexcept nogil:
    cdef uint64_t slot = pf_mix(key) & (graph.edge_slots - 1)
    while graph.edges[slot] and graph.edges[slot] != key:
        slot = (slot + 1) & (graph.edge_slots - 1)
    return &graph.edges[slot]


cdef inline uint64_t edge_key(int a, int b) noexcept nogil:
    return <uint64_t> max(a, b) << 32 | min(a, b)


cdef inline bint linked(Graph* graph, int a, int b) noexcept nogil:
    cdef int n = graph.problem.n_variables
    if n > DENSE_LIMIT:
        return edge_slot(graph, edge_key(a, b))[0] != 0
    return graph.edges[(a * n + b) >> 6] >> ((a * n + b) & 63) & 1


cdef inline int store_edge(Graph* graph, int a, int b) except -1 nogil:
    cdef int n = graph.problem.n_variables
    cdef uint64_t* old = graph.edges
    cdef uint64_t slot, old_slots = graph.edge_slots
    if n <= DENSE_LIMIT:
        old[(a * n + b) >> 6] |= 1ULL << ((a * n + b) & 63)
        old[(b * n + a) >> 6] |= 1ULL << ((b * n + a) & 63)
        return 0
    graph.n_edges += 1
    if 2 * graph.n_edges > old_slots:
        clear_edges(graph, 4 * old_slots)
        for slot in range(old_slots):
            if old[slot]:
                edge_slot(graph, old[slot])[0] = old[slot]
    edge_slot(graph, edge_key(a, b))[0] = edge_key(a, b)
    return 0


# The heap of vertices still to eliminate, by stage and then by key.

cdef void rekey_changed(Graph* graph) noexcept nogil:
    cdef Vertex* vertex
    cdef double key
    cdef int i
    graph.steps += 12 * graph.n_changed
    for i in range(graph.n_changed):
        vertex = &graph.vertices[graph.changed[i]]
        vertex.changed = False
        if vertex.place < 0 or graph.problem.stages[graph.changed[i]] == KEPT:
            continue
        key = vertex.fill
        if graph.heuristic.sweep and key > 0:
            key = key + 1e-6 * vertex.reached if vertex.reached else 1e12 * (key + 1e4 * (vertex.jitter - 1))
        else:
            if graph.heuristic.relative:
                key /= sqrt(vertex.around + 1) if graph.heuristic.relative == 1 else vertex.around + 1
            key = (key + 1e-6 * vertex.around) * vertex.jitter
        vertex.key = key
        sift(graph, graph.changed[i])
    graph.n_changed = 0


cdef inline bint before(Graph* graph, int a, int b) noexcept nogil:
    if graph.problem.stages[a] != graph.problem.stages[b]:
        return graph.problem.stages[a] < graph.problem.stages[b]
    return graph.vertices[a].key < graph.vertices[b].key


cdef inline void put(Graph* graph, int v, int place) noexcept nogil:
    graph.heap[place] = v
    graph.vertices[v].place = place


cdef void sift(Graph* graph, int v) noexcept nogil:
    cdef int child, place = graph.vertices[v].place
    while place and before(graph, v, graph.heap[(place - 1) >> 1]):
        put(graph, graph.heap[(place - 1) >> 1], place)
        place = (place - 1) >> 1
    while 2 * place + 1 < graph.heap_size:
        child = 2 * place + 1
        child += child + 1 < graph.heap_size and before(graph, graph.heap[child + 1], graph.heap[child])
        if not before(graph, graph.heap[child], v):
            break
        put(graph, graph.heap[child], place)
        place = child
    put(graph, v, place)


cdef int pop(Graph* graph) noexcept nogil:
    cdef int first = graph.heap[0]
    graph.heap_size -= 1
    put(graph, graph.heap[graph.heap_size], 0)
    sift(graph, graph.heap[0])
    return first
