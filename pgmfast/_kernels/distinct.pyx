# instruction sets: all
"""Finding repeated rows. Each row is packed, without loss, into a key of 32-bit words for a hash table."""
cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from pgmfast._kernels.columns cimport Columns, load_codes
from pgmfast._kernels.helpers cimport pf_mix

import numpy as np


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)

cdef enum:
    BLOCK = 512  # rows


@cython.final
cdef class RowSet:
    """The distinct rows seen so far, in order of first appearance, with their total weights."""

    cdef Columns columns
    cdef int32_t[::1] word_of, shift_of  # where each column lies in a key
    cdef Py_ssize_t n_words
    cdef uint32_t[:, ::1] block_keys  # (word, row)
    cdef uint32_t[:, ::1] keys  # (entry, word)
    cdef int64_t[::1] first_rows
    cdef double[::1] totals
    cdef uint32_t[::1] slots  # entry + 1, or 0 where free; twice as many as there is room for entries
    cdef readonly Py_ssize_t size

    def __init__(self, Columns columns, cards):
        cdef int word = 0, used = 0, bits
        cdef Py_ssize_t j
        self.columns = columns
        self.word_of, self.shift_of = np.zeros((2, columns.n_columns), np.int32)
        for j in range(columns.n_columns):
            bits = int(cards[j]).bit_length()  # for code + 1
            if used + bits > 32:
                word, used = word + 1, 0
            self.word_of[j], self.shift_of[j] = word, used % 32
            used += bits
        self.n_words = word + 1
        self.block_keys = np.empty((self.n_words, BLOCK), np.uint32)
        self.keys = np.empty((0, self.n_words), np.uint32)
        self.first_rows, self.totals = np.empty(0, np.int64), np.empty(0)

    def add(self, const double[::1] weights, Py_ssize_t start, Py_ssize_t stop, uint32_t[::1] entries=None):
        """Take in rows start..stop, except those of weight zero. `entries` gets each row's distinct row."""
        cdef uint32_t* entry_of = &entries[0] if entries is not None and stop else NULL
        cdef const double* weight_of = &weights[0] if weights is not None and stop else NULL
        while start < stop:
            if self.size + BLOCK > self.totals.shape[0]:
                self.grow()
            with nogil:
                while start < stop and self.size + BLOCK <= self.totals.shape[0]:
                    self.add_block(weight_of, entry_of, start, min(<Py_ssize_t> BLOCK, stop - start))
                    start += BLOCK

    def result(self):
        """The position of each distinct row's first copy, and the weight of all its copies."""
        return np.array(self.first_rows[:self.size]), np.array(self.totals[:self.size])

    cdef grow(self):
        cdef Py_ssize_t room = max(2 * self.totals.shape[0], 2 * BLOCK), entry, word
        cdef uint64_t slot
        cdef uint32_t mixed
        self.keys = _enlarged(self.keys, room)
        self.first_rows = _enlarged(self.first_rows, room)
        self.totals = _enlarged(self.totals, room)
        self.slots = np.zeros(2 * room, np.uint32)
        with nogil:
            for entry in range(self.size):
                mixed = 0
                for word in range(self.n_words):
                    mixed = absorb(mixed, self.keys[entry, word])
                slot = pf_mix(mixed) & (2 * room - 1)
                while self.slots[slot]:
                    slot = (slot + 1) & (2 * room - 1)
                self.slots[slot] = <uint32_t> entry + 1

    cdef void pack(self, Py_ssize_t start, Py_ssize_t n_rows, uint32_t* hashes) noexcept nogil:
        cdef int32_t codes[BLOCK]
        cdef uint32_t* words
        cdef Py_ssize_t i, j
        cdef int shift
        memset(&self.block_keys[0, 0], 0, self.n_words * BLOCK * sizeof(uint32_t))
        memset(hashes, 0, BLOCK * sizeof(uint32_t))
        for j in range(self.columns.n_columns):
            words, shift = &self.block_keys[self.word_of[j], 0], self.shift_of[j]
            load_codes(self.columns.at + j, start, n_rows, codes)
            for i in range(n_rows):
                words[i] |= <uint32_t> (codes[i] + 1) << shift
        for j in range(self.n_words):
            words = &self.block_keys[j, 0]
            for i in range(n_rows):
                hashes[i] = absorb(hashes[i], words[i])

    cdef void add_block(
        self, const double* weights, uint32_t* entries, Py_ssize_t start, Py_ssize_t n_rows
    ) noexcept nogil:
        cdef uint32_t hashes[BLOCK]
        cdef uint64_t homes[BLOCK]
        cdef uint64_t mask = self.slots.shape[0] - 1, slot
        cdef Py_ssize_t i, word
        cdef double weight
        self.pack(start, n_rows, hashes)
        for i in range(n_rows):
            homes[i] = pf_mix(hashes[i]) & mask
            __builtin_prefetch(&self.slots[homes[i]])
        for i in range(n_rows):
            weight = weights[start + i] if weights else 1
            if weight == 0:
                continue
            slot = homes[i]
            while self.slots[slot] and not self.equals(self.slots[slot] - 1, i):
                slot = (slot + 1) & mask
            if not self.slots[slot]:
                for word in range(self.n_words):
                    self.keys[self.size, word] = self.block_keys[word, i]
                self.first_rows[self.size], self.totals[self.size] = start + i, 0
                self.size += 1
                self.slots[slot] = <uint32_t> self.size
            self.totals[self.slots[slot] - 1] += weight
            if entries:
                entries[start + i] = self.slots[slot] - 1

    cdef inline bint equals(self, Py_ssize_t entry, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t word
        for word in range(self.n_words):
            if self.keys[entry, word] != self.block_keys[word, row]:
                return False
        return True


cdef inline uint32_t absorb(uint32_t mixed, uint32_t word) noexcept nogil:
    mixed = (mixed ^ word) * <uint32_t> 0x9E3779B1U
    return mixed ^ mixed >> 15


cdef _enlarged(view, Py_ssize_t room):
    old = np.asarray(view)
    new = np.empty((room, *old.shape[1:]), old.dtype)
    new[:len(old)] = old
    return new
