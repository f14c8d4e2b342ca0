"""A directed acyclic graph that changes one edge at a time, and the best such change."""
cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr

from pgmfast._kernels.helpers cimport pf_mix

import numpy as np

cdef enum:
    UNKNOWN = -1


@cython.final
cdef class MovingGraph:
    """`edges[child, parent]` with each node's ancestors as a bitset, so that a cycle is seen at once.

    A move (child, parent, flip) adds that edge if it is absent, and else removes it or, with flip, turns it.
    """

    cdef readonly object edges
    cdef readonly object favourites  # the parent of each child's best legal toggle when last seen, or -1
    cdef int64_t[::1] favourite
    cdef readonly uint64_t fingerprint  # a hash of the edges toggled so far
    cdef uint8_t[:, ::1] has_edge
    cdef uint64_t[:, ::1] ancestors
    cdef uint8_t[::1] stale
    cdef Py_ssize_t n

    def __init__(self, edges):
        self.n = len(edges)
        self.edges = np.array(edges, dtype=bool, order="C")
        self.has_edge = self.edges.view(np.uint8)
        self.ancestors = np.zeros((self.n, self.n // 64 + 1), np.uint64)
        self.favourite = self.favourites = np.full(self.n, UNKNOWN, np.int64)
        self.stale = np.ones(self.n, np.uint8)
        for node in range(self.n):
            self.find_ancestors(node)

    cdef inline bint descends(self, Py_ssize_t node, Py_ssize_t ancestor) noexcept nogil:
        return self.ancestors[node, ancestor >> 6] >> (ancestor & 63) & 1

    cdef void find_ancestors(self, Py_ssize_t node) noexcept nogil:
        cdef Py_ssize_t parent, word
        if not self.stale[node]:
            return
        self.stale[node] = False
        for word in range(self.ancestors.shape[1]):
            self.ancestors[node, word] = 0
        parent = self.next_parent(node, 0)
        while parent < self.n:
            self.find_ancestors(parent)
            self.ancestors[node, parent >> 6] |= <uint64_t> 1 << (parent & 63)
            for word in range(self.ancestors.shape[1]):
                self.ancestors[node, word] |= self.ancestors[parent, word]
            parent = self.next_parent(node, parent + 1)

    cpdef bint stays_acyclic(self, Py_ssize_t child, Py_ssize_t parent, bint flip) noexcept:
        cdef Py_ssize_t other
        if not self.has_edge[child, parent]:
            return child != parent and not self.descends(parent, child)
        for other in range(self.n if flip else 0):
            if self.has_edge[child, other] and self.descends(other, parent):
                return False
        return True

    def toggle(self, Py_ssize_t child, Py_ssize_t parent):
        """Add or remove one edge. The child's row of gains may then change, and no other."""
        cdef Py_ssize_t node
        cdef bint removed = self.has_edge[child, parent]
        self.has_edge[child, parent] = not removed
        self.fingerprint ^= edge_hash(child, parent)
        for node in range(self.n):
            self.stale[node] = node == child or self.descends(node, child)
            if node == child or (removed and (node == parent or self.descends(parent, node))):
                self.favourite[node] = UNKNOWN
        for node in range(self.n):
            self.find_ancestors(node)

    def best_move(self, const double[:, ::1] gains, double floor, double tolerance, recent):
        """The move that gains most, if more than `floor`, and leads to no fingerprint in `recent`.

        `gains[child, parent]` is the gain from toggling that edge. Gains within `tolerance` tie, and an edge
        that is worth the same both ways then points to the later node.
        """
        cdef Py_ssize_t child, parent
        cdef double gain, best = floor + tolerance
        cdef int flip
        cdef bint hopeful
        move = None
        for child in range(self.n - 1, -1, -1):
            hopeful = gains[child, self.find_favourite(child, &gains[child, 0])] > best
            parent = 0 if hopeful else self.next_parent(child, 0)  # else only turning an edge can win
            while parent < self.n:
                for flip in range(1 + self.has_edge[child, parent]):
                    gain = gains[child, parent] + (gains[parent, child] if flip else 0)
                    if gain > best and self.stays_acyclic(child, parent, flip):
                        if self.fingerprint_after(child, parent, flip) not in recent:
                            best, move = gain + tolerance, (child, parent, flip == 1)
                parent = parent + 1 if hopeful else self.next_parent(child, parent + 1)
        return move

    cdef Py_ssize_t find_favourite(self, Py_ssize_t child, const double* gains) noexcept:
        cdef Py_ssize_t parent, best = self.favourite[child]
        if best == UNKNOWN or self.descends(best, child):
            best = child  # whose gain is -inf
            for parent in range(self.n):
                if gains[parent] > gains[best] and not self.descends(parent, child):
                    best = parent
            self.favourite[child] = best
        return best

    cdef inline Py_ssize_t next_parent(self, Py_ssize_t child, Py_ssize_t start) noexcept nogil:
        """The first parent from `start` on, or n."""
        cdef const uint8_t* row = &self.has_edge[child, 0]
        cdef const uint8_t* found = <const uint8_t*> memchr(row + start, 1, self.n - start)
        return found - row if found else self.n

    cdef uint64_t fingerprint_after(self, Py_ssize_t child, Py_ssize_t parent, bint flip) noexcept:
        return self.fingerprint ^ edge_hash(child, parent) ^ (edge_hash(parent, child) if flip else 0)


cdef inline uint64_t edge_hash(uint64_t child, uint64_t parent) noexcept:
    return pf_mix(child << 32 | parent)
