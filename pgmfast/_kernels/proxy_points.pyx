# instruction sets: all
"""Computing the weights of proxy points, from a node's own points or from its children's proxies."""

from libc.math cimport M_PI, cos
from libc.string cimport memcpy

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec, pf_vec_sum
from pgmfast._kernels.point_tree cimport Node, pf_load, pf_store

import numpy as np

cdef enum:
    BLOCK = 128  # points whose Lagrange polynomials are held at once


cdef class ProxyTable:
    """The proxies of the nodes of `tree` that have a slot. `weights` starts as zeros, with a spare row."""

    def __init__(self, tree, Py_ssize_t order, const int64_t[::1] slots, double[:, ::1] weights):
        cdef Proxies* proxies = &self.proxies
        cdef Py_ssize_t i, j
        self.tree, self.arrays = tree, (slots, weights)
        proxies.order, proxies.size = order, weights.shape[1]
        proxies.slots, proxies.weights = &slots[0], &weights[0, 0]
        for i in range(order):
            proxies.places[i] = (1 - cos(M_PI * (i + 0.5) / order)) / 2
        for i in range(order):
            proxies.scales[i] = 1
            for j in range(order):
                if j != i:
                    proxies.scales[i] /= proxies.places[i] - proxies.places[j]

    def add_points(self, const int64_t[::1] targets, const int64_t[::1] starts, const int64_t[::1] stops):
        """Spread each run of points over the proxies of its target node."""
        cdef const double[:, :, ::1] boxes = self.tree.boxes
        cdef const double[:, ::1] columns = self.tree.columns, residues = self.tree.residues
        cdef const double[::1] weights = self.tree.weights
        cdef const Proxies* proxies = &self.proxies
        cdef Py_ssize_t n_axes = columns.shape[0], run, node, start, count, axis, i
        cdef double[:, :, ::1] bases = np.zeros((n_axes, MAX_ORDER, BLOCK))
        cdef double places[BLOCK]
        cdef double masses[BLOCK]
        cdef double low, scale
        with nogil:
            for run in range(targets.shape[0]):
                node, start = targets[run], starts[run]
                while start < stops[run]:
                    count = min(<Py_ssize_t> BLOCK, stops[run] - start)
                    for i in range(BLOCK):
                        places[i], masses[i] = 0, 0
                    memcpy(masses, &weights[start], count * sizeof(double))
                    for axis in range(n_axes):
                        low = boxes[node, 0, axis]
                        scale = reciprocal(boxes[node, 1, axis] - low)
                        for i in range(count):
                            places[i] = (columns[axis, start + i] - low) * scale
                            if residues is not None:
                                places[i] += residues[axis, start + i] * scale
                        lagrange(proxies, places, count, &bases[axis, 0, 0])
                    add_outer_products(
                        proxies.order, n_axes, masses, &bases[0, 0, 0], (count + PF_WIDTH - 1) // PF_WIDTH,
                        proxies.weights + proxies.slots[node] * proxies.size,
                    )
                    start += count

    def add_children(self, const int64_t[::1] parents):
        """Spread the proxies of each parent's children over its own. This loses nothing but rounding."""
        cdef const Node[::1] nodes = self.tree.nodes
        cdef const double[:, :, ::1] boxes = self.tree.boxes
        cdef double[:, ::1] scratch = np.empty((2, self.proxies.size))
        cdef Py_ssize_t i, child
        with nogil:
            for i in range(parents.shape[0]):
                for child in range(nodes[parents[i]].child, nodes[parents[i]].child + 2):
                    if self.proxies.slots[child] >= 0:
                        add_child(&self.proxies, boxes, parents[i], child, &scratch[0, 0], &scratch[1, 0])


cdef inline double reciprocal(double side) noexcept nogil:
    return 1 / side if side > 1e-300 else 0


cdef void lagrange(
    const Proxies* proxies, const double* places, Py_ssize_t count, double* basis
) noexcept nogil:
    """basis[k * BLOCK + i] = the k-th Lagrange polynomial at places[i], by products from both ends."""
    cdef Py_ssize_t vector, k, at
    cdef pf_vec place, product
    for vector in range((count + PF_WIDTH - 1) // PF_WIDTH):
        at = vector * PF_WIDTH
        place, product = pf_load(places + at), pf_splat(1)
        for k in range(proxies.order):
            pf_store(basis + k * BLOCK + at, product * proxies.scales[k])
            product = product * (place - proxies.places[k])
        product = pf_splat(1)
        for k in range(proxies.order - 1, -1, -1):
            pf_store(basis + k * BLOCK + at, product * pf_load(basis + k * BLOCK + at))
            product = product * (place - proxies.places[k])


cdef double* add_outer_products(
    Py_ssize_t order, Py_ssize_t n_axes, const double* masses, const double* bases, Py_ssize_t n_vectors,
    double* target,
) noexcept nogil:
    """target[k0, k1, ...] += the sum of mass * basis0[k0] * basis1[k1] ... Returns target's end."""
    cdef const double* later_bases = bases + MAX_ORDER * BLOCK
    cdef double partial[BLOCK]
    cdef Py_ssize_t k, i
    cdef pf_vec total
    for k in range(order):
        if n_axes > 1:
            for i in range(n_vectors * PF_WIDTH):
                partial[i] = masses[i] * bases[k * BLOCK + i]
            target = add_outer_products(order, n_axes - 1, partial, later_bases, n_vectors, target)
        else:
            total = pf_splat(0)
            for i in range(n_vectors):
                total = total + pf_load(masses + i * PF_WIDTH) * pf_load(bases + k * BLOCK + i * PF_WIDTH)
            target[0] += pf_vec_sum(total)
            target += 1
    return target


cdef void add_child(
    const Proxies* proxies, const double[:, :, ::1] boxes, Py_ssize_t parent, Py_ssize_t child,
    double* source, double* moved,
) noexcept nogil:
    """Change the basis along the last axis and make that axis the first, once for each axis."""
    cdef Py_ssize_t order = proxies.order, n_rows = proxies.size // order, axis, row, k, i
    cdef double places[MAX_ORDER]
    cdef double basis[MAX_ORDER * BLOCK]
    cdef double line[MAX_ORDER]
    cdef double offset, side, scale
    cdef pf_vec total
    memcpy(source, proxies.weights + proxies.slots[child] * proxies.size, proxies.size * sizeof(double))
    for k in range(MAX_ORDER):
        places[k], line[k] = 0, 0
    for axis in range(boxes.shape[2] - 1, -1, -1):
        offset = boxes[child, 0, axis] - boxes[parent, 0, axis]
        side = boxes[child, 1, axis] - boxes[child, 0, axis]
        scale = reciprocal(boxes[parent, 1, axis] - boxes[parent, 0, axis])
        for k in range(order):
            places[k] = (offset + side * proxies.places[k]) * scale
        lagrange(proxies, places, order, basis)
        for row in range(n_rows):
            memcpy(line, source + row * order, order * sizeof(double))
            for k in range(order):
                total = pf_splat(0)
                for i in range((order + PF_WIDTH - 1) // PF_WIDTH):
                    total = total + pf_load(line + i * PF_WIDTH) * pf_load(basis + k * BLOCK + i * PF_WIDTH)
                moved[k * n_rows + row] = pf_vec_sum(total)
        source, moved = moved, source
    for i in range(proxies.size):
        proxies.weights[proxies.slots[parent] * proxies.size + i] += source[i]
