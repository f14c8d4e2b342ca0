"""Encoded columns as kernels see them: a pointer and a width each, with nothing copied."""
from cpython.mem cimport PyMem_Free, PyMem_Malloc


cdef class Columns:
    """Holds contiguous int8, int16 or int32 arrays (or None) for as long as a kernel may use them."""

    def __cinit__(self, arrays, Py_ssize_t n_rows):
        cdef const unsigned char[::1] raw
        cdef Py_ssize_t j
        self.buffers = list(arrays)
        self.n_columns, self.n_rows = len(self.buffers), n_rows
        self.at = <Column*> PyMem_Malloc((self.n_columns + 1) * sizeof(Column))
        if not self.at:
            raise MemoryError
        for j, array in enumerate(self.buffers):
            self.at[j] = Column(NULL, 0)
            if array is None:
                continue
            if array.shape != (n_rows,) or array.dtype.kind != "i" or array.itemsize > 4:
                raise ValueError(f"column {j} is not {n_rows} codes of at most 32 bits")
            if n_rows:
                raw = array.view("u1")
                self.at[j] = Column(<void*> &raw[0], array.itemsize)

    @staticmethod
    def of_row(int[::1] codes):
        """An int32 array, seen as the columns of a single row."""
        cdef Columns row = Columns([None] * codes.shape[0], 1)
        cdef Py_ssize_t j
        row.buffers = [codes]
        for j in range(codes.shape[0]):
            row.at[j] = Column(&codes[j], 4)
        return row

    def __dealloc__(self):
        PyMem_Free(self.at)
