# instruction sets: all
"""Several joint states of a factor graph side by side, one per vector lane, and the moves that samplers make.

Every array has the lanes as its last axis. Tables are finite logarithms; unary terms may be -inf.
"""
import numpy as np

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from pgmfast._kernels.helpers cimport (
    PF_RNG_LANES, pf_exp, pf_log, pf_rng_lanes, pf_rng_lanes_bits, pf_rng_lanes_seed, pf_unit,
)
from pgmfast._kernels.wires cimport Wires, start_of


cdef enum:
    MOST_LANES = 256


@cython.final
cdef class Chains:
    """`states` (variables, lanes) belongs to the caller, who calls `locate` after changing it."""

    cdef Wires wires
    cdef Py_ssize_t width
    cdef int64_t[:, ::1] states
    cdef int64_t[:, ::1] cells  # each factor's current cell within its table
    cdef double[:, ::1] scores  # of one variable's states
    cdef double[MOST_LANES] totals
    cdef int64_t[MOST_LANES] drawn
    cdef pf_rng_lanes rng

    def __init__(self, Wires wires, int64_t[:, ::1] states, uint64_t seed, uint64_t stream):
        if not 0 < states.shape[1] <= MOST_LANES:
            raise ValueError(f"there must be 1 to {MOST_LANES} lanes")
        self.wires, self.states, self.width = wires, states, states.shape[1]
        self.cells = np.zeros((wires.n_factors + 1, self.width), np.int64)
        self.scores = np.empty((wires.largest_card, self.width))
        pf_rng_lanes_seed(&self.rng, seed, stream)

    def locate(self):
        """Find each factor's cell from the states."""
        cdef Py_ssize_t factor, edge, lane, stride, width = self.width
        cdef int64_t* cells
        cdef const int64_t* states
        with nogil:
            for factor in range(self.wires.n_factors):
                cells = &self.cells[factor, 0]
                memset(cells, 0, width * sizeof(int64_t))
                for edge in range(self.wires.edge_starts[factor], self.wires.edge_starts[factor + 1]):
                    states, stride = &self.states[self.wires.edge_variable[edge], 0], self.wires.edge_stride[edge]
                    for lane in range(width):
                        cells[lane] += stride * states[lane]

    def log_scores(self, const double[::1] logs, const double[::1] unary):
        """Each lane's sum of all tables, which may hold -inf here, and unary terms."""
        cdef double[::1] result = np.zeros(self.width)
        with nogil:
            self.add_tables(start_of(logs), 1, &result[0])
            self.add_unary(start_of(unary), &result[0])
        return np.asarray(result)

    def propose(self, const double[::1] prefixes, const double[::1] unary, bint keep=False):
        """Draw each variable from its prefix tables, given the earlier ones, and return ln q of the states.

        With `keep`, the present states are only scored.
        """
        cdef double[::1] log_q = np.zeros(self.width)
        with nogil:
            self.draw_in_order(start_of(prefixes), start_of(unary), keep, &log_q[0])
        return np.asarray(log_q)

    def sweep(
        self, const double[::1] logs, const double[::1] unary, Py_ssize_t n_sweeps,
        double[:, ::1] tally=None, const uint8_t[:, ::1] movable=None,
    ):
        """Gibbs sweeps. Conditional probabilities are added to `tally`; only `movable` cells change."""
        cdef double* sums = NULL if tally is None or not tally.shape[0] else &tally[0, 0]
        cdef const uint8_t* mask = NULL
        cdef Py_ssize_t _sweep
        if movable is not None:
            mask = &movable[0, 0]
        with nogil:
            for _sweep in range(n_sweeps):
                self.sweep_once(start_of(logs), start_of(unary), 1, sums, mask)

    def anneal(
        self, const double[::1] logs, const double[::1] unary, const double[::1] betas, double[::1] log_weights
    ):
        """Raise the tables' power from betas[0] through the rest, weighing and then sweeping at each step."""
        cdef Py_ssize_t step
        with nogil:
            for step in range(1, betas.shape[0]):
                self.add_tables(start_of(logs), betas[step] - betas[step - 1], &log_weights[0])
                self.sweep_once(start_of(logs), start_of(unary), betas[step], NULL, NULL)

    def count(self, const double[::1] weights, double[:, ::1] sums):
        """Add each lane's weight and its square to the (states, 2) `sums` of the states that it is in."""
        cdef Py_ssize_t step, variable, lane, state
        with nogil:
            for step in range(self.wires.n_free):
                variable = self.wires.order[step]
                for lane in range(self.width):
                    state = self.wires.state_starts[variable] + self.states[variable, lane]
                    sums[state, 0] += weights[lane]
                    sums[state, 1] += weights[lane] * weights[lane]

    cdef void add_tables(self, const double* logs, double scale, double* out) noexcept nogil:
        cdef Py_ssize_t factor, lane, width = self.width
        cdef const double* table
        cdef const int64_t* cells
        for factor in range(self.wires.n_factors):
            table, cells = logs + self.wires.table_starts[factor], &self.cells[factor, 0]
            for lane in range(width):
                out[lane] += scale * table[cells[lane]]

    cdef void add_unary(self, const double* unary, double* out) noexcept nogil:
        cdef Py_ssize_t step, variable, lane
        for step in range(self.wires.n_free):
            variable = self.wires.order[step]
            for lane in range(self.width):
                out[lane] += unary[self.wires.state_starts[variable] + self.states[variable, lane]]

    cdef void draw_in_order(
        self, const double* prefixes, const double* unary, bint keep, double* log_q
    ) noexcept nogil:
        cdef Py_ssize_t step, variable, card, i, edge, lane, width = self.width
        cdef int64_t* cells
        cdef int64_t* states
        cdef const double* weights = &self.scores[0, 0]
        cdef double[MOST_LANES] chances
        memset(&self.cells[0, 0], 0, self.wires.n_factors * width * sizeof(int64_t))
        for step in range(self.wires.n_free):
            variable = self.wires.order[step]
            card = self.start_scores(variable, unary)
            for i in range(self.wires.incident_starts[variable], self.wires.incident_starts[variable + 1]):
                edge = self.wires.incident[i]
                cells = &self.cells[self.wires.edge_factor[edge], 0]
                for lane in range(width):
                    cells[lane] *= card
                self.add_scores(prefixes + self.wires.prefix_starts[edge], cells, 1, card, 1)
            self.draw(card)
            states = &self.states[variable, 0]
            if not keep:
                memcpy(states, self.drawn, width * sizeof(int64_t))
            self.shift_cells(variable, states, False)
            for lane in range(width):
                chances[lane] = weights[states[lane] * width + lane]
            for lane in range(width):
                log_q[lane] += pf_log(chances[lane] / self.totals[lane])

    cdef void sweep_once(
        self, const double* logs, const double* unary, double beta, double* tally, const uint8_t* movable
    ) noexcept nogil:
        cdef Py_ssize_t step, variable, card, i, edge, factor, stride, lane, width = self.width
        cdef int64_t[MOST_LANES] moves
        cdef int64_t* states
        cdef const int64_t* cells
        for step in range(self.wires.n_free):
            variable = self.wires.order[step]
            if movable and not any_set(movable + variable * width, width):
                continue
            card, states = self.start_scores(variable, unary), &self.states[variable, 0]
            for i in range(self.wires.incident_starts[variable], self.wires.incident_starts[variable + 1]):
                edge = self.wires.incident[i]
                factor, stride = self.wires.edge_factor[edge], self.wires.edge_stride[edge]
                cells = &self.cells[factor, 0]
                for lane in range(width):
                    moves[lane] = cells[lane] - stride * states[lane]  # the cell with this variable at 0
                self.add_scores(logs + self.wires.table_starts[factor], moves, stride, card, beta)
            self.draw(card)
            if tally:
                self.add_chances(card, tally + self.wires.state_starts[variable] * width)
            for lane in range(width):
                moves[lane] = self.drawn[lane] - states[lane]
            if movable:
                for lane in range(width):
                    moves[lane] *= movable[variable * width + lane]
            for lane in range(width):
                states[lane] += moves[lane]
            self.shift_cells(variable, moves, True)

    cdef inline Py_ssize_t start_scores(self, Py_ssize_t variable, const double* unary) noexcept nogil:
        cdef Py_ssize_t state, lane, card = self.wires.cards[variable], width = self.width
        cdef double* scores = &self.scores[0, 0]
        cdef double term
        for state in range(card):
            term = unary[self.wires.state_starts[variable] + state]
            for lane in range(width):
                scores[state * width + lane] = term
        return card

    cdef inline void add_scores(
        self, const double* table, const int64_t* cells, Py_ssize_t stride, Py_ssize_t card, double scale
    ) noexcept nogil:
        cdef Py_ssize_t _pair, lane, width = self.width
        cdef double* scores = &self.scores[0, 0]
        cdef const double* cell
        for _pair in range(card // 2):  # two states share each load of a cell
            for lane in range(width):
                cell = table + cells[lane]
                scores[lane] += scale * cell[0]
                scores[width + lane] += scale * cell[stride]
            scores, table = scores + 2 * width, table + 2 * stride
        for lane in range(width if card % 2 else 0):
            scores[lane] += scale * table[cells[lane]]

    cdef inline void shift_cells(self, Py_ssize_t variable, const int64_t* moves, bint strided) noexcept nogil:
        cdef Py_ssize_t i, edge, stride, lane, width = self.width
        cdef int64_t* cells
        for i in range(self.wires.incident_starts[variable], self.wires.incident_starts[variable + 1]):
            edge = self.wires.incident[i]
            cells = &self.cells[self.wires.edge_factor[edge], 0]
            stride = self.wires.edge_stride[edge] if strided else 1
            for lane in range(width):
                cells[lane] += stride * moves[lane]

    cdef inline void draw(self, Py_ssize_t card) noexcept nogil:
        """Turn `scores` into weights, add them up in `totals`, and draw a state by them into `drawn`."""
        cdef Py_ssize_t state, lane, block, width = self.width
        cdef double* scores = &self.scores[0, 0]
        cdef double[MOST_LANES] peaks, targets, running
        cdef uint64_t[MOST_LANES] bits
        for lane in range(width):
            peaks[lane], self.totals[lane], running[lane], self.drawn[lane] = scores[lane], 0, 0, 0
        for state in range(1, card):
            for lane in range(width):
                peaks[lane] = max(peaks[lane], scores[state * width + lane])
        for state in range(card):
            for lane in range(width):
                scores[state * width + lane] = pf_exp(scores[state * width + lane] - peaks[lane])
                self.totals[lane] += scores[state * width + lane]
        for block in range((width + PF_RNG_LANES - 1) // PF_RNG_LANES):
            pf_rng_lanes_bits(&self.rng, bits + block * PF_RNG_LANES)
        for lane in range(width):
            targets[lane] = pf_unit(bits[lane]) * self.totals[lane]
        for state in range(card - 1):
            for lane in range(width):
                running[lane] += scores[state * width + lane]
                self.drawn[lane] += targets[lane] >= running[lane]

    cdef inline void add_chances(self, Py_ssize_t card, double* tally) noexcept nogil:
        cdef Py_ssize_t state, lane, width = self.width
        cdef const double* weights = &self.scores[0, 0]
        for state in range(card):
            for lane in range(width):
                tally[state * width + lane] += weights[state * width + lane] / self.totals[lane]


cdef inline bint any_set(const uint8_t* flags, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t found = 0
    for i in range(count):
        found |= flags[i]
    return found
