"""Message passing over factors: belief propagation, dual decomposition and mean field.

Messages run from factors to variables, as logarithms. A variable's belief is its unary term plus its
messages, and its cavity towards a factor is its belief without that factor's message. A belief of -inf
marks a state as impossible for good.
"""
import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN, exp, fabs, log, log1p
from libc.stdint cimport int64_t

from pgmfast._kernels.wires cimport Wires


cpdef enum Ring:
    SUM_PRODUCT
    LOG_SUM  # the same, on logarithms
    MAX_SUM

cpdef enum Rule:
    SUM_BELIEFS
    MAX_BELIEFS
    DUAL  # MPLP: each variable of a factor takes an equal share of its max-marginal

cdef double SMALLEST_SAFE_SUM = 1e-280
cdef double NEGLIGIBLE = -36  # a log-belief this far below the best no longer shows in a probability


cdef inline double zero(Ring ring) noexcept nogil:
    return 0 if ring == SUM_PRODUCT else -INFINITY


cdef inline double times(double a, double b, Ring ring) noexcept nogil:
    return a * b if ring == SUM_PRODUCT else a + b


cdef inline double plus(double a, double b, Ring ring) noexcept nogil:
    if ring == SUM_PRODUCT:
        return a + b
    if ring == MAX_SUM or not fabs(a - b) < -NEGLIGIBLE:
        return max(a, b)
    return max(a, b) + log1p(exp(-fabs(a - b)))


cdef inline double largest(const double* cells, Py_ssize_t count) noexcept nogil:
    cdef double peak = cells[0]
    cdef Py_ssize_t i
    for i in range(1, count):
        peak = max(peak, cells[i])
    return peak


@cython.final
cdef class Worker:
    """Scratch space for one thread, with the loops that use it."""

    cdef Wires wires
    cdef double[::1] space
    cdef double* cavities  # these three are laid out like one factor's messages
    cdef double* inputs
    cdef double* outputs
    cdef double* scores  # one variable's
    cdef double* partial  # partial products and sums of one table

    def __init__(self, Wires wires):
        cdef Py_ssize_t length = max(wires.longest_messages, wires.largest_card)
        self.wires = wires
        self.space = np.empty(4 * length + 2 * wires.largest_table)
        self.cavities = &self.space[0]
        self.inputs, self.outputs = self.cavities + length, self.cavities + 2 * length
        self.scores, self.partial = self.cavities + 3 * length, self.cavities + 4 * length

    cdef inline double contract(
        self, Py_ssize_t factor, const double* tables, const double* inputs, Ring ring
    ) noexcept nogil:
        """Weigh a table by `inputs` and total it. `outputs` gets, for each axis, its total with the others.

        Outer products of the leading inputs go forwards, and the trailing axes are summed out backwards,
        so that all outputs together cost about two passes and no division.
        """
        cdef const int64_t* starts = self.wires.message_starts
        cdef const int64_t* prefix_starts = self.wires.prefix_starts
        cdef Py_ssize_t first = self.wires.edge_starts[factor], last = self.wires.edge_starts[factor + 1] - 1
        cdef Py_ssize_t edge, card, row, state, n_rows = 1
        cdef const double* rest = tables + self.wires.table_starts[factor]
        cdef const double* weights
        cdef double* leading = self.partial
        cdef double* out
        cdef double total = 0, cell
        leading[0] = 1 if ring == SUM_PRODUCT else 0
        for edge in range(first, last):
            card, weights = starts[edge + 1] - starts[edge], inputs + starts[edge] - starts[first]
            for row in range(n_rows):
                for state in range(card):
                    leading[n_rows + row * card + state] = times(leading[row], weights[state], ring)
            leading += n_rows
            n_rows *= card
        cdef double* folded = leading + n_rows
        for edge in range(last, first - 1, -1):
            card, weights = starts[edge + 1] - starts[edge], inputs + starts[edge] - starts[first]
            out = self.outputs + starts[edge] - starts[first]
            for state in range(card):
                out[state] = zero(ring)
            for row in range(n_rows):
                total = zero(ring)
                for state in range(card):
                    cell = rest[row * card + state]
                    out[state] = plus(out[state], times(leading[row], cell, ring), ring)
                    total = plus(total, times(cell, weights[state], ring), ring)
                folded[row] = total
            if edge > first:
                rest = folded
                n_rows = prefix_starts[edge - 1] - prefix_starts[edge - 2] if edge > first + 1 else 1
                leading -= n_rows
        return total

    def propagate(
        self, const int64_t[:] factors, const double[::1] logs, const double[::1] values,
        double[::1] messages, double[::1] beliefs, Rule rule, double damping, double floor,
    ):
        """Update these factors' messages in turn. Returns the largest change, or NaN if nothing is possible."""
        cdef Py_ssize_t i, edge, at
        cdef double residual = 0, change
        cdef Wires wires = self.wires
        cdef int64_t factor, variable, first, last
        with nogil:
            for i in range(factors.shape[0]):
                factor = factors[i]
                first, last = wires.edge_starts[factor], wires.edge_starts[factor + 1]
                self.load_cavities(factor, &messages[0], &beliefs[0])
                if rule != SUM_BELIEFS:
                    self.contract(factor, &logs[0], self.cavities, MAX_SUM)
                elif not self.sum_plainly(factor, &values[0]):
                    self.contract(factor, &logs[0], self.cavities, LOG_SUM)
                for edge in range(first, last):
                    variable = wires.edge_variable[edge]
                    at = wires.message_starts[edge] - wires.message_starts[first]
                    change = store(
                        self.cavities + at, self.outputs + at, &messages[wires.message_starts[edge]],
                        &beliefs[wires.state_starts[variable]], wires.cards[variable],
                        last - first if rule == DUAL else 0, damping, floor,
                    )
                    residual = change if change > residual or change != change else residual
        return residual

    cdef inline void load_cavities(
        self, Py_ssize_t factor, const double* messages, const double* beliefs
    ) noexcept nogil:
        cdef Py_ssize_t edge, state, variable, at = 0
        messages += self.wires.message_starts[self.wires.edge_starts[factor]]
        for edge in range(self.wires.edge_starts[factor], self.wires.edge_starts[factor + 1]):
            variable = self.wires.edge_variable[edge]
            for state in range(self.wires.state_starts[variable], self.wires.state_starts[variable + 1]):
                self.cavities[at] = beliefs[state] - messages[at]
                at += 1

    cdef inline bint sum_plainly(self, Py_ssize_t factor, const double* values) noexcept nogil:
        """The sum-product outputs, as logarithms. False if one may have underflowed."""
        cdef Py_ssize_t edge, i, card, length = 0
        cdef double peak
        for edge in range(self.wires.edge_starts[factor], self.wires.edge_starts[factor + 1]):
            card = self.wires.message_starts[edge + 1] - self.wires.message_starts[edge]
            peak = largest(self.cavities + length, card)
            for i in range(length, length + card):
                self.inputs[i] = exp(self.cavities[i] - peak)
            length += card
        self.contract(factor, values, self.inputs, SUM_PRODUCT)
        for i in range(length):
            if self.cavities[i] > -INFINITY:
                if not self.outputs[i] > SMALLEST_SAFE_SUM:
                    return False
                self.outputs[i] = log(self.outputs[i])
        return True

    def fit_mean_field(
        self, const int64_t[:] variables, const double[::1] logs, const double[::1] unary, double[::1] q
    ):
        """Set each variable's distribution to exp(E[ln p]) in turn. Returns the largest change."""
        cdef Py_ssize_t i, j, edge, factor, state, card, start, at
        cdef double residual = 0, peak, total
        cdef Wires wires = self.wires
        with nogil:
            for i in range(variables.shape[0]):
                start, card = wires.state_starts[variables[i]], wires.cards[variables[i]]
                for state in range(card):
                    self.scores[state] = unary[start + state]
                for j in range(wires.incident_starts[variables[i]], wires.incident_starts[variables[i] + 1]):
                    edge = wires.incident[j]
                    factor = wires.edge_factor[edge]
                    self.load_inputs(factor, &q[0])
                    self.contract(factor, &logs[0], self.inputs, SUM_PRODUCT)
                    at = wires.message_starts[edge] - wires.message_starts[wires.edge_starts[factor]]
                    for state in range(card):
                        self.scores[state] += self.outputs[at + state]
                peak, total = largest(self.scores, card), 0
                for state in range(card):
                    self.scores[state] = exp(self.scores[state] - peak)
                    total += self.scores[state]
                for state in range(card):
                    residual = max(residual, fabs(self.scores[state] / total - q[start + state]))
                    q[start + state] = self.scores[state] / total
        return residual

    cdef inline void load_inputs(self, Py_ssize_t factor, const double* by_state) noexcept nogil:
        cdef Py_ssize_t edge, state, variable, at = 0
        for edge in range(self.wires.edge_starts[factor], self.wires.edge_starts[factor + 1]):
            variable = self.wires.edge_variable[edge]
            for state in range(self.wires.state_starts[variable], self.wires.state_starts[variable + 1]):
                self.inputs[at] = by_state[state]
                at += 1

    def total(self, const double[::1] tables, const double[::1] inputs, Ring ring):
        """The sum over factors of each one's total, weighted by `inputs`, which are laid out like messages."""
        cdef Py_ssize_t factor, start
        cdef double result = 0
        with nogil:
            for factor in range(self.wires.n_factors):
                start = self.wires.message_starts[self.wires.edge_starts[factor]]
                result += self.contract(factor, &tables[0], &inputs[start], ring)
        return result


cdef inline double store(
    const double* cavity, const double* output, double* message, double* belief, Py_ssize_t card,
    Py_ssize_t n_shares, double damping, double floor,
) noexcept nogil:
    """Write one new message and the belief with it; `n_shares` is 0 for belief propagation."""
    cdef Py_ssize_t state
    cdef double peak = -INFINITY, best = -INFINITY, residual = 0, new, behind
    for state in range(card):
        peak = max(peak, output[state] if cavity[state] > -INFINITY else -INFINITY)
        best = max(best, belief[state])
    if peak == -INFINITY:
        return NAN
    for state in range(card):
        if not cavity[state] + output[state] > -INFINITY:
            residual = max(residual, <double> (belief[state] > -INFINITY))
            belief[state], message[state] = -INFINITY, 0
            continue
        if n_shares:
            new = (output[state] + cavity[state]) / n_shares - cavity[state]
        else:
            new = damping * message[state] + (1 - damping) * max(output[state] - peak, floor)
        behind = belief[state] - best
        if behind > NEGLIGIBLE or new > message[state]:  # around a loop, a lost state may sink for ever
            residual = max(residual, fabs(new - message[state]) / (1 - behind))
        belief[state], message[state] = cavity[state] + new, new
    return residual


def fill_prefixes(
    Wires wires, const double[::1] logs, const double[::1] cavities, Ring ring, double[::1] prefixes
):
    """For each edge, its factor's table with the later variables summed (or maximised) under `cavities`."""
    cdef Py_ssize_t factor, edge, cell, card, state, start
    cdef const double* longer
    cdef const double* weights
    cdef double total
    with nogil:
        for factor in range(wires.n_factors):
            start = wires.prefix_starts[wires.edge_starts[factor + 1] - 1]
            for cell in range(wires.table_starts[factor + 1] - wires.table_starts[factor]):
                prefixes[start + cell] = logs[wires.table_starts[factor] + cell]
            for edge in range(wires.edge_starts[factor + 1] - 1, wires.edge_starts[factor], -1):
                card, weights = wires.cards[wires.edge_variable[edge]], &cavities[wires.message_starts[edge]]
                start, longer = wires.prefix_starts[edge - 1], &prefixes[wires.prefix_starts[edge]]
                for cell in range(wires.prefix_starts[edge] - start):
                    total = -INFINITY
                    for state in range(card):
                        total = plus(total, longer[cell * card + state] + weights[state], ring)
                    prefixes[start + cell] = total
