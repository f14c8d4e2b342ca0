# A Gaussian's sum over a node's proxy points, and how far that may be from its sum over the points.
from libc.float cimport DBL_EPSILON
from libc.math cimport sqrt

from pgmfast._kernels.helpers cimport pf_splat, pf_vec
from pgmfast._kernels.point_tree cimport (
    LANE_STRIDE, Walk, axis_distance, pf_load, pf_vec_exp, pf_vec_exps, pf_vec_max, pf_vec_min,
)
from pgmfast._kernels.proxy_points cimport MAX_ORDER, MAX_PROXY_AXES, Proxies


cdef inline pf_vec proxy_error(
    const Walk* walk, const Proxies* proxies, double factorial, Py_ssize_t first
) noexcept nogil:
    """A bound on the proxies' error, as a fraction of the node's ceiling. `factorial` is p!.

    Along one axis, interpolation at p Chebyshev points on a side s errs by at most 2 (s/4)^p / p! times the
    largest |He_p(u)| exp(-u^2 / 2) beyond the gap g. Over exp(-g^2 / 2), that largest value is at most
    1.09 sqrt(p!) exp(g^2 / 4) by Cramer's inequality, and at most max(g^2, 4p)^(p/2), because every zero of
    He_p lies within 2 sqrt(p). Errors e along the axes combine to at most prod(1 + e) - 1.
    """
    cdef const double* low = walk.boxes + 2 * walk.node * walk.n_axes
    cdef const double* high = low + walk.n_axes
    cdef pf_vec gap, near, far, error
    cdef pf_vec total = pf_splat(16 * DBL_EPSILON)  # the weights have mixed signs, so their sum cancels
    cdef Py_ssize_t axis, order = proxies.order
    for axis in range(walk.n_axes):
        gap = axis_distance(walk, first, axis, False)
        near = pf_vec_exp(pf_vec_min(gap * gap * 0.25, pf_splat(600))) * (1.09 * sqrt(factorial))
        far = power(pf_vec_max(gap * gap, pf_splat(4 * order)), order // 2)
        error = power(pf_splat((high[axis] - low[axis]) / 4), order) * (2 / factorial)
        error = error * pf_vec_min(near, far)
        total = total + error + total * error
    # Beyond this the clipped exp is no bound, and the powers overflow.
    return total + pf_vec_max(pf_load(walk.gaps + first) - 1e12, pf_splat(0))


cdef inline pf_vec power(pf_vec base, Py_ssize_t exponent) noexcept nogil:
    cdef pf_vec result = pf_splat(1)
    while exponent:
        if exponent & 1:
            result = result * base
        base, exponent = base * base, exponent >> 1
    return result


cdef inline pf_vec proxy_sum(const Walk* walk, const Proxies* proxies, Py_ssize_t first) noexcept nogil:
    """The sum over the proxies, over exp(-gap^2 / 2). The Gaussian is a product of one factor per axis."""
    cdef const double* low = walk.boxes + 2 * walk.node * walk.n_axes
    cdef const double* high = low + walk.n_axes
    cdef const double* weights = proxies.weights + proxies.slots[walk.node] * proxies.size
    cdef pf_vec factors[MAX_PROXY_AXES][MAX_ORDER]
    cdef pf_vec query, nearest, gap, step, total = pf_splat(0)
    cdef Py_ssize_t axis, block, k, order = proxies.order
    cdef double side
    for axis in range(walk.n_axes):
        side, query = high[axis] - low[axis], pf_load(walk.lanes + axis * LANE_STRIDE + first)
        query = (query - low[axis]) + pf_load(walk.lane_residues + axis * LANE_STRIDE + first)
        nearest = pf_vec_min(pf_vec_max(query, pf_splat(0)), pf_splat(side))
        gap = query - nearest
        for block in range(order // 4):
            for k in range(4):
                step = nearest - side * proxies.places[4 * block + k]
                factors[axis][4 * block + k] = step * (step * -0.5 - gap)
            pf_vec_exps(&factors[axis][4 * block], 4)
    if walk.n_axes == 2:
        return bilinear(weights, factors[0], factors[1], order)
    for k in range(order):
        if walk.n_axes == 1:
            total = total + factors[0][k] * weights[k]
        else:
            total = total + factors[0][k] * bilinear(weights, factors[1], factors[2], order)
            weights += order * order
    return total


cdef inline pf_vec bilinear(
    const double* matrix, const pf_vec* left, const pf_vec* right, Py_ssize_t order
) noexcept nogil:
    """left' matrix right, in eight independent sums; `order` is a multiple of four."""
    cdef pf_vec even[4]
    cdef pf_vec odd[4]
    cdef pf_vec total = pf_splat(0)
    cdef Py_ssize_t block, i, k
    for block in range(order // 4):
        for i in range(4):
            even[i] = odd[i] = pf_splat(0)
        for k in range(order // 2):
            for i in range(4):
                even[i] = even[i] + right[2 * k] * matrix[(4 * block + i) * order + 2 * k]
                odd[i] = odd[i] + right[2 * k + 1] * matrix[(4 * block + i) * order + 2 * k + 1]
        for i in range(4):
            total = total + left[4 * block + i] * (even[i] + odd[i])
    return total
