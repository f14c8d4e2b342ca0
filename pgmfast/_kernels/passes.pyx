"""The passes over one plan, for one row: forwards, backwards, and tracing a state from the root."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, exp, log
from libc.string cimport memcpy

from pgmfast._kernels.arena cimport take, take_doubles
from pgmfast._kernels.contraction cimport LOG_MAX, LOG_SUM, MAX_PRODUCT, SUM_PRODUCT, contract, largest, scale
from pgmfast._kernels.fpflags cimport pf_take_range_flags
from pgmfast._kernels.helpers cimport pf_rng_uniform
from pgmfast._kernels.plan cimport Axis, Tensor, extend_offsets, reuse_cells

import numpy as np

cdef enum:
    THREADED_WORK = 400000  # products in a step
    RETAINED_CELLS = 1 << 23


class PlanTooLarge(Exception):
    """Its argument is the number of bytes that the plan needs."""


cdef int too_large(double n_bytes) except -1 with gil:
    raise PlanTooLarge(n_bytes)


@cython.final
cdef class Parts:
    """A large step, as a function of a part's number that threads can call."""
    cdef Contraction job
    cdef int n_parts

    def __call__(self, int part):
        cdef int flags
        with nogil:
            pf_take_range_flags()
            contract(&self.job, part, self.n_parts)
            flags = pf_take_range_flags()
        return flags


@cython.final
cdef class Passes:
    def __cinit__(self, parallel_map):
        self.parallel_map = parallel_map

    cdef int prepare(self, Arena* arena, bint backward, bint trace) except -1 nogil:
        """Make room for `plan`. The caller then writes the leaves."""
        if not backward and not trace and self.plan.forward_cells > 1 << 14:
            reuse_cells(&self.plan, arena)
        cdef int64_t n_cells = self.plan.total_cells if backward else self.plan.forward_cells
        cdef int64_t n_terms = self.plan.most_terms if trace else 0
        if 8.0 * (n_cells + 3 * n_terms) > self.memory_limit:
            too_large(8.0 * (n_cells + 3 * n_terms))
        if n_cells > self.capacity:
            self.allocate(n_cells)
        self.cells[self.plan.tensors[self.plan.unit].at] = 0 if self.in_logs else 1
        self.scales = take_doubles(arena, self.plan.n_steps)
        if trace:
            self.chosen = <int64_t*> take(arena, (self.plan.unit + 1 + self.plan.n_steps) * 8)
            self.term_cells[0] = <int64_t*> take(arena, n_terms * 8)
            self.term_cells[1] = <int64_t*> take(arena, n_terms * 8)
            self.term_values = take_doubles(arena, n_terms)
        return 0

    cdef int allocate(self, int64_t n_cells) except -1 with gil:
        self.range_flags |= pf_take_range_flags()
        self.storage, self.capacity = None, 0
        self.storage = np.empty(2 * n_cells + 1024 if n_cells < 1 << 16 else n_cells)  # NumPy asks for huge pages
        cdef double[::1] view = self.storage
        self.cells, self.capacity = &view[0], view.shape[0]
        return 0

    cdef void shrink(self):
        """Between calls, keep a workspace only if it is modest."""
        if self.capacity > RETAINED_CELLS:
            self.storage, self.capacity = None, 0

    cdef int run(self, const Step* step, int target) except -1 nogil:
        """Compute the step's result (target 0), or the derivative for one of its operands."""
        cdef Contraction job
        cdef const Tensor* tensor
        cdef int role
        for role in range(3):
            tensor = &self.plan.tensors[step.tensors[role]]
            job.data[role] = self.cells + (tensor.adjoint_at if target and role in (0, target) else tensor.at)
        if target == 2 and tensor.adjoint_at == tensor.at:
            job.data[2] = self.cells + self.plan.spare_at
        job.step, job.target, job.target_size = step, target, self.plan.tensors[step.tensors[target]].size
        job.work = self.plan.tensors[step.tensors[0]].size * step.n_terms
        if self.in_logs:
            job.semiring = LOG_MAX if step.maximise else LOG_SUM
        else:
            job.semiring = MAX_PRODUCT if step.maximise else SUM_PRODUCT
        if job.work >= THREADED_WORK:
            return self.run_parts(&job)
        contract(&job, 0, 1)
        return 0

    cdef int run_parts(self, const Contraction* job) except -1 with gil:
        self.range_flags |= pf_take_range_flags()
        cdef Parts parts = Parts()
        parts.job, parts.n_parts = job[0], min(2 * (job.work // THREADED_WORK), 64)
        for flags in self.parallel_map(parts, range(parts.n_parts)):
            self.range_flags |= flags
        return PyErr_CheckSignals()

    cdef double forward(self) except? -1 nogil:
        """Compute every tensor. Returns the logarithm of the factor by which the root has been divided."""
        cdef const Tensor* result
        cdef double peak, log_scale = 0
        cdef int i
        for i in range(self.plan.n_steps):
            self.run(&self.plan.steps[i], 0)
            self.scales[i] = 1
            if self.plan.steps[i].rescale and not self.in_logs:
                result = &self.plan.tensors[self.plan.steps[i].tensors[0]]
                peak = largest(self.cells + result.at, result.size)
                if peak > 0 and not 1e-12 < peak < 1e12:
                    self.scales[i] = 1 / peak
                    scale(self.cells + result.at, result.size, self.scales[i])
                    log_scale += log(peak)
        return log_scale

    cdef int backward(self) except -1 nogil:
        """Compute the derivative of the root's logarithm for every tensor."""
        cdef const Tensor* result = &self.plan.tensors[self.plan.root]
        cdef const Tensor* smaller
        cdef const Step* step
        cdef int i
        self.cells[result.adjoint_at] = -self.cells[result.at] if self.in_logs else 1 / self.cells[result.at]
        for i in range(self.plan.n_steps - 1, -1, -1):
            step = &self.plan.steps[i]
            if self.scales[i] != 1:
                result = &self.plan.tensors[step.tensors[0]]
                scale(self.cells + result.adjoint_at, result.size, self.scales[i])
            if step.tensors[2] != self.plan.unit:
                self.run(step, 2)
            self.run(step, 1)
            smaller = &self.plan.tensors[step.tensors[2]]
            if smaller.adjoint_at == smaller.at:
                memcpy(self.cells + smaller.at, self.cells + self.plan.spare_at, smaller.size * sizeof(double))
        return 0

    cdef void list_terms(self, const Step* step) noexcept nogil:
        """The terms of the result's chosen cell: their cells in each operand and, if several, their values."""
        cdef int64_t cell = self.chosen[step.tensors[0]], left = 0, right = 0, index, slower, n = 1, i
        cdef int64_t* lefts = self.term_cells[0]
        cdef int64_t* rights = self.term_cells[1]
        cdef const Axis* axis
        lefts[0] = rights[0] = 0
        for i in range(step.n_axes - 1, -1, -1):
            axis = &step.axes[i]
            if not axis.stride[0]:
                extend_offsets(lefts, n, axis.size, axis.stride[1])
                n = extend_offsets(rights, n, axis.size, axis.stride[2])
                continue
            slower = cell // axis.size if cell >= axis.size else 0
            index, cell = cell - slower * axis.size, slower
            left, right = left + index * axis.stride[1], right + index * axis.stride[2]
        cdef const double* a = self.cells + self.plan.tensors[step.tensors[1]].at
        cdef const double* b = self.cells + self.plan.tensors[step.tensors[2]].at
        for i in range(n):
            lefts[i], rights[i] = lefts[i] + left, rights[i] + right
            if n > 1:
                self.term_values[i] = a[lefts[i]] + b[rights[i]] if self.in_logs else a[lefts[i]] * b[rights[i]]

    cdef void trace(self, pf_rng* rng) noexcept nogil:
        """Choose a cell of every tensor, at random or (with no `rng`) the best of the maximising steps."""
        cdef const Step* step
        cdef int64_t term
        cdef int i
        self.chosen[self.plan.root] = 0
        for i in range(self.plan.n_steps - 1, -1, -1):
            step = &self.plan.steps[i]
            self.list_terms(step)
            term = pick(self.term_values, step.n_terms, self.in_logs, rng) if step.n_terms > 1 else 0
            if self.forced and self.forced[i] >= 0:
                term = self.forced[i]
            self.chosen[step.tensors[1]] = self.term_cells[0][term]
            self.chosen[step.tensors[2]] = self.term_cells[1][term]


cdef int64_t pick(double* values, int64_t n, bint in_logs, pf_rng* rng) noexcept nogil:
    """The first largest value's position or, with `rng`, one drawn in proportion (which spoils `values`)."""
    cdef int64_t i, picked = 0
    cdef double threshold
    if not rng:
        for i in range(1, n):
            picked = i if values[i] > values[picked] else picked
        return picked
    if in_logs:
        normalise(values, n, True)
    for i in range(1, n):
        values[i] += values[i - 1]
    threshold = pf_rng_uniform(rng) * values[n - 1]
    for i in range(n - 1):
        picked += values[i] <= threshold and values[i] < values[n - 1]
    return picked


cdef double normalise(double* values, int64_t n, bint in_logs) noexcept nogil:
    """Turn weights, or their logarithms, into probabilities. Returns the logarithm of their total."""
    cdef double peak = -INFINITY if in_logs else 0, total = 0
    cdef int64_t i
    if in_logs:
        for i in range(n):
            peak = max(peak, values[i])
        for i in range(n):
            values[i] = exp(values[i] - peak) if peak > -INFINITY else 0
    for i in range(n):
        total += values[i]
    if total == 0:
        return -INFINITY
    for i in range(n):
        values[i] /= total
    return peak + log(total)
