# Leaves repacked so that distances come from a matrix product: with x and q measured from the leaf's own
# centre, -|q - x|^2 / 2 = (q . x - |x|^2 / 2) - |q|^2 / 2, and rounding depends on the leaf's size alone.
from cython cimport floating
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint64_t

from pgmfast._kernels.helpers cimport PF_WIDTH, pf_splat, pf_vec
from pgmfast._kernels.point_tree cimport (
    LANE_STRIDE, LEAF_BUFFER, PF_FLOAT_WIDTH, Walk, pf_floats_above, pf_load, pf_load_floats, pf_store,
    pf_tile_product, pf_tile_product_floats, pop_lane, pop_vector,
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


cdef inline void centre_queries(
    const Walk* walk, const Tiles* tiles, floating* offsets, double* norms
) noexcept nogil:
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
    """Take up to four lanes from `rest` into `lanes`, and fill a row of `products` for each."""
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


cdef inline double screen_base(const Walk* walk, const Tiles* tiles, double norm) noexcept nogil:
    """A squared distance is at least 2 (base - product), whatever single precision did to the product."""
    cdef double reach = sqrt(norm) + tiles.radii[walk.node]
    if not reach < 1e18:
        return -INFINITY
    return norm / 2 - ((walk.n_axes + 8) * FLT_EPSILON * reach * reach / 4 + 1e-30)


cdef inline uint64_t may_be_within(const float* products, double base, double limit) noexcept nogil:
    """Of a vector of single-precision products, those whose squared distance may be below `limit`."""
    if base == -INFINITY:
        return (1 << PF_FLOAT_WIDTH) - 1
    return pf_floats_above(pf_load_floats(products), <float> (base - limit / 2))
