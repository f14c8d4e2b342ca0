# Scratch memory for planning: taking is a pointer bump, and everything is given back at once.
from libc.stdlib cimport free, malloc


cdef struct Arena:  # starts zeroed
    char* block     # its first bytes point to the block before it
    size_t used
    size_t capacity


cdef inline void* take(Arena* arena, size_t n_bytes) except NULL nogil:
    n_bytes = (n_bytes + 15) & ~(<size_t> 15)
    if arena.used + n_bytes >= arena.capacity:
        _grow(arena, n_bytes)
    arena.used += n_bytes
    return arena.block + arena.used - n_bytes


cdef inline int* take_ints(Arena* arena, size_t n) except NULL nogil:
    return <int*> take(arena, n * sizeof(int))


cdef inline double* take_doubles(Arena* arena, size_t n) except NULL nogil:
    return <double*> take(arena, n * sizeof(double))


cdef inline void rewind(Arena* arena) noexcept nogil:
    """Give everything back, keeping the newest and largest block for reuse."""
    cdef char* older
    if arena.block:
        while (<char**> arena.block)[0]:
            older = (<char**> arena.block)[0]
            (<char**> arena.block)[0] = (<char**> older)[0]
            free(older)
        arena.used = 16


cdef inline void release(Arena* arena) noexcept nogil:
    rewind(arena)
    free(arena.block)
    arena[0] = Arena(NULL, 0, 0)


cdef inline int _grow(Arena* arena, size_t n_bytes) except -1 nogil:
    cdef size_t capacity = 2 * arena.capacity + n_bytes + 4096
    cdef char* block = <char*> malloc(capacity)
    if not block:
        raise MemoryError
    (<char**> block)[0] = arena.block
    arena[0] = Arena(block, 16, capacity)
    return 0
