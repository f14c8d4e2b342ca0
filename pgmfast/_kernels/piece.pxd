from libc.stdint cimport int64_t

from pgmfast._kernels.arena cimport Arena
from pgmfast._kernels.ordering cimport Problem
from pgmfast._kernels.plan cimport Plan
from pgmfast._kernels.topology cimport Topology

cdef enum:
    BLANK = -1
    BARREN = -2  # blank, with nothing observed or asked for below it: its table sums to 1 and is left out


cdef struct Line:  # a factor with one blank variable: that variable's states run along a line of its table
    int64_t start
    int64_t stride


cdef class Piece:
    cdef Topology graph
    cdef Arena arena
    cdef const double* tables  # plain or in logarithms, as `in_logs` says
    cdef bint in_logs
    cdef bint every_state      # keep impossible states, and give every factor a leaf of its own
    cdef int* codes            # the row: a state, BLANK or BARREN for each variable
    cdef const double** soft   # each variable's log-likelihoods, or NULL

    cdef int64_t row_stamp
    cdef int64_t* variable_stamps
    cdef int64_t* factor_stamps
    cdef int* local            # a member's number within the piece
    cdef int* members
    cdef int64_t* line_starts  # each member's lines
    cdef Line* lines
    cdef int64_t* corners      # for each scope, the table's cell where its blank variables are all 0
    cdef int* axis_starts      # each scope's blank variables and their strides in its table
    cdef int* axis_members
    cdef int64_t* axis_strides

    cdef Problem problem
    cdef int* live             # by the graph's state_starts: a member's possible states, `problem.sizes` of them
    cdef double* weights       # and, for all of its states, the product of its lines
    cdef int64_t** sources     # for each scope, the table's cell behind each of its leaf's
    cdef int64_t* stride_of

    cdef void begin(self) noexcept nogil
    cdef void admit(self, int variable) noexcept nogil
    cdef void collect(self) noexcept nogil
    cdef void add_factor(self, int factor) noexcept nogil
    cdef int doubtful(self, int* blanks, int n, const double* logs) noexcept nogil
    cdef bint guess(self, int variable, const double* logs) noexcept nogil
    cdef double weigh(self) noexcept nogil
    cdef void pose(self) noexcept nogil
    cdef int prune(self, Arena* arena) except -1 nogil
    cdef bint prune_scope(self, int scope, int64_t* cells, char* changed) noexcept nogil
    cdef int64_t list_cells(self, int64_t* cells, int64_t corner, const int* members, int n) noexcept nogil
    cdef int load(self, Arena* arena, const Plan* plan, double* cells) except -1 nogil
