# instruction sets: all
"""The E-step of any mixture: one sweep over tiles of rows, in which each `Part` scores and gathers.

Scores and shares are laid out [class][row of the tile], so that normalising vectorises over rows.
"""
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uintptr_t

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_log, pf_splat, pf_vec, pf_vec_sum

import numpy as np

cdef double NEGLIGIBLE = 1e-200  # smaller posteriors would only breed subnormal numbers, which are slow


cdef class Part:
    """Columns that are independent of the others given the class. One object serves one sweep."""

    def __init__(self, Py_ssize_t n_classes):
        self.n_classes = n_classes
        self.n_padded = (n_classes + PF_WIDTH - 1) // PF_WIDTH * PF_WIDTH
        self.buffers = []

    cdef void* reserve(self, Py_ssize_t n_doubles) except NULL:
        """Zeroed memory that starts on a cache line and lives as long as this object."""
        cdef double[::1] buffer = np.zeros(n_doubles + 8)
        self.buffers.append(buffer)
        return <void*> ((<uintptr_t> &buffer[0] + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)

    cdef void prepare(self) noexcept nogil:
        """Set-up that is long enough to be worth doing without the GIL."""

    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
        """Add each class's log-density of `count` rows from `start` to `scores`."""

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        """Add the statistics of the rows just scored. A share is a row's weight times its posterior."""


@cython.final
cdef class Sweep(Part):
    """The hidden class itself: its prior, its posterior in each row, and its expected counts."""

    cdef tuple parts
    cdef void** pointers
    cdef Py_ssize_t n_parts
    cdef const double[::1] log_weights
    cdef double* tile
    cdef pf_vec* class_totals
    cdef double* row_logs
    cdef double* scales

    def __init__(self, const double[::1] log_weights, parts):
        Part.__init__(self, len(log_weights))
        self.log_weights, self.parts = log_weights, tuple(parts)
        self.n_parts = len(self.parts)
        self.pointers = <void**> self.reserve(self.n_parts)
        for i, part in enumerate(self.parts):
            self.pointers[i] = <void*> <Part?> part
        self.row_logs = <double*> self.reserve((2 + self.n_padded) * TILE)
        self.scales, self.tile = self.row_logs + TILE, self.row_logs + 2 * TILE
        self.class_totals = <pf_vec*> self.reserve(self.n_classes * PF_WIDTH)

    def expect(self, Py_ssize_t start, Py_ssize_t stop, const double[::1] weights):
        """Gather statistics; return the rows' weighted log-likelihood and each class's expected count."""
        cdef Py_ssize_t count, row, i
        cdef double row_weights[TILE]
        cdef double log_sums[TILE]
        cdef bint weighted = weights is not None
        with nogil:
            self.prepare()
            for row in range(TILE):
                log_sums[row] = 0
            while start < stop:
                count = min(<Py_ssize_t> TILE, stop - start)
                self.classify(start, count)
                for row in range(count):
                    row_weights[row] = weights[start + row] if weighted else 1.0
                for row in range(count, TILE):
                    row_weights[row] = 0
                for row in range(TILE):
                    log_sums[row] += row_weights[row] * self.row_logs[row] if row_weights[row] > 0 else 0.0
                self.weigh(row_weights)
                for i in range(self.n_parts):
                    (<Part> self.pointers[i]).gather(start, count, self.tile)
                start += count
            for row in range(1, TILE):
                log_sums[0] += log_sums[row]
        return log_sums[0], np.array([pf_vec_sum(self.class_totals[i]) for i in range(self.n_classes)])

    def predict(self, Py_ssize_t start, Py_ssize_t stop, double[::1] logs, double[:, ::1] posteriors):
        """Write the rows' log-likelihoods and, unless None, their posteriors (zeros if impossible)."""
        cdef Py_ssize_t count, row, k
        cdef double term
        cdef Py_ssize_t n_wanted = 0 if posteriors is None else self.n_classes
        with nogil:
            self.prepare()
            while start < stop:
                count = min(<Py_ssize_t> TILE, stop - start)
                self.classify(start, count)
                for row in range(count):
                    logs[start + row] = self.row_logs[row]
                    for k in range(n_wanted):
                        term = self.tile[k * TILE + row]
                        posteriors[start + row, k] = term * self.scales[row] if term > NEGLIGIBLE else 0.0
                start += count

    cdef void prepare(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_parts):
            (<Part> self.pointers[i]).prepare()

    cdef void classify(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Leave the rows' log-likelihoods in `row_logs`; their posteriors are `tile` times `scales`."""
        cdef Py_ssize_t i, k, row
        cdef double log_weight
        cdef double peaks[TILE]
        cdef double* tile = self.tile
        for k in range(self.n_padded):
            log_weight = self.log_weights[k] if k < self.n_classes else 0.0
            for row in range(TILE):
                tile[k * TILE + row] = log_weight
        for i in range(self.n_parts):
            (<Part> self.pointers[i]).score(start, count, tile)
        for i in range(VECTORS // EXP_BATCH):
            row = i * EXP_BATCH * PF_WIDTH
            exponentiate(vector_at(tile + row), self.n_classes, peaks + row, self.scales + row)
        for row in range(TILE):
            self.row_logs[row] = peaks[row] + pf_log(self.scales[row])
            self.scales[row] = 1 / self.scales[row] if peaks[row] > -INFINITY else 0.0

    cdef void weigh(self, const double* row_weights) noexcept nogil:
        """Turn `tile` into shares, and add them up by class."""
        cdef Py_ssize_t k, row
        cdef double scales[TILE]
        cdef double* shares
        cdef pf_vec total
        for row in range(TILE):
            scales[row] = self.scales[row] * row_weights[row]
        for k in range(self.n_classes):
            shares, total = self.tile + k * TILE, pf_splat(0)
            for row in range(TILE):
                shares[row] = shares[row] * scales[row] if shares[row] > NEGLIGIBLE else 0.0
            for row in range(VECTORS):
                total += vector_at(shares)[row]
            self.class_totals[k] += total
        for row in range(self.n_classes * TILE, self.n_padded * TILE):
            self.tile[row] = 0


cdef inline void exponentiate(
    pf_vec* scores, Py_ssize_t n_classes, double* peaks, double* totals
) noexcept nogil:
    """For a batch of rows, replace the scores by their exponentials relative to each row's peak."""
    cdef Py_ssize_t k, i
    cdef pf_vec peak[EXP_BATCH]
    cdef pf_vec total[EXP_BATCH]
    cdef pf_vec terms[EXP_BATCH]
    for i in range(EXP_BATCH):
        peak[i], total[i] = pf_splat(-INFINITY), pf_splat(0)
    for k in range(n_classes):
        for i in range(EXP_BATCH):
            peak[i] = pf_vec_max(scores[k * VECTORS + i], peak[i])
    for k in range(n_classes):
        for i in range(EXP_BATCH):
            terms[i] = scores[k * VECTORS + i] - peak[i]
        pf_vec_exps(terms, EXP_BATCH)
        for i in range(EXP_BATCH):
            scores[k * VECTORS + i] = terms[i]
            total[i] += terms[i]
    for i in range(EXP_BATCH):
        vector_at(peaks)[i], vector_at(totals)[i] = peak[i], total[i]
