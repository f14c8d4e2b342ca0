from libc.stdint cimport int64_t

from pgmfast._kernels.arena cimport Arena
from pgmfast._kernels.ordering cimport Problem


cdef struct Tensor:
    int* scope          # positions in the order, ascending: the first to be eliminated is the slowest axis
    int rank
    int unscaled        # leaves multiplied in since the last rescaling
    int64_t size
    int64_t at          # its place in the workspace
    int64_t adjoint_at  # and that of its derivative


cdef struct Axis:
    int64_t size
    int64_t stride[3]   # in each of a step's tensors; 0 where the tensor lacks the axis


cdef struct Step:
    # tensors[0] is the product of tensors[1] and tensors[2], summed or maximised over the axes it lacks.
    int tensors[3]
    int n_axes
    Axis* axes
    int64_t n_terms     # for each cell of the result
    bint maximise
    bint rescale


cdef struct Plan:
    # Tensors are: a leaf for each variable, a leaf for each scope, the constant 1 (`unit`), each step's result.
    Tensor* tensors
    int unit
    int root            # over the kept variables, in their own order
    const int* order
    int n_steps
    Step* steps
    int64_t forward_cells
    int64_t spare_at
    int64_t total_cells  # with the derivatives that cannot overwrite their tensor
    int64_t most_terms
    double work


cdef int make_plan(
    Plan* plan, Arena* arena, const Problem* problem, const int* order, double cost, int rescale_every
) except -1 nogil
cdef int reuse_cells(Plan* plan, Arena* arena) except -1 nogil


ctypedef fused Offset:
    int
    int64_t


cdef inline int64_t extend_offsets(Offset* offsets, int64_t n, int64_t size, int64_t stride) noexcept nogil:
    """Give a list of n offsets one more axis, slower than those it has; return the new length."""
    cdef int64_t i, j
    for j in range(1, size):
        for i in range(n):
            offsets[j * n + i] = <Offset> (offsets[i] + j * stride)
    return n * size
