# instruction sets: all
"""The pseudo-likelihood of complete rows: each variable's log-probability given all the others.

That depends only on the variable and its neighbours, so the rows that agree on them are merged into one
context: a row that stands for them, and their weight.
"""
cimport cython
from libc.stdint cimport int32_t, int64_t

from .columns cimport Column, Columns, code_at, load_codes
from .helpers cimport pf_exp, pf_log

cdef enum:
    BLOCK = 64

BLOCK_SIZE = BLOCK


cdef Py_ssize_t split_groups(
    const Column* column, Py_ssize_t card, int32_t* groups, Py_ssize_t n_rows, Py_ssize_t n_groups, int32_t* table
) noexcept nogil:
    """Split groups of rows by one more column, numbering them in order of appearance. Returns their number."""
    cdef int32_t codes[256]
    cdef Py_ssize_t start, count, i, key, n_new = 0
    for key in range(n_groups * card):
        table[key] = -1
    for start in range(0, n_rows, 256):
        count = min(256, n_rows - start)
        load_codes(column, start, count, codes)
        for i in range(count):
            key = groups[start + i] * card + codes[i]
            if table[key] < 0:
                table[key] = <int32_t> n_new
                n_new += 1
            groups[start + i] = table[key]
    return n_new


cdef void summarise(
    const int32_t* groups, const double* weights, Py_ssize_t n_rows, int32_t* first_rows, double* totals
) noexcept nogil:
    cdef Py_ssize_t row, n_seen = 0
    for row in range(n_rows):
        if groups[row] == n_seen:
            first_rows[n_seen], totals[n_seen] = <int32_t> row, 0
            n_seen += 1
        totals[groups[row]] += weights[row]


def refine(
    Columns columns, Py_ssize_t variable, Py_ssize_t card, int32_t[::1] groups, Py_ssize_t n_groups,
    int32_t[::1] table,
):
    """Split `groups` by a variable, and return their new number. `table` has `card` cells for each group."""
    with nogil:
        n_groups = split_groups(&columns.at[variable], card, &groups[0], groups.shape[0], n_groups, &table[0])
    return n_groups


def describe_groups(const int32_t[::1] groups, const double[::1] weights, int32_t[::1] rows, double[::1] totals):
    """Find each group's first row and total weight."""
    with nogil:
        summarise(&groups[0], &weights[0], groups.shape[0], &rows[0], &totals[0])


def spread_over_rows(
    const double[:, ::1] by_group, const int32_t[::1] groups, const double[::1] weights, Py_ssize_t start,
    float[:, ::1] by_row,
):
    """Give each row from `start` on its group's values, times its own weight."""
    cdef Py_ssize_t k, i
    with nogil:
        for k in range(by_row.shape[0]):
            for i in range(by_row.shape[1]):
                by_row[k, i] = <float> (by_group[k, groups[start + i]] * weights[start + i])


@cython.final
cdef class Contexts:
    """The contexts of the variables from `start` to `stop`. `layout` is a `Blankets`."""

    cdef Columns columns
    cdef const int32_t[::1] cards, scope_variables, blanket_variables
    cdef const int64_t[::1] scope_starts, table_starts, strides, incident_starts, incident, factor_of
    cdef const int64_t[::1] blanket_starts
    cdef int64_t[::1] starts
    cdef int32_t[::1] rows
    cdef double[::1] weights
    cdef Py_ssize_t start, stop

    def __init__(self, layout, Columns columns, Py_ssize_t start, Py_ssize_t stop, starts, rows, weights):
        graph = layout.graph
        self.cards, self.scope_variables = graph.cards, graph.scope_variables
        self.scope_starts, self.table_starts = graph.scope_starts, graph.table_starts
        self.strides, self.factor_of = layout.strides, layout.factor_of
        self.incident_starts, self.incident = layout.incident_starts, layout.incident
        self.blanket_starts, self.blanket_variables = layout.starts, layout.variables
        self.columns, self.start, self.stop = columns, start, stop
        self.starts, self.rows, self.weights = starts, rows, weights

    def gather(self, const double[::1] row_weights, int32_t[::1] groups, int32_t[::1] table):
        """Merge the rows, and return the number of contexts."""
        cdef Py_ssize_t variable, other, k, n_groups, total = 0, n_rows = self.columns.n_rows
        with nogil:
            self.starts[0] = 0
            for variable in range(self.start, self.stop):
                groups[:], n_groups = 0, 1
                for k in range(self.blanket_starts[variable], self.blanket_starts[variable + 1]):
                    other = self.blanket_variables[k]
                    n_groups = split_groups(
                        &self.columns.at[other], self.cards[other], &groups[0], n_rows, n_groups, &table[0]
                    )
                    if n_groups == n_rows:
                        break
                summarise(&groups[0], &row_weights[0], n_rows, &self.rows[total], &self.weights[total])
                total += n_groups
                self.starts[variable - self.start + 1] = total
        return total

    def evaluate(self, const double[::1] logs, double[::1] gradient, double[:, ::1] chances, int64_t[:, ::1] cells):
        """The total log-probability; its derivative for each of `logs` is added to `gradient`.

        The workspaces have BLOCK_SIZE columns, and a row for each state and each factor of a variable.
        """
        cdef Py_ssize_t variable, first, count, stop
        cdef double total = 0
        with nogil:
            for variable in range(self.start, self.stop):
                stop = self.starts[variable - self.start + 1]
                for first in range(self.starts[variable - self.start], stop, 64):
                    count = min(BLOCK, stop - first)
                    self.add_logits(variable, first, count, &logs[0], &chances[0, 0], &cells[0, 0])
                    total += self.to_residuals(variable, first, count, &chances[0, 0])
                    self.spread(variable, count, &chances[0, 0], &cells[0, 0], &gradient[0])
        return total

    cdef void add_logits(
        self, Py_ssize_t variable, Py_ssize_t first, Py_ssize_t count, const double* logs, double* logits,
        int64_t* cells,
    ) noexcept nogil:
        """Also notes, for each factor and context, the cell of the variable's first state."""
        cdef const int32_t* rows = &self.rows[first]
        cdef Py_ssize_t k, own, axis, factor, state, stride, i, card = self.cards[variable]
        cdef Column column
        for state in range(card):
            for i in range(count):
                logits[state * BLOCK + i] = 0
        for k in range(self.incident_starts[variable], self.incident_starts[variable + 1]):
            own = self.incident[k]
            factor = self.factor_of[own]
            stride = self.table_starts[factor]
            for i in range(count):
                cells[i] = stride
            for axis in range(self.scope_starts[factor], self.scope_starts[factor + 1]):
                if axis != own:
                    column, stride = self.columns.at[self.scope_variables[axis]], self.strides[axis]
                    for i in range(count):
                        cells[i] += stride * code_at(&column, rows[i])
            stride = self.strides[own]
            for state in range(card):
                for i in range(count):
                    logits[state * BLOCK + i] += logs[cells[i] + state * stride]
            cells += BLOCK

    cdef double to_residuals(
        self, Py_ssize_t variable, Py_ssize_t first, Py_ssize_t count, double* logits
    ) noexcept nogil:
        """Turn logits into weight times (observed - predicted), and return the weighted log-probability."""
        cdef const double* weights = &self.weights[first]
        cdef double peak[BLOCK]
        cdef double total[BLOCK]
        cdef Py_ssize_t seen[BLOCK]
        cdef Py_ssize_t state, i, card = self.cards[variable]
        cdef double result = 0
        for i in range(count):
            seen[i] = code_at(&self.columns.at[variable], self.rows[first + i]) * BLOCK + i
            peak[i], total[i] = logits[i], 0
        for state in range(1, card):
            for i in range(count):
                peak[i] = max(peak[i], logits[state * BLOCK + i])
        for i in range(count):
            result += weights[i] * (logits[seen[i]] - peak[i])
        for state in range(card):
            for i in range(count):
                logits[state * BLOCK + i] = pf_exp(logits[state * BLOCK + i] - peak[i])
                total[i] += logits[state * BLOCK + i]
        for i in range(count):
            peak[i], total[i] = weights[i] * pf_log(total[i]), -weights[i] / total[i]
        for state in range(card):
            for i in range(count):
                logits[state * BLOCK + i] *= total[i]
        for i in range(count):
            logits[seen[i]] += weights[i]
            result -= peak[i]
        return result

    cdef void spread(
        self, Py_ssize_t variable, Py_ssize_t count, const double* residuals, const int64_t* cells, double* gradient
    ) noexcept nogil:
        cdef Py_ssize_t first = self.incident_starts[variable], k, state, i
        cdef Py_ssize_t degree = self.incident_starts[variable + 1] - first
        for state in range(self.cards[variable]):
            for i in range(count):  # factors innermost, so that successive additions meet different cells
                for k in range(degree):
                    gradient[cells[k * BLOCK + i] + state * self.strides[self.incident[first + k]]] += (
                        residuals[state * BLOCK + i]
                    )
