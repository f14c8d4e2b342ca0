"""For each variable, the parent sets that could be its best under some order of the variables."""
from libc.math cimport INFINITY
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memmove

from pgmfast._kernels.helpers cimport pf_popcount

import numpy as np

cdef enum:
    ADDITIONS = 8  # kept from the exploration of a large set
    LEADERS = 4  # when slots run short, only an addition ranked this high may bring a new variable in


cdef class ParentSets:
    """Parents travel as rows of an array, padded with `n`. A child has at most 128 possible parents."""

    def __cinit__(self, Py_ssize_t n, double tolerance):
        self.n, self.tolerance = n, tolerance
        self.slots = np.full((n, n), -1, np.int16)
        self.of = <Options*> calloc(n + 1, sizeof(Options))
        if not self.of:
            raise MemoryError

    def __dealloc__(self):
        cdef Py_ssize_t child
        for child in range(self.n if self.of else 0):
            free(self.of[child].sets)
        free(self.of)

    def add(self, const int32_t[::1] children, const int32_t[:, ::1] parents, const double[::1] scores,
            const double[:, ::1] neighbours, Py_ssize_t n_shares, Py_ssize_t share):
        """Take in families, and the score of each with each variable toggled as a parent.

        Only one of `n_shares` of the children is served, so that threads can take a share each.
        """
        cdef Py_ssize_t family, child, i
        cdef Mask members, member
        with nogil:
            for family in range(children.shape[0]):
                child, members, member = children[family], 0, 1
                if child % n_shares != share:
                    continue
                for i in range(parents.shape[1]):
                    if member and parents[family, i] < self.n:
                        member = self.bit_for(child, parents[family, i], SLOTS)
                        members |= member
                if member:
                    self.offer(self.of + child, members, scores[family], True)
                    self.offer_neighbours(child, members, scores[family], &neighbours[family, 0])

    def take_wanted(self, Py_ssize_t most_tried):
        """The children, parents and scores of the sets to explore: all close ones, and the best tried."""
        cdef Py_ssize_t child, i, room
        cdef ParentSet* candidate
        children, parents, scores = [], [], []
        for child in range(self.n):
            room = most_tried
            for i in range(self.of[child].size):
                candidate = self.of[child].sets + i
                if not candidate.explored and (candidate.close or (candidate.tried and room)):
                    room -= not candidate.close
                    candidate.explored = True
                    children.append(child)
                    parents.append(variables_of(self.of + child, candidate.members))
                    scores.append(candidate.score)
                candidate.tried = False
        return children, parents, scores

    def parents_at(self, Py_ssize_t child, Py_ssize_t rank):
        return variables_of(self.of + child, self.of[child].sets[rank].members)

    cdef Mask bit_for(self, Py_ssize_t child, Py_ssize_t variable, Py_ssize_t limit) noexcept nogil:
        """The variable's bit; a new one if the child has used fewer than `limit`; otherwise 0."""
        cdef Options* options = self.of + child
        if self.slots[child, variable] < 0:
            if options.n_slots >= limit:
                return 0
            self.slots[child, variable] = options.n_slots
            options.variables[options.n_slots] = variable
            options.n_slots += 1
        return bit(self.slots[child, variable])

    cdef int offer_neighbours(self, Py_ssize_t child, Mask members, double score,
                              const double* scores) except -1 nogil:
        """Offer every removal and the best additions. Orders that bar all of those call for small sets."""
        cdef Py_ssize_t variable, other, rank, size = pf_popcount(<uint64_t> members)
        size += pf_popcount(<uint64_t> (members >> 64))
        cdef Py_ssize_t most_additions = ADDITIONS + (SLOTS >> 2 * min(size, 4))
        cdef Mask member
        cdef bint welcome
        for variable in range(self.n):
            member = bit(self.slots[child, variable]) if self.slots[child, variable] >= 0 else 0
            if scores[variable] <= (-INFINITY if members & member else score + self.tolerance):
                continue
            if not members & member:
                rank = 0
                for other in range(self.n):
                    rank += scores[other] > scores[variable] + self.tolerance
                if rank >= most_additions:
                    continue
                welcome = rank < LEADERS or self.n <= SLOTS
                member = self.bit_for(child, variable, SLOTS if welcome else SLOTS // 2)
            if member:
                self.offer(self.of + child, members ^ member, scores[variable], False)
        return 0

    cdef int offer(self, Options* options, Mask members, double score, bint explored) except -1 nogil:
        """Keep a set unless a subset is as good, and then drop its supersets that are no better."""
        cdef ParentSet* sets = options.sets
        cdef Py_ssize_t place = 0, kept, i
        while place < options.size and sets[place].score >= score - self.tolerance:
            if not sets[place].members & ~members:
                sets[place].explored |= explored and sets[place].members == members
                return 0
            place += 1
        while place and sets[place - 1].score <= score + self.tolerance:  # it goes before its equals
            place -= 1
        kept = place
        for i in range(place, options.size):
            sets[kept] = sets[i]
            kept += members & ~sets[i].members != 0
        options.size = kept
        if kept == options.capacity:
            sets = <ParentSet*> realloc(sets, (2 * kept + 16) * sizeof(ParentSet))
            if not sets:
                raise MemoryError
            options.sets, options.capacity = sets, 2 * kept + 16
        memmove(sets + place + 1, sets + place, (kept - place) * sizeof(ParentSet))
        sets[place] = ParentSet(members, score, explored, False, False)
        options.size += 1
        return 0


cdef tuple variables_of(const Options* options, Mask members):
    variables = []
    while members:
        variables.append(options.variables[lowest_slot(members)])
        members &= members - 1
    return tuple(sorted(variables))
