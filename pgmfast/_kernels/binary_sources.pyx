# instruction sets: all
"""The posterior of binary sources s in each row, one row per vector lane.

Its logarithm is, up to a constant, the sum of field_k s_k plus the sum over l < k of coupling_kl s_k s_l.
"""
cimport cython
from libc.math cimport INFINITY, fabs

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_exp, pf_log, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.mixture cimport Part, vector_at

import numpy as np


cdef extern from "tiles.h" nogil:
    pf_vec pf_vec_max(pf_vec a, pf_vec b)
    pf_vec pf_vec_exp(pf_vec x)

cdef int MOST_SWEEPS = 100
cdef double SETTLED = 1e-6  # the bound is flat at its optimum, so its error is about the square of this


@cython.final
cdef class Sources(Part):
    """`fields` is (rows, sources). `couplings` is (rows or 1, sources, sources), with a zero diagonal.

    The posterior is exact if `guesses` is None. Otherwise it is the mean-field one found from those means.
    """

    cdef const double[:, ::1] row_fields, guesses
    cdef const double[:, :, ::1] row_couplings
    cdef Py_ssize_t n_sources
    cdef bint exact
    cdef pf_vec* fields
    cdef pf_vec* means
    cdef pf_vec* couplings
    cdef pf_vec* pairs   # [source][earlier source]: E[s_k s_l]
    cdef pf_vec* totals  # the same, weighted and summed over the rows
    cdef pf_vec* joint   # [configuration]
    cdef double log_sums[PF_WIDTH]

    def __init__(self, fields, couplings, guesses):
        Part.__init__(self, 1)
        cdef Py_ssize_t n = fields.shape[1]
        self.row_fields, self.row_couplings, self.guesses = fields, couplings, guesses
        self.n_sources, self.exact = n, guesses is None
        self.fields = <pf_vec*> self.reserve((2 + 3 * n) * n * PF_WIDTH)
        self.means, self.couplings = self.fields + n, self.fields + 2 * n
        self.pairs, self.totals = self.couplings + n * n, self.couplings + 2 * n * n
        self.joint = <pf_vec*> self.reserve((<Py_ssize_t> PF_WIDTH) << n if self.exact else 0)

    def infer(self, const double[::1] weights):
        """Each row's log normaliser (or its lower bound) and E[s], and the weighted E[s s'].

        The last is shaped like `couplings`: one sum over the rows where they share their couplings.
        """
        cdef Py_ssize_t n_rows = self.row_fields.shape[0], n = self.n_sources, start, count, k, j, lane
        cdef bint shared = self.row_couplings.shape[0] == 1
        results = np.empty(n_rows), np.empty((n_rows, n)), np.empty((self.row_couplings.shape[0], n, n))
        cdef double[::1] logs = results[0]
        cdef double[:, ::1] means = results[1]
        cdef double[:, :, ::1] seconds = results[2]
        cdef double lane_weights[PF_WIDTH]
        with nogil:
            for start from 0 <= start < n_rows by PF_WIDTH:
                count = min(<Py_ssize_t> PF_WIDTH, n_rows - start)
                self.load(start, count, shared)
                if self.exact:
                    self.sum_configurations()
                else:
                    self.mean_field()
                for lane in range(PF_WIDTH):
                    lane_weights[lane] = weights[start + lane] if lane < count else 0.0
                for k in range(n):
                    for j in range(k + 1):
                        self.pairs[k * n + j] *= vector_at(lane_weights)[0]
                        self.totals[k * n + j] += self.pairs[k * n + j]
                for lane in range(count):
                    logs[start + lane] = self.log_sums[lane]
                    for k in range(n):
                        means[start + lane, k] = lanes(self.means, k)[lane]
                        for j in range(0 if shared else k + 1):
                            seconds[start + lane, k, j] = lanes(self.pairs, k * n + j)[lane]
                            seconds[start + lane, j, k] = seconds[start + lane, k, j]
            for k in range(n if shared else 0):
                for j in range(k + 1):
                    seconds[0, k, j] = seconds[0, j, k] = pf_vec_sum(self.totals[k * n + j])
        return results

    cdef void load(self, Py_ssize_t start, Py_ssize_t count, bint shared) noexcept nogil:
        cdef Py_ssize_t n = self.n_sources
        to_lanes(&self.row_fields[start, 0], count, n, self.fields)
        if not self.exact:
            to_lanes(&self.guesses[start, 0], count, n, self.means)
        if not shared or start == 0:
            to_lanes(&self.row_couplings[start, 0, 0], 1 if shared else count, n * n, self.couplings)

    cdef void sum_configurations(self) noexcept nogil:
        """Source k is bit k of a configuration. Doubling the table costs two additions an entry."""
        cdef Py_ssize_t n = self.n_sources, k, j, i, lane
        cdef pf_vec* joint = self.joint
        cdef pf_vec* upper
        cdef pf_vec coupling, scale
        cdef double peaks[PF_WIDTH]
        joint[0] = pf_splat(0)
        for k in range(n):
            upper = joint + bit(k)
            upper[0] = self.fields[k]
            for j in range(k):
                coupling = self.couplings[k * n + j]
                for i in range(bit(j)):
                    upper[bit(j) + i] = upper[i] + coupling
            for i in range(bit(k)):
                upper[i] += joint[i]
        exponentiate(joint, bit(n), peaks)
        for k in range(n - 1, -1, -1):
            upper = joint + bit(k)
            for i in range(bit(k)):
                joint[i] += upper[i]
            for j in range(k - 1, -1, -1):
                self.pairs[k * n + j] = fold(upper, bit(j))
            self.pairs[k * n + k] = upper[0]
        scale = pf_splat(1) / joint[0]
        for k in range(n):
            for j in range(k + 1):
                self.pairs[k * n + j] *= scale
            self.means[k] = self.pairs[k * n + k]
        for lane in range(PF_WIDTH):
            self.log_sums[lane] = peaks[lane] + pf_log(lanes(joint, 0)[lane])

    cdef void mean_field(self) noexcept nogil:
        """Coordinate ascent. A lane stops when it settles, so no row depends on its neighbours."""
        cdef Py_ssize_t n = self.n_sources, k, lane, _sweep
        cdef double pulls[PF_WIDTH]
        cdef double moved[PF_WIDTH]
        cdef double last_moved[PF_WIDTH]
        cdef double updated
        cdef double* means
        vector_at(last_moved)[0] = pf_splat(INFINITY)
        for _sweep in range(MOST_SWEEPS):
            vector_at(moved)[0] = pf_splat(0)
            for k in range(n):
                vector_at(pulls)[0] = self.fields[k] + inner(self.couplings + k * n, self.means, n)
                means = lanes(self.means, k)
                for lane in range(PF_WIDTH):
                    updated = 1 / (1 + pf_exp(-pulls[lane] if pulls[lane] > -700 else 700.0))
                    updated = updated if updated > 1e-100 else 0.0  # its products would be subnormal
                    updated = updated if last_moved[lane] > SETTLED else means[lane]
                    moved[lane] += fabs(updated - means[lane])
                    means[lane] = updated
            vector_at(last_moved)[0] = vector_at(moved)[0]
            if pf_vec_sum(vector_at(moved)[0]) <= SETTLED:
                break
        self.find_bound()

    cdef void find_bound(self) noexcept nogil:
        """The expected log-potential plus the entropy, and the moments of independent sources."""
        cdef Py_ssize_t n = self.n_sources, k, j, lane
        cdef double bound[PF_WIDTH]
        cdef double on
        vector_at(bound)[0] = pf_splat(0)
        for k in range(n):
            vector_at(bound)[0] += self.means[k] * (self.fields[k] + inner(self.couplings + k * n, self.means, k))
            for lane in range(PF_WIDTH):
                on = lanes(self.means, k)[lane]
                bound[lane] -= on * pf_log(on) if on > 0 else 0.0
                bound[lane] -= (1 - on) * pf_log(1 - on) if on < 1 else 0.0
            for j in range(k):
                self.pairs[k * n + j] = self.means[k] * self.means[j]
            self.pairs[k * n + k] = self.means[k]
        vector_at(self.log_sums)[0] = vector_at(bound)[0]


cdef inline Py_ssize_t bit(Py_ssize_t position) noexcept nogil:
    return <Py_ssize_t> 1 << position


cdef inline double* lanes(pf_vec* vectors, Py_ssize_t index) noexcept nogil:
    return <double*> (vectors + index)


cdef inline void to_lanes(const double* rows, Py_ssize_t count, Py_ssize_t length, pf_vec* out) noexcept nogil:
    """Put `count` rows side by side; spare lanes repeat the last."""
    cdef Py_ssize_t lane, i
    for lane in range(PF_WIDTH):
        for i in range(length):
            lanes(out, i)[lane] = rows[min(lane, count - 1) * length + i]


cdef inline pf_vec inner(const pf_vec* left, const pf_vec* right, Py_ssize_t length) noexcept nogil:
    cdef pf_vec even = pf_splat(0), odd = pf_splat(0)
    cdef Py_ssize_t i
    for i in range(length // 2):
        even += left[2 * i] * right[2 * i]
        odd += left[2 * i + 1] * right[2 * i + 1]
    if length % 2:
        even += left[length - 1] * right[length - 1]
    return even + odd


cdef inline pf_vec fold(pf_vec* table, Py_ssize_t half) noexcept nogil:
    """Add a table's upper half to its lower half, and return the upper half's sum."""
    cdef pf_vec total = pf_splat(0)
    cdef Py_ssize_t i
    for i in range(half):
        total += table[half + i]
        table[i] += table[half + i]
    return total


cdef inline void exponentiate(pf_vec* table, Py_ssize_t size, double* peaks) noexcept nogil:
    """Replace logarithms by their exponentials, relative to each lane's peak."""
    cdef Py_ssize_t i
    cdef pf_vec peak = table[0]
    for i in range(size):
        peak = pf_vec_max(peak, table[i])
    for i in range(size):
        table[i] = pf_vec_exp(table[i] - peak)
    vector_at(peaks)[0] = peak
