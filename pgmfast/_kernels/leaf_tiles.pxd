# Leaves repacked so that distances come from a matrix product: with x and q measured from the leaf's own
# centre, -|q - x|^2 / 2 = (q . x - |x|^2 / 2) - |q|^2 / 2, and the rounding depends only on the leaf's radius.
from cython cimport floating
from libc.stdint cimport int64_t, uint64_t

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec
from pgmfast._kernels.point_tree cimport (
    LANE_STRIDE, LEAF_BUFFER, Walk, pf_load, pf_store, pf_tile_product, pf_tile_product_floats,
    pop_lane, pop_vector,
)


cdef struct Tiles:
    const void* values
    const int64_t* starts  # per node: where its tiles begin in `values`
    const double* centres
    const double* radii
    void* offsets          # the group's queries, measured from the centre of the leaf in hand


cdef class TileReader:
    cdef Tiles tiles
    cdef object arrays


cdef inline void centre_queries(const Walk* walk, const Tiles* tiles, floating* offsets, double* norms) noexcept nogil:
    """Measure the active queries from the leaf's centre; `norms` gets their squared lengths."""
    cdef const double* centre = tiles.centres + walk.node * walk.n_axes
    cdef uint64_t rest = walk.active
    cdef Py_ssize_t first, axis, at, i
    cdef double steps[PF_WIDTH]
    cdef pf_vec step, norm
    while rest:
        first, norm = pop_vector(&rest), pf_splat(0)
        for axis in range(walk.n_axes):
            at = axis * LANE_STRIDE + first
            step = (pf_load(walk.lanes + at) - centre[axis]) + pf_load(walk.lane_residues + at)
            norm = norm + step * step
            pf_store(steps, step)
            for i in range(PF_WIDTH):
                offsets[at + i] = <floating> steps[i]
        pf_store(norms + first, norm)


cdef inline Py_ssize_t multiply_next(
    const Walk* walk, const Tiles* tiles, uint64_t* rest, Py_ssize_t* lanes, floating* products
) noexcept nogil:
    """Take up to four lanes from `rest` into `lanes`, and multiply each by the leaf into a row of `products`."""
    cdef Py_ssize_t i, taken = 0, count = walk.nodes[walk.node].stop - walk.nodes[walk.node].start
    cdef Py_ssize_t width = 2 * PF_WIDTH * sizeof(double) // sizeof(floating)
    cdef const floating* values = <const floating*> tiles.values + tiles.starts[walk.node]
    cdef const floating* queries[4]
    cdef floating* rows[4]
    while rest[0] and taken < 4:
        lanes[taken] = pop_lane(rest)
        taken += 1
    for i in range(4):
        queries[i] = <const floating*> tiles.offsets + lanes[min(i, taken - 1)]
        rows[i] = products + i * LEAF_BUFFER
    if floating is double:
        pf_tile_product(values, (count + width - 1) // width, walk.n_axes, queries, LANE_STRIDE, rows)
    else:
        pf_tile_product_floats(values, (count + width - 1) // width, walk.n_axes, queries, LANE_STRIDE, rows)
    return taken
