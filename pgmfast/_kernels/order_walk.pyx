"""Local search over orders of the variables, where each takes its best known parents among those before it.

Parent sets that the walk uses, or nearly uses, are marked: scoring their neighbours is what may
reveal better ones.
"""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from pgmfast._kernels.helpers cimport pf_rng, pf_rng_bits, pf_rng_seed
from pgmfast._kernels.parent_sets cimport Mask, Options, ParentSet, ParentSets, bit, lowest_slot

import numpy as np

cdef enum:
    MOST_SCATTERED = 8


@cython.final
cdef class OrderWalk:
    """One walk. Several may run at once on the same `ParentSets`, while nothing is added to them."""

    cdef ParentSets known
    cdef Py_ssize_t n, n_queued, n_touched
    cdef int32_t[::1] order, position, saved_order, cluster
    cdef int32_t[::1] chosen   # the rank of each variable's parent set
    cdef int32_t[::1] queue    # variables that may have a better place
    cdef int32_t[::1] touched  # variables whose parents were chosen anew since the order was saved
    cdef uint8_t[::1] queued, is_touched
    cdef double[:, ::1] crossing  # [v, w]: the change in w's score if v moves to its other side
    cdef double[::1] totals  # the change in the whole score for each place of the variable being moved
    cdef double gain  # since the order was saved
    cdef pf_rng rng
    cdef readonly int64_t work  # the sets and places looked at so far

    def __init__(self, ParentSets known, uint64_t seed, uint64_t stream):
        self.known, self.n = known, known.n
        self.order, self.position, self.chosen, self.queue, self.touched, self.saved_order, self.cluster = (
            np.zeros((7, self.n), np.int32))
        self.queued, self.is_touched = np.zeros((2, self.n), np.uint8)
        self.crossing, self.totals = np.zeros((self.n, self.n)), np.zeros(self.n)
        pf_rng_seed(&self.rng, seed, stream)

    def begin(self, const int32_t[::1] order):
        """Climb from an order. Needed whenever the known sets have changed."""
        cdef Py_ssize_t place, variable
        with nogil:
            for place in range(self.n):
                self.order[place], self.position[order[place]] = order[place], place
            for variable in range(self.n):
                self.choose_parents(variable, False)
                self.enqueue(variable)
            self.climb()

    def kick(self, Py_ssize_t n_kicks):
        """Try so many times to escape the local optimum."""
        with nogil:
            for _ in range(n_kicks):
                self.try_escape()

    def finish(self):
        """The score and the order reached. Marks every set that one move from here would use."""
        cdef Py_ssize_t variable
        cdef double score = 0
        with nogil:
            for variable in range(self.n):
                self.choose_parents(variable, True)
                self.weigh_places(variable, True)
                score += self.current(variable).score
        return score, np.array(self.order)

    def parents(self):
        return [self.known.parents_at(child, self.chosen[child]) for child in range(self.n)]

    cdef inline ParentSet* current(self, Py_ssize_t child) noexcept nogil:
        return self.known.of[child].sets + self.chosen[child]

    cdef inline Py_ssize_t below(self, Py_ssize_t n) noexcept nogil:
        return (pf_rng_bits(&self.rng) >> 32) * n >> 32

    cdef inline void enqueue(self, Py_ssize_t variable) noexcept nogil:
        if not self.queued[variable]:
            self.queued[variable], self.queue[self.n_queued] = True, variable
            self.n_queued += 1

    cdef void choose_parents(self, Py_ssize_t child, bint mark) noexcept nogil:
        """Find the child's best set in this order, and what it would be if any one variable crossed it."""
        cdef Options* options = self.known.of + child
        cdef ParentSet* candidate = options.sets
        cdef ParentSet* best
        cdef ParentSet* end = options.sets + options.size
        cdef Mask after = 0, settled = 0, missing, needed, freed
        cdef Py_ssize_t slot
        cdef int32_t place = self.position[child]
        for slot in range(options.n_slots):
            after |= <Mask> (self.position[options.variables[slot]] > place) << slot
            self.crossing[options.variables[slot], child] = 0
        while missing := candidate.members & after:
            if not missing & (missing - 1 | settled):  # one more variable before the child would allow it
                settled |= missing
                self.crossing[options.variables[lowest_slot(missing)], child] = candidate.score
                if mark:
                    candidate.close = True
            candidate += 1
        best, needed = candidate, candidate.members
        self.chosen[child] = best - options.sets
        if mark:
            best.close = True
        while settled:
            self.crossing[options.variables[lowest_slot(settled)], child] -= best.score
            settled &= settled - 1
        while needed:
            candidate += 1
            if candidate < end and (candidate.members & after or not needed & ~candidate.members):
                continue
            freed = needed & ~candidate.members if candidate < end else needed  # the rest are required
            needed ^= freed
            if mark and candidate < end:
                candidate.close = True
            while freed:
                self.crossing[options.variables[lowest_slot(freed)], child] = (
                    candidate.score - best.score if candidate < end else -INFINITY)
                freed &= freed - 1
        self.work += candidate - options.sets + 2 * options.n_slots

    cdef void weigh_places(self, Py_ssize_t variable, bint mark) noexcept nogil:
        """Fill `totals`. Later places allow more of the variable's own sets, so one scan finds them all."""
        cdef Options* options = self.known.of + variable
        cdef ParentSet* candidate = options.sets
        cdef ParentSet* end = options.sets + options.size
        cdef Py_ssize_t here = self.position[variable], place, other, slot
        cdef double others = 0, own = self.current(variable).score
        cdef Mask after = 0
        self.totals[here] = 0
        for place in range(here + 1, self.n):
            others += self.crossing[variable, self.order[place]]
            self.totals[place] = others
        others = 0
        for place in range(here - 1, -1, -1):
            others += self.crossing[variable, self.order[place]]
            self.totals[place] = others
        for place in range(self.n - 1, -1, -1):
            while candidate < end and candidate.members & after:
                candidate += 1
            self.totals[place] += candidate.score - own if candidate < end else -INFINITY
            if mark and candidate < end:
                candidate.close = True
            other = self.order[place if place > here else max(place - 1, 0)]
            slot = self.known.slots[variable, other]
            if slot >= 0:
                after |= bit(slot)
        self.work += candidate - options.sets + 4 * self.n

    cdef Py_ssize_t pick_place(self, double floor) noexcept nogil:
        """A random one of the places whose total is at least `floor`."""
        cdef Py_ssize_t place = 0, count = 0
        cdef const double* totals = &self.totals[0]
        for place in range(self.n):
            count += totals[place] >= floor
        count = self.below(count)
        for place in range(self.n):
            count -= totals[place] >= floor
            if count < 0:
                break
        return place

    cdef void move(self, Py_ssize_t variable, Py_ssize_t target) noexcept nogil:
        cdef Py_ssize_t start = self.position[variable], place = start, other
        cdef Py_ssize_t step = 1 if target > start else -1
        cdef bint affected = False
        self.gain += self.totals[target]
        while place != target:
            other = self.order[place + step]
            self.order[place], self.position[other] = other, place
            place += step
        self.order[target], self.position[variable] = variable, target
        while place != start:
            place -= step
            other = self.order[place]
            affected |= self.known.slots[variable, other] >= 0
            if self.known.slots[other, variable] >= 0:
                self.update(other)
        if affected:
            self.update(variable)

    cdef void update(self, Py_ssize_t child) noexcept nogil:
        """After its predecessors changed: if its parents do too, all concerned are due another look."""
        cdef ParentSet* before = self.current(child)
        cdef Mask concerned
        self.choose_parents(child, False)
        if not self.is_touched[child]:
            self.is_touched[child], self.touched[self.n_touched] = True, child
            self.n_touched += 1
        if self.current(child) != before:
            self.enqueue(child)
            concerned = before.members | self.current(child).members
            while concerned:
                self.enqueue(self.known.of[child].variables[lowest_slot(concerned)])
                concerned &= concerned - 1

    cdef void climb(self) noexcept nogil:
        """Move variables to their best places. Random choices among ties drift across equivalent graphs."""
        cdef Py_ssize_t variable, place, index, idle = 0
        cdef double best, tolerance = self.known.tolerance
        while self.n_queued:
            index = self.below(self.n_queued)
            self.n_queued -= 1
            variable, self.queue[index] = self.queue[index], self.queue[self.n_queued]
            self.weigh_places(variable, False)
            best = 0
            for place in range(self.n):
                best = max(best, self.totals[place])
            idle = 0 if best > 2 * tolerance else idle + 1
            if idle < 2 * self.n:
                self.move(variable, self.pick_place(best - tolerance))
            self.queued[variable] = False

    cdef void try_escape(self) noexcept nogil:
        """Scatter a few connected variables and climb again; go back if that ends lower."""
        cdef Py_ssize_t i, place, size = self.pick_cluster(1 + self.below(MOST_SCATTERED))
        for i in range(self.n_touched):
            self.is_touched[self.touched[i]] = False
        for place in range(self.n):
            self.saved_order[place] = self.order[place]
        self.gain = self.n_touched = 0
        for i in range(size):
            self.weigh_places(self.cluster[i], False)
            self.move(self.cluster[i], self.pick_place(-1e300))
        self.climb()
        for i in range(self.n_touched):
            self.current(self.touched[i]).tried = True
        if self.gain < -self.known.tolerance:
            for place in range(self.n):
                self.order[place], self.position[self.saved_order[place]] = self.saved_order[place], place
            for i in range(self.n_touched):
                self.choose_parents(self.touched[i], False)

    cdef Py_ssize_t pick_cluster(self, Py_ssize_t wanted) noexcept nogil:
        """Grow `cluster` from a random variable along the edges of the current graph. Gives its size."""
        cdef Py_ssize_t size = 1, variable, other, count, pick, i
        self.cluster[0] = self.below(self.n)
        for _ in range(2 * wanted - 2):
            variable, count, pick = self.cluster[self.below(size)], 0, self.cluster[0]
            for other in range(self.n):
                if self.crossing[variable, other] < 0 or self.crossing[other, variable] < 0:
                    count += 1
                    if self.below(count) == 0:
                        pick = other
            for i in range(size):
                if self.cluster[i] == pick:
                    break
            else:
                self.cluster[size] = pick
                size += 1
            if size == wanted:
                break
        return size
