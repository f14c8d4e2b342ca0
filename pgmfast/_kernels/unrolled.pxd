from libc.stdint cimport int64_t

from pgmfast._kernels.arena cimport Arena
from pgmfast._kernels.ordering cimport Problem
from pgmfast._kernels.plan cimport Plan
from pgmfast._kernels.topology cimport Topology

cdef enum:  # an instruction's kind; the first three are flags
    PARAMETERS_LEFT = 1   # the operand is a table of the model, the same for every row
    PARAMETERS_RIGHT = 2
    TO_COUNTS = 4         # the result is a table's derivative, to be added up over the rows
    RESCALE = 8           # `n_terms` is then the rescaling's number


cdef struct Instruction:
    # Cells out .. out + n_out - 1 each become the sum (or largest) of n_terms products.
    int kind
    bint maximise
    int out
    int n_out
    int n_terms
    int* cells       # a left and a right cell for each product
    int tensors[3]   # for tracing: the result, left and right,
    int starts[2]    # and the operands' first cells


cdef struct Rescaling:
    double growth    # how much the sums since the rescalings below can multiply an error
    int first_child
    int sibling


cdef class Program:
    cdef Arena arena
    cdef Topology graph
    cdef Problem problem
    cdef Plan plan
    cdef int* variables      # the graph's number for each of the problem's
    cdef int* factors
    cdef int64_t* sources    # the graph's cell for each parameter
    cdef Instruction* instructions
    cdef Rescaling* rescalings
    cdef int n_forward, n_instructions, n_rescalings
    cdef int64_t root, root_adjoint, root_size
    cdef readonly int task
    cdef readonly int64_t n_cells, n_parameters
    cdef readonly double n_products
