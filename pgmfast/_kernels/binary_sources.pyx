# instruction sets: all
"""The posterior of binary sources s in each row, one row per vector lane.

Its logarithm is, up to a constant, the sum of field_k s_k plus the sum over l < k of coupling_kl s_k s_l.
"""
cimport cython

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.mixture cimport (
    EXP_BATCH, Part, pf_vec_exp, pf_vec_exps, pf_vec_if_below, pf_vec_log, pf_vec_max, vector_at
)

import numpy as np

cdef int MOST_SWEEPS = 100
cdef double STRONGEST_PULL = 100  # keeps products of means far from the subnormal numbers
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
        self.joint = <pf_vec*> self.reserve((bit(n) + EXP_BATCH) * PF_WIDTH if self.exact else 0)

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
        cdef Py_ssize_t n = self.n_sources, k, j, i
        cdef pf_vec* joint = self.joint
        cdef pf_vec* upper
        cdef pf_vec coupling, scale, peak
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
        peak = exponentiate(joint, bit(n))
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
        vector_at(self.log_sums)[0] = peak + pf_vec_log(joint[0])

    cdef void mean_field(self) noexcept nogil:
        """Coordinate ascent. A lane stops when it settles, so no row depends on its neighbours."""
        cdef Py_ssize_t n = self.n_sources, k, _sweep
        cdef pf_vec pull, odds_against, change, moved, one = pf_splat(1), zero = pf_splat(0), active = one
        for _sweep in range(MOST_SWEEPS):
            moved = zero
            for k in range(n):
                pull = self.fields[k] + inner(self.couplings + k * n, self.means, n)
                odds_against = pf_vec_exp(-pf_vec_max(pull, pf_splat(-STRONGEST_PULL)))
                change = active * (one / (one + odds_against) - self.means[k])
                self.means[k] += change
                moved += pf_vec_max(change, -change)
            active = pf_vec_if_below(moved, pf_splat(SETTLED), zero, one)
            if pf_vec_sum(active) == 0:
                break
        self.find_bound()

    cdef void find_bound(self) noexcept nogil:
        """The expected log-potential plus the entropy, and the moments of independent sources."""
        cdef Py_ssize_t n = self.n_sources, k, j
        cdef pf_vec on, bound = pf_splat(0)
        for k in range(n):
            on = self.means[k]
            bound += on * (self.fields[k] + inner(self.couplings + k * n, self.means, k))
            bound -= times_log(on) + times_log(pf_splat(1) - on)
            for j in range(k):
                self.pairs[k * n + j] = on * self.means[j]
            self.pairs[k * n + k] = on
        vector_at(self.log_sums)[0] = bound


cdef inline pf_vec times_log(pf_vec x) noexcept nogil:
    return x * pf_vec_log(pf_vec_max(x, pf_splat(1e-300)))


cdef inline Py_ssize_t bit(Py_ssize_t position) noexcept nogil:
    return <Py_ssize_t> 1 << position


cdef inline double* lanes(pf_vec* vectors, Py_ssize_t index) noexcept nogil:
    return <double*> (vectors + index)


cdef inline void to_lanes(
    const double* rows, Py_ssize_t count, Py_ssize_t length, pf_vec* out
) noexcept nogil:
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


cdef inline pf_vec exponentiate(pf_vec* table, Py_ssize_t size) noexcept nogil:
    """Replace logarithms by their exponentials, relative to each lane's peak, which is returned."""
    cdef Py_ssize_t i
    cdef pf_vec peak = table[0]
    for i in range(size):
        peak = pf_vec_max(peak, table[i])
    for i in range(size):
        table[i] -= peak
    for i from 0 <= i < size by EXP_BATCH:
        pf_vec_exps(table + i, EXP_BATCH)
    return peak
