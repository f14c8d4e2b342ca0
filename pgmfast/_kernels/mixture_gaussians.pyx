# instruction sets: all
"""Gaussian columns of a mixture, with NaN for a blank.

Moments are taken about each class's current mean, so that a large offset costs no precision.
"""
cimport cython
from libc.math cimport M_PI, log
from libc.string cimport memcpy

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.mixture cimport CACHE_LINE, TILE, VECTORS, Part, by_row, pf_vec_log, prefetch, vector_at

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
cdef class Blanks(Part):
    """The distribution of a row's blanks given its other cells, for a vector of classes at a time.

    With P the precision and r the residual, the blanks M are Gaussian given the others O, with
    covariance inv(P_MM) and mean -inv(P_MM) P_MO r_O. Filling in that mean lets the row share the code
    for complete ones: its density is the filled row's, divided by the conditional's at its peak.
    """

    cdef const double[:, ::1] means
    cdef const double[:, :, ::1] whiteners
    cdef Py_ssize_t n_columns
    cdef bint has_precisions
    cdef double* centres      # [column][class]
    cdef double* precisions   # [column][column][class]
    cdef double* spreads      # the same: the sum of shares times conditional covariances
    cdef double* fills        # [blank of the tile][class]: its expected residual
    cdef Py_ssize_t* columns  # [blank of the tile]
    cdef Py_ssize_t* cells    # the same: its place in the tile
    cdef Py_ssize_t starts[TILE + 1]  # of each row's blanks
    cdef pf_vec* inverse      # [blank of the row][blank of the row]
    cdef pf_vec* pulls        # [blank of the row]: -P_MO r_O
    cdef pf_vec* residuals    # [column]

    def __init__(self, const double[:, ::1] means, const double[:, :, ::1] whiteners):
        Part.__init__(self, means.shape[0])
        cdef Py_ssize_t d = means.shape[1]
        self.means, self.whiteners, self.n_columns = means, whiteners, d
        self.centres = <double*> self.reserve((1 + 2 * d + TILE) * d * self.n_padded)
        self.precisions = self.centres + d * self.n_padded
        self.spreads = self.precisions + d * d * self.n_padded
        self.fills = self.spreads + d * d * self.n_padded
        self.columns = <Py_ssize_t*> self.reserve(2 * d * TILE)
        self.cells = self.columns + d * TILE
        self.inverse = <pf_vec*> self.reserve((d + 2) * d * PF_WIDTH)
        self.pulls = self.inverse + d * d
        self.residuals = self.pulls + d

    cdef void find_precisions(self) noexcept nogil:
        cdef Py_ssize_t k, source, i, j, m, d = self.n_columns
        cdef double total
        for k in range(self.n_padded):
            source = min(k, self.n_classes - 1)  # spare lanes repeat a class, to stay finite
            for i in range(d):
                self.centres[i * self.n_padded + k] = self.means[source, i]
                for j in range(i + 1):
                    total = 0
                    for m in range(i, d):
                        total += self.whiteners[source, m, i] * self.whiteners[source, m, j]
                    self.precisions[(i * d + j) * self.n_padded + k] = total
                    self.precisions[(j * d + i) * self.n_padded + k] = total
        self.has_precisions = True

    cdef void fill(self, const double* tile, Py_ssize_t count, double* scores) noexcept nogil:
        """List the tile's blanks, find their `fills`, and correct their rows' scores."""
        cdef Py_ssize_t row, j, k, lane, n_found = 0
        cdef double corrections[PF_WIDTH]
        if not self.has_precisions:
            self.find_precisions()
        for row in range(count):
            for j in range(self.n_columns):
                self.columns[n_found], self.cells[n_found] = j, j * TILE + row
                n_found += tile[j * TILE + row] != tile[j * TILE + row]
            self.starts[row + 1] = n_found
            if n_found == self.starts[row]:
                continue
            for k from 0 <= k < self.n_classes by PF_WIDTH:
                self.invert(row, k, corrections)
                self.condition(tile, row, k)
                for lane in range(PF_WIDTH):
                    scores[(k + lane) * TILE + row] += corrections[lane]

    cdef inline void invert(self, Py_ssize_t row, Py_ssize_t k, double* corrections) noexcept nogil:
        """Invert P_MM by Gauss-Jordan. Unless NULL, `corrections` get minus the conditional's log peak."""
        cdef Py_ssize_t a, b, pivot, m = self.starts[row + 1] - self.starts[row]
        cdef const Py_ssize_t* columns = self.columns + self.starts[row]
        cdef pf_vec* inverse = self.inverse
        cdef pf_vec scale, factor
        for a in range(m):
            for b in range(m):
                inverse[a * m + b] = self.entry(self.precisions, columns[a], columns[b], k)[0]
        if corrections:
            vector_at(corrections)[0] = pf_splat(0.5 * m * LOG_TWO_PI)
        for pivot in range(m):
            if corrections:
                vector_at(corrections)[0] -= 0.5 * pf_vec_log(inverse[pivot * m + pivot])
            scale = pf_splat(1) / inverse[pivot * m + pivot]
            inverse[pivot * m + pivot] = pf_splat(1)
            for b in range(m):
                inverse[pivot * m + b] *= scale
            for a in range(m):
                if a != pivot:
                    factor, inverse[a * m + pivot] = inverse[a * m + pivot], pf_splat(0)
                    for b in range(m):
                        inverse[a * m + b] -= factor * inverse[pivot * m + b]

    cdef inline void condition(self, const double* tile, Py_ssize_t row, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t a, b, j, first = self.starts[row], m = self.starts[row + 1] - first
        cdef pf_vec total
        for j in range(self.n_columns):
            self.residuals[j] = tile[j * TILE + row] - vector_at(self.centres + j * self.n_padded + k)[0]
        for a in range(m):
            self.residuals[self.columns[first + a]] = pf_splat(0)
        for a in range(m):
            total = pf_splat(0)
            for j in range(self.n_columns):
                total -= self.entry(self.precisions, self.columns[first + a], j, k)[0] * self.residuals[j]
            self.pulls[a] = total
        for a in range(m):
            total = pf_splat(0)
            for b in range(m):
                total += self.inverse[a * m + b] * self.pulls[b]
            vector_at(self.fills + (first + a) * self.n_padded + k)[0] = total

    cdef void gather(self, Py_ssize_t start, Py_ssize_t count, const double* shares) noexcept nogil:
        """Add what the fills leave out of the second moments: the blanks' conditional covariance."""
        cdef double row_shares[TILE * PF_WIDTH]
        cdef Py_ssize_t k, row, a, b, m
        cdef const Py_ssize_t* columns
        for k from 0 <= k < self.n_classes by PF_WIDTH:
            by_row(shares + k * TILE, row_shares)
            for row in range(count):
                m, columns = self.starts[row + 1] - self.starts[row], self.columns + self.starts[row]
                self.invert(row, k, NULL)
                for a in range(m):
                    for b in range(a + 1):
                        self.entry(self.spreads, columns[a], columns[b], k)[0] += (
                            vector_at(row_shares)[row] * self.inverse[a * m + b]
                        )

    cdef inline pf_vec* entry(self, double* matrix, Py_ssize_t i, Py_ssize_t j, Py_ssize_t k) noexcept nogil:
        return vector_at(matrix + (i * self.n_columns + j) * self.n_padded + k)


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
