# instruction sets: all
"""Integrating out the blanks of correlated Gaussian columns."""
cimport cython
from libc.math cimport M_PI, log

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat
from pgmfast._kernels.mixture cimport by_row, pf_vec_log, vector_at

cdef double LOG_TWO_PI = log(2 * M_PI)


@cython.final
cdef class Blanks(Part):
    """The distribution of a row's blanks given its other cells, for a vector of classes at a time.

    With P the precision and r the residual, the blanks M are Gaussian given the others O, with
    covariance inv(P_MM) and mean -inv(P_MM) P_MO r_O. Filling in that mean lets the row share the code
    for complete ones: its density is the filled row's, divided by the conditional's at its peak.
    """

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

    cdef void invert(self, Py_ssize_t row, Py_ssize_t k, double* corrections) noexcept nogil:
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

    cdef void condition(self, const double* tile, Py_ssize_t row, Py_ssize_t k) noexcept nogil:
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

    cdef pf_vec* entry(self, double* matrix, Py_ssize_t i, Py_ssize_t j, Py_ssize_t k) noexcept nogil:
        return vector_at(matrix + (i * self.n_columns + j) * self.n_padded + k)
