"""The best state of attractive spins, as a minimum cut, by Boykov and Kolmogorov's method.

A site with a positive field is fed by the source, one with a negative field drains to the sink, and a bond
is a pair of arcs. A tree grows from each terminal; where they meet, flow is pushed along the path, and the
sites that it cuts off look for new parents. In the end, the source's tree is the set of spins that are up.

`solve` works on a range of sites, ignoring arcs that leave it. Ranges can so be solved side by side and in
the cache, and a wider range then carries on from their trees.
"""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT32_MAX, int8_t, int32_t, int64_t

cdef enum:
    NONE = -1      # as a link in a queue: not queued
    TERMINAL = -2  # as a parent
    ORPHAN = -3
    SOURCE = 1     # as a tree; 0 is no tree
    SINK = -1

cdef struct Site:
    double excess     # the capacity left from the source, or if negative to the sink
    int32_t parent
    int32_t rank      # which of the site's arcs leads to its parent
    int32_t next      # in the queue of active sites; the last points to itself
    int32_t checked   # when `depth` was last known to be right
    int32_t depth
    int32_t tree

cdef struct Grid:  # arcs 2 k and 2 k + 1 of a site lead forward and back along axis k
    Py_ssize_t degree
    Py_ssize_t offsets[6]

cdef struct Sparse:
    const int64_t* starts
    const int32_t* heads
    const int64_t* reverses

ctypedef fused Arcs:
    Grid
    Sparse

cdef struct Search:
    Site* sites
    double* capacity
    int32_t* orphans  # a ring with room for the whole range
    Py_ssize_t start, stop, first_orphan, n_orphans
    int32_t first_active, last_active, time


SITE_BYTES = sizeof(Site)


@cython.final
cdef class MinCut:
    """Give `strides` for an open lattice, and otherwise compressed rows with each arc's reverse."""

    cdef unsigned char[::1] memory
    cdef Site* sites
    cdef double[::1] capacity
    cdef int32_t[::1] orphans
    cdef const int64_t[::1] starts, reverses
    cdef const int32_t[::1] heads
    cdef Grid grid
    cdef Sparse sparse

    def __init__(self, memory, capacity, orphans, strides=(), rows=None):
        self.memory, self.capacity, self.orphans = memory, capacity, orphans
        self.sites = <Site*> &self.memory[0]
        self.grid.degree = 2 * len(strides)
        for axis, stride in enumerate(strides):
            self.grid.offsets[2 * axis], self.grid.offsets[2 * axis + 1] = stride, -stride
        if rows is not None:
            self.starts, self.heads, self.reverses = rows
            self.sparse = Sparse(&self.starts[0], &self.heads[0], &self.reverses[0])

    def plant(self, Py_ssize_t start, const double[:] field):
        """Make each site of a range the root of a tree, unless it has no field."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(field.shape[0]):
                self.sites[start + i] = Site(field[i], TERMINAL, 0, NONE, 0, 1, (field[i] > 0) - (field[i] < 0))

    def solve(self, Py_ssize_t start, Py_ssize_t stop, const int64_t[:, ::1] active, int32_t time):
        """Find the range's greatest flow, growing from the ranges in `active`. Returns a later `time`."""
        cdef Search search = Search(
            self.sites, &self.capacity[0], &self.orphans[start], start, stop, 0, 0, NONE, NONE, time
        )
        cdef Py_ssize_t part, site
        cdef bint finished = False
        with nogil:
            for part in range(active.shape[0]):
                for site in range(active[part, 0], active[part, 1]):
                    if self.sites[site].tree:
                        activate(&search, site)
        while not finished:
            with nogil:
                finished = grow(&search, &self.grid) if self.grid.degree else grow(&search, &self.sparse)
            PyErr_CheckSignals()
        return search.time + 1

    def read(self, int8_t[::1] spins):
        cdef Py_ssize_t site
        with nogil:
            for site in range(spins.shape[0]):
                spins[site] = 1 if self.sites[site].tree == SOURCE else -1


cdef inline Py_ssize_t first_arc(const Arcs* arcs, Py_ssize_t site) noexcept nogil:
    if Arcs is Grid:
        return site * arcs.degree
    else:
        return arcs.starts[site]


cdef inline Py_ssize_t count_arcs(const Arcs* arcs, Py_ssize_t site) noexcept nogil:
    if Arcs is Grid:
        return arcs.degree
    else:
        return arcs.starts[site + 1] - arcs.starts[site]


cdef inline Py_ssize_t head(const Arcs* arcs, Py_ssize_t site, Py_ssize_t rank) noexcept nogil:
    if Arcs is Grid:
        return site + arcs.offsets[rank]
    else:
        return arcs.heads[arcs.starts[site] + rank]


cdef inline Py_ssize_t reverse(const Arcs* arcs, Py_ssize_t site, Py_ssize_t rank, Py_ssize_t to) noexcept nogil:
    if Arcs is Grid:
        return to * arcs.degree + (rank ^ 1)
    else:
        return arcs.reverses[arcs.starts[site] + rank]


cdef inline double room(
    const Search* search, const Arcs* arcs, Py_ssize_t site, Py_ssize_t rank, Py_ssize_t other, bint outward
) noexcept nogil:
    """The capacity left from a site to its neighbour, or the other way; none if that is out of range."""
    if not search.start <= other < search.stop:
        return 0
    return search.capacity[first_arc(arcs, site) + rank if outward else reverse(arcs, site, rank, other)]


cdef inline void activate(Search* search, Py_ssize_t site) noexcept nogil:
    if search.sites[site].next == NONE:
        if search.first_active == NONE:
            search.first_active = <int32_t> site
        else:
            search.sites[search.last_active].next = <int32_t> site
        search.sites[site].next = search.last_active = <int32_t> site


cdef inline void orphan(Search* search, Py_ssize_t site) noexcept nogil:
    cdef Py_ssize_t place = search.first_orphan + search.n_orphans, size = search.stop - search.start
    search.sites[site].parent = ORPHAN
    search.orphans[place - size if place >= size else place] = <int32_t> site
    search.n_orphans += 1


cdef bint grow(Search* search, const Arcs* arcs) noexcept nogil:
    """Work through active sites for a while. Returns whether none is left."""
    cdef Site* sites = search.sites
    cdef Py_ssize_t site, rank
    cdef int budget = 1 << 14
    while search.first_active != NONE and budget > 0:
        site = search.first_active
        rank = expand(search, arcs, site) if sites[site].tree else NONE
        if rank == NONE:
            search.first_active = NONE if sites[site].next == site else sites[site].next
            sites[site].next = NONE
            continue
        budget -= 1
        search.time += search.time < INT32_MAX - 1 or restart_clock(search)
        augment(search, arcs, site, rank)
        while search.n_orphans:
            site = search.orphans[search.first_orphan]
            search.n_orphans -= 1
            search.first_orphan += 1
            if search.first_orphan == search.stop - search.start or not search.n_orphans:
                search.first_orphan = 0
            adopt(search, arcs, site)
    return search.first_active == NONE


cdef bint restart_clock(Search* search) noexcept nogil:
    cdef Py_ssize_t site
    for site in range(search.start, search.stop):
        search.sites[site].checked, search.sites[site].depth = 0, 1
    search.time = 0
    return True


cdef inline Py_ssize_t expand(Search* search, const Arcs* arcs, Py_ssize_t site) noexcept nogil:
    """Take free neighbours into the site's tree. Returns the rank of an arc to the other tree, or NONE."""
    cdef Site* here = &search.sites[site]
    cdef Site* there
    cdef Py_ssize_t rank, other
    for rank in range(count_arcs(arcs, site)):
        other = head(arcs, site, rank)
        if room(search, arcs, site, rank, other, here.tree == SOURCE) <= 0:
            continue
        there = &search.sites[other]
        if there.tree == -here.tree:
            return rank
        if not there.tree:
            there.tree = here.tree
            activate(search, other)
        elif there.checked > here.checked or there.depth <= here.depth:
            continue  # this site is not known to offer a shorter way
        there.parent, there.checked, there.depth = <int32_t> site, here.checked, here.depth + 1
        there.rank = <int32_t> (reverse(arcs, site, rank, other) - first_arc(arcs, other))
    return NONE


cdef inline void augment(Search* search, const Arcs* arcs, Py_ssize_t site, Py_ssize_t rank) noexcept nogil:
    """Push all that fits along the path through the arc that joins the two trees."""
    cdef Py_ssize_t other = head(arcs, site, rank)
    cdef Py_ssize_t forward = first_arc(arcs, site) + rank, backward = reverse(arcs, site, rank, other)
    cdef double flow
    if search.sites[site].tree == SINK:
        site, other, forward, backward = other, site, backward, forward
    flow = min(search.capacity[forward], bottleneck(search, arcs, site, SOURCE))
    flow = min(flow, bottleneck(search, arcs, other, SINK))
    search.capacity[forward] -= flow
    search.capacity[backward] += flow
    push(search, arcs, site, SOURCE, flow)
    push(search, arcs, other, SINK, flow)


cdef inline double bottleneck(const Search* search, const Arcs* arcs, Py_ssize_t site, int tree) noexcept nogil:
    cdef const Site* here = &search.sites[site]
    cdef double least = 1e300
    while here.parent != TERMINAL:
        least = min(least, search.capacity[
            reverse(arcs, site, here.rank, here.parent) if tree == SOURCE else first_arc(arcs, site) + here.rank
        ])
        site = here.parent
        here = &search.sites[site]
    return min(least, tree * here.excess)


cdef inline void push(Search* search, const Arcs* arcs, Py_ssize_t site, int tree, double flow) noexcept nogil:
    cdef Site* here = &search.sites[site]
    cdef Py_ssize_t along, against, parent
    while here.parent != TERMINAL:
        parent = here.parent
        along, against = first_arc(arcs, site) + here.rank, reverse(arcs, site, here.rank, parent)
        if tree == SOURCE:
            along, against = against, along
        search.capacity[along] -= flow
        search.capacity[against] += flow
        if search.capacity[along] <= 0:
            orphan(search, site)
        site = parent
        here = &search.sites[site]
    here.excess -= tree * flow
    if here.excess == 0:
        orphan(search, site)


cdef inline void adopt(Search* search, const Arcs* arcs, Py_ssize_t site) noexcept nogil:
    """Find the orphan the parent nearest to its terminal, or else free it and orphan its children."""
    cdef Site* sites = search.sites
    cdef Site* here = &sites[site]
    cdef Py_ssize_t rank, other, best = NONE
    cdef int32_t depth, least = INT32_MAX, tree = here.tree
    for rank in range(count_arcs(arcs, site)):
        other = head(arcs, site, rank)
        if room(search, arcs, site, rank, other, tree == SINK) > 0 and sites[other].tree == tree:
            depth = rooted_depth(sites, other, search.time)
            if depth < least:
                best, least = rank, depth
    if best != NONE:
        here.parent, here.rank = <int32_t> head(arcs, site, best), <int32_t> best
        here.checked, here.depth = search.time, least + 1
        return
    here.tree = 0
    for rank in range(count_arcs(arcs, site)):
        other = head(arcs, site, rank)
        if search.start <= other < search.stop and sites[other].tree == tree:
            if room(search, arcs, site, rank, other, tree == SINK) > 0:
                activate(search, other)
            if sites[other].parent == site:
                orphan(search, other)


cdef inline int32_t rooted_depth(Site* sites, Py_ssize_t site, int32_t time) noexcept nogil:
    """The length of the site's path to its terminal, noted along the way; INT32_MAX if it meets an orphan."""
    cdef Py_ssize_t at = site
    cdef int32_t depth = 0, noted
    while sites[at].checked != time:
        if sites[at].parent == ORPHAN:
            return INT32_MAX
        if sites[at].parent == TERMINAL:
            sites[at].checked, sites[at].depth = time, 1
            break
        depth += 1
        at = sites[at].parent
    noted = depth = depth + sites[at].depth
    while site != at:
        sites[site].checked, sites[site].depth = time, noted
        noted -= 1
        site = sites[site].parent
    return depth
