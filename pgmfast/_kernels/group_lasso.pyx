"""A quadratic with a penalty on the lengths of groups of coordinates, by block coordinate descent."""
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t


def minimise(
    const double[:, ::1] hessian, double[::1] gradient, double[::1] point, const int64_t[::1] starts,
    const double[::1] penalties, double[::1] scratch,
):
    """Move `point`, where the quadratic has this `gradient`, to the minimum. The gradient follows it."""
    cdef Py_ssize_t _, group
    cdef double gain, total = 0
    with nogil:
        for _ in range(500):
            gain = 0
            for group in range(penalties.shape[0]):
                gain += descend(hessian, gradient, point, starts[group], starts[group + 1], penalties[group], scratch)
            total += gain
            if gain <= 1e-5 * total:
                break


cdef inline double descend(
    const double[:, ::1] hessian, double[::1] gradient, double[::1] point, Py_ssize_t start, Py_ssize_t stop,
    double penalty, double[::1] target,
) noexcept nogil:
    """One proximal step for a group, exact for a single coordinate. Returns about twice what it gained."""
    cdef double curvature = 0, row_sum, length = 0, shrink, change, gain = 0
    cdef Py_ssize_t i, j
    for i in range(start, stop):  # the largest row sum bounds the largest eigenvalue
        row_sum = 0
        for j in range(start, stop):
            row_sum += fabs(hessian[i, j])
        curvature = max(curvature, row_sum)
    for i in range(start, stop):
        target[i] = point[i] - gradient[i] / curvature
        length += target[i] * target[i]
    length = sqrt(length) * curvature
    shrink = 1 - penalty / length if length > penalty else 0
    for i in range(start, stop):
        change = shrink * target[i] - point[i]
        if change != 0:
            point[i] = shrink * target[i]
            gain += curvature * change * change
            for j in range(gradient.shape[0]):
                gradient[j] += change * hessian[i, j]
    return gain
