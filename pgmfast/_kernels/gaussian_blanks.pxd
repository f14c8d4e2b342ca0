from pgmfast._kernels.helpers cimport pf_vec
from pgmfast._kernels.mixture cimport TILE, Part


cdef class Blanks(Part):
    cdef const double[:, ::1] means
    cdef const double[:, :, ::1] whiteners
    cdef Py_ssize_t n_columns
    cdef bint has_precisions
    cdef double* centres      # [column][class]
    cdef double* precisions   # [column][column][class]
    cdef double* spreads      # the same: the sum of shares times conditional covariances
    cdef double* fills        # [blank of the tile][class]: its expected residual
    cdef Py_ssize_t* columns  # [blank of the tile]
    cdef Py_ssize_t* cells    # the same: its place in the tile
    cdef Py_ssize_t starts[TILE + 1]  # of each row's blanks
    cdef pf_vec* inverse      # [blank of the row][blank of the row]
    cdef pf_vec* pulls        # [blank of the row]: -P_MO r_O
    cdef pf_vec* residuals    # [column]

    cdef void find_precisions(self) noexcept nogil
    cdef void fill(self, const double* tile, Py_ssize_t count, double* scores) noexcept nogil
    cdef void invert(self, Py_ssize_t row, Py_ssize_t k, double* corrections) noexcept nogil
    cdef void condition(self, const double* tile, Py_ssize_t row, Py_ssize_t k) noexcept nogil
    cdef pf_vec* entry(self, double* matrix, Py_ssize_t i, Py_ssize_t j, Py_ssize_t k) noexcept nogil
