# instruction sets: all
"""Gaussian columns of a mixture, with NaN for a blank.

Moments are taken about each class's current mean, so that a large offset costs no precision.
"""
cimport cython
from libc.math cimport M_PI, log
from libc.string cimport memcpy

from pgmfast._kernels.gaussian_blanks cimport Blanks
from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.mixture cimport CACHE_LINE, TILE, VECTORS, Part, prefetch, vector_at

import numpy as np

cdef enum:
    STRIP = 8  # vectors whose sums stay in registers
    TALL = 2   # the block of products that stays in registers
    WIDE = 4
    DOUBLE = 8  # bytes

cdef double LOG_TWO_PI = log(2 * M_PI)


cdef class PointsPart(Part):
    """Holds a tile of `values` by column."""

    cdef const double[:, :] values
    cdef const double[:, ::1] means
    cdef Py_ssize_t n_columns
    cdef double* tile

    def __init__(self, const double[:, :] values, const double[:, ::1] means):
        Part.__init__(self, means.shape[0])
        self.values, self.means, self.n_columns = values, means, means.shape[1]
        self.tile = <double*> self.reserve(self.n_columns * TILE)

    @cython.final
    cdef Py_ssize_t load(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Copy rows in, filling the tile up with a class's mean. Returns the number of blanks."""
        cdef Py_ssize_t j, row, step = self.values.strides[0], n_blanks = 0
        cdef const char* source
        cdef const char* ahead
        cdef double* column
        for j in range(self.n_columns):
            source, column = <const char*> &self.values[start, j], self.tile + j * TILE
            # Whichever the order of `values`, this asks for all of the next tile by the last column.
            ahead = source + TILE * step + (0 if step == DOUBLE else j * (TILE - 1) * DOUBLE)
            for row in range(TILE * DOUBLE // CACHE_LINE):
                prefetch(ahead + row * CACHE_LINE)
            if step == DOUBLE:
                memcpy(column, source, count * DOUBLE)
            else:
                for row in range(count):
                    column[row] = (<const double*> (source + row * step))[0]
            for row in range(count, TILE):
                column[row] = self.means[0, j]
        for row in range(self.n_columns * TILE):
            n_blanks += self.tile[row] != self.tile[row]
        return n_blanks


@cython.final
cdef class DiagonalPart(PointsPart):
    """Columns that are independent given the class, so that a blank simply drops out."""

    cdef const double[:, ::1] curvatures  # -1 / (2 variance)
    cdef const double[:, ::1] log_peaks   # the log-density at the mean
    cdef bint has_blanks                  # in this tile
    cdef double* seen                     # like `tile`: 1 for a value and 0 for a blank
    cdef pf_vec* moments                  # [class][column][power of the residual]

    def __init__(self, values, means, variances):
        PointsPart.__init__(self, values, means)
        self.curvatures, self.log_peaks = -0.5 / variances, -0.5 * (LOG_TWO_PI + np.log(variances))
        self.seen = <double*> self.reserve(self.n_columns * TILE)
        self.moments = <pf_vec*> self.reserve(3 * self.n_classes * self.n_columns * PF_WIDTH)

    def statistics(self):
        """(3, classes, columns): the observed cells' weight, and their sums of residuals and squares."""
        cdef Py_ssize_t i
        cdef double[::1] sums = np.empty(3 * self.n_classes * self.n_columns)
        for i in range(len(sums)):
            sums[i] = pf_vec_sum(self.moments[i])
        return np.reshape(sums, (self.n_classes, self.n_columns, 3)).transpose(2, 0, 1)

    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
        cdef Py_ssize_t cell
        cdef double* tile = self.tile
        self.has_blanks = self.load(start, count) > 0
        if not self.has_blanks:
            self.add_scores(scores, NULL)
            return
        for cell in range(self.n_columns * TILE):
            self.seen[cell] = 1.0 if tile[cell] == tile[cell] else 0.0
            tile[cell] = tile[cell] if tile[cell] == tile[cell] else 0.0
        self.add_scores(scores, vector_at(self.seen))

    cdef inline void add_scores(self, double* scores, const pf_vec* seen) noexcept nogil:
        cdef Py_ssize_t k, j, first, i
        cdef pf_vec sums[STRIP]
        cdef pf_vec residual, term
        cdef double mean, curvature, log_peak, log_peaks
        for k in range(self.n_classes):
            for first from 0 <= first < VECTORS by STRIP:
                log_peaks = 0
                for i in range(STRIP):
                    sums[i] = pf_splat(0)
                for j in range(self.n_columns):
                    mean, curvature, log_peak = self.means[k, j], self.curvatures[k, j], self.log_peaks[k, j]
                    if seen:
                        for i in range(STRIP):
                            residual = vector_at(self.tile + j * TILE)[first + i] - mean
                            term = log_peak + curvature * residual * residual
                            sums[i] += seen[j * VECTORS + first + i] * term
                    else:
                        log_peaks += log_peak
                        for i in range(STRIP):
                            residual = vector_at(self.tile + j * TILE)[first + i] - mean
                            sums[i] += curvature * residual * residual
                for i in range(STRIP):
                    vector_at(scores + k * TILE)[first + i] += sums[i] + log_peaks

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        cdef Py_ssize_t k, j, i
        cdef pf_vec share, residual, weights, sums, squares
        cdef pf_vec* moments = self.moments
        for k in range(self.n_classes):
            for j in range(self.n_columns):
                weights = sums = squares = pf_splat(0)
                for i in range(VECTORS):
                    share = vector_at(shares + k * TILE)[i]
                    if self.has_blanks:
                        share *= vector_at(self.seen + j * TILE)[i]
                    residual = vector_at(self.tile + j * TILE)[i] - self.means[k, j]
                    weights += share
                    share *= residual
                    sums += share
                    squares += share * residual
                moments[0] += weights
                moments[1] += sums
                moments[2] += squares
                moments += 3


@cython.final
cdef class FullPart(PointsPart):
    """Correlated columns. `whiteners` are the inverses of the covariances' lower Cholesky factors.

    Given `imputed`, shaped like `values`, gathering writes each blank's expected value there instead.
    """

    cdef const double[:, :, ::1] whiteners
    cdef double[:, :] imputed
    cdef bint imputing
    cdef Blanks blanks
    cdef Py_ssize_t n_blanks  # in this tile
    cdef double* log_peaks
    cdef double* residuals    # [column][row] for one class, with zero columns up to a whole block
    cdef double* weighted     # the same, times the shares
    cdef double[:, ::1] sums
    cdef double[:, :, ::1] products  # only the lower triangle is complete

    def __init__(self, values, means, const double[:, :, ::1] whiteners, double[:, :] imputed=None):
        PointsPart.__init__(self, values, means)
        cdef Py_ssize_t d = self.n_columns, padded = (d + WIDE - 1) // WIDE * WIDE
        self.whiteners, self.imputed, self.imputing = whiteners, imputed, imputed is not None
        self.blanks = Blanks(means, whiteners)
        self.log_peaks = <double*> self.reserve(self.n_classes)
        self.residuals = <double*> self.reserve(2 * padded * TILE)
        self.weighted = self.residuals + padded * TILE
        self.sums, self.products = np.zeros((self.n_classes, d)), np.zeros((self.n_classes, padded, padded))

    def statistics(self):
        """The expected sums of residuals (classes, d) and of their outer products (classes, d, d)."""
        cdef Py_ssize_t k, i, j, d = self.n_columns
        result = np.empty((self.n_classes, d, d))
        cdef double[:, :, ::1] out = result
        for k in range(self.n_classes):
            for i in range(d):
                for j in range(i + 1):
                    spread = self.blanks.spreads[(i * d + j) * self.n_padded + k]
                    out[k, i, j] = out[k, j, i] = self.products[k, i, j] + spread
        return np.asarray(self.sums), result

    cdef void prepare(self) noexcept nogil:
        cdef Py_ssize_t k, j
        for k in range(self.n_classes):
            for j in range(self.n_columns):
                self.log_peaks[k] += log(self.whiteners[k, j, j]) - 0.5 * LOG_TWO_PI

    cdef void score(self, Py_ssize_t start, Py_ssize_t count, double* scores) noexcept nogil:
        cdef Py_ssize_t k
        self.n_blanks = self.load(start, count)
        if self.n_blanks:
            self.blanks.fill(self.tile, count, scores)
        for k in range(self.n_classes):
            self.find_residuals(k)
            add_log_densities(
                &self.whiteners[k, 0, 0], self.residuals, self.n_columns, self.log_peaks[k], scores + k * TILE
            )

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        cdef Py_ssize_t k, j, i
        cdef pf_vec total, term
        cdef pf_vec* weighted = vector_at(self.weighted)
        cdef const pf_vec* residuals = vector_at(self.residuals)
        if self.imputing:
            self.impute(start, count, shares)
            return
        for k in range(self.n_classes):
            self.find_residuals(k)
            for j in range(self.n_columns):
                total = pf_splat(0)
                for i in range(VECTORS):
                    term = vector_at(shares + k * TILE)[i] * residuals[j * VECTORS + i]
                    weighted[j * VECTORS + i] = term
                    total += term
                self.sums[k, j] += pf_vec_sum(total)
            add_products(weighted, residuals, self.n_columns, &self.products[k, 0, 0], self.products.shape[2])
        if self.n_blanks:
            self.blanks.gather(start, count, shares)

    cdef void impute(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        cdef Py_ssize_t i, k, j, row
        cdef double total, expected
        for i in range(self.n_blanks):
            j, row, total = self.blanks.columns[i], self.blanks.cells[i] % TILE, 0
            for k in range(self.n_classes):
                expected = self.means[k, j] + self.blanks.fills[i * self.n_padded + k]
                total += shares[k * TILE + row] * expected
            self.imputed[start + row, j] = total

    cdef void find_residuals(self, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j, i, n_padded = self.n_padded
        cdef double mean
        cdef double* residuals = self.residuals
        cdef const pf_vec* tile = vector_at(self.tile)
        for j in range(self.n_columns):
            mean = self.means[k, j]
            for i in range(VECTORS):
                vector_at(residuals)[j * VECTORS + i] = tile[j * VECTORS + i] - mean
        for i in range(self.n_blanks):
            residuals[self.blanks.cells[i]] = self.blanks.fills[i * n_padded + k]


cdef void add_log_densities(
    const double* whitener, const double* residuals, Py_ssize_t d, double log_peak, double* scores
) noexcept nogil:
    cdef Py_ssize_t first, i, j, v
    cdef pf_vec whitened[STRIP]
    cdef pf_vec distances[STRIP]
    for first from 0 <= first < VECTORS by STRIP:
        for v in range(STRIP):
            distances[v] = pf_splat(0)
        for i in range(d):
            for v in range(STRIP):
                whitened[v] = whitener[i * d + i] * vector_at(residuals + i * TILE)[first + v]
            for j in range(i):
                for v in range(STRIP):
                    whitened[v] += whitener[i * d + j] * vector_at(residuals + j * TILE)[first + v]
            for v in range(STRIP):
                distances[v] += whitened[v] * whitened[v]
        for v in range(STRIP):
            vector_at(scores)[first + v] += log_peak - 0.5 * distances[v]


cdef void add_products(
    const pf_vec* left, const pf_vec* right, Py_ssize_t d, double* products, Py_ssize_t stride
) noexcept nogil:
    """Add the inner products of the columns, for every block that touches the lower triangle."""
    cdef Py_ssize_t i, j, v, a, b
    cdef pf_vec sums[TALL * WIDE]
    for i from 0 <= i < d by TALL:
        for j from 0 <= j < i + TALL by WIDE:
            for a in range(TALL * WIDE):
                sums[a] = pf_splat(0)
            for v in range(VECTORS):
                for a in range(TALL):
                    for b in range(WIDE):
                        sums[a * WIDE + b] += left[(i + a) * VECTORS + v] * right[(j + b) * VECTORS + v]
            for a in range(TALL):
                for b in range(WIDE):
                    products[(i + a) * stride + j + b] += pf_vec_sum(sums[a * WIDE + b])
