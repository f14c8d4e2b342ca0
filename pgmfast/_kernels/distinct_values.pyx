"""Numbers the distinct values of a column in order of appearance, with one hash table for every type.

A value is a run of bytes. Each function gives the codes (as narrow as they can be, -1 for a null) and the
first row of each value, from which the caller takes the label in its own type.
"""
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport INT32_MAX, UINTPTR_MAX, int32_t, int64_t, uint8_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp, memcpy

from pgmfast._kernels.columns cimport Column, Columns, set_code

import numpy as np

cdef extern from *:
    """
    /* Arrow buffers that came over a network may start at any byte. */
    typedef int32_t loose_int32 __attribute__((aligned(1)));
    typedef int64_t loose_int64 __attribute__((aligned(1)));
    """
    ctypedef int32_t loose_int32
    ctypedef int64_t loose_int64

cdef enum:
    TILE = 512
    FIRST_BITS = 8

cdef enum Layout:
    FIXED_WIDTH
    OFFSETS_32  # Arrow's string
    OFFSETS_64  # Arrow's large_string
    VIEWS       # Arrow's string_view

cdef struct Source:
    Layout layout
    const char* data
    const char* index         # the offsets or the views
    const uintptr_t* buffers  # where views of long strings point
    Py_ssize_t stride, width
    const uint8_t* validity   # a bit a row, or NULL
    Py_ssize_t first_bit
    uintptr_t end             # of `data`: nothing is read from here on

cdef struct View:
    loose_int32 length, prefix, buffer, offset

cdef struct Slot:
    uint64_t head, tail  # the first and last 8 bytes, which identify a value of up to 16
    int64_t tag          # 0 for a free slot, 1 for the null, else the length plus 2
    int64_t code

cdef struct Value:
    const char* start
    Py_ssize_t length, row

cdef struct Table:
    Slot* slots
    Value* values
    int bits
    Py_ssize_t count
    bint failed


cdef const char* BYTE_MASKS = b"\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0"


cdef inline uint64_t word_at(const char* start) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, start, 8)
    return word


cdef inline Slot key_of(const char* start, Py_ssize_t length, bint valid) noexcept nogil:
    """With no branch, but it reads 8 bytes however short the value. A null has length 0."""
    cdef Py_ssize_t used = min(length, 8)
    cdef uint64_t mask = word_at(BYTE_MASKS + 8 - used)
    return Slot(word_at(start) & mask, word_at(start + length - used) & mask, length + 1 + valid, -1)


cdef inline bint same_ends(const Slot* slot, Slot key) noexcept nogil:
    return ((slot.head ^ key.head) | (slot.tail ^ key.tail) | <uint64_t> (slot.tag ^ key.tag)) == 0


cdef inline uint64_t hash_ends(Slot key) noexcept nogil:
    """Only the high bits are well mixed."""
    return (key.head + (<uint64_t> key.tag << 40)) * 0x9e3779b97f4a7c15ULL + key.tail * 0x94d049bb133111eaULL


cdef inline uint64_t home(const Slot* key, const char* start, int bits) noexcept nogil:
    """The slot at which the search for a value starts."""
    cdef uint64_t mixed = hash_ends(key[0])
    cdef Py_ssize_t at = 8
    while at < key.tag - 10:
        mixed = (mixed ^ mixed >> 32 ^ word_at(start + at)) * 0xbf58476d1ce4e5b9ULL
        at += 8
    return mixed >> (64 - bits)


cdef inline Py_ssize_t capacity(int bits) noexcept nogil:
    """Small tables stay sparse, because a collision costs a mispredicted branch on many rows."""
    return (<Py_ssize_t> 1 << bits) >> (4 if bits < 14 else 2 if bits < 20 else 1)


cdef void place(Table* table, const Slot* key) noexcept nogil:
    cdef uint64_t at = home(key, table.values[key.code].start if key.code >= 0 else NULL, table.bits)
    while table.slots[at].tag:
        at = (at + 1) & ((1ULL << table.bits) - 1)
    table.slots[at] = key[0]


cdef bint resize(Table* table, int bits) noexcept nogil:
    cdef Slot* old = table.slots
    cdef Py_ssize_t i, n_old = (<Py_ssize_t> 1 << table.bits) if old else 0
    cdef Value* values = <Value*> realloc(table.values, capacity(bits) * sizeof(Value))
    cdef Slot* slots = <Slot*> calloc(<size_t> 1 << bits, sizeof(Slot)) if values and bits < 32 else NULL
    if values:
        table.values = values
    if not slots:
        table.failed = True
        return False
    table.slots, table.bits = slots, bits
    for i in range(n_old):
        if old[i].tag:
            place(table, &old[i])
    free(old)
    return True


cdef int32_t new_code(Table* table, const char* start, Py_ssize_t length, Py_ssize_t row) noexcept nogil:
    if table.count == capacity(table.bits) and (table.failed or not resize(table, table.bits + 1)):
        return -1
    table.values[table.count] = Value(start, length, row)
    table.count += 1
    return <int32_t> (table.count - 1)


cdef int32_t find(Table* table, const char* start, Py_ssize_t length, bint valid, Py_ssize_t row) noexcept nogil:
    """The value's code, which is new if the value is."""
    cdef uint64_t at, padded = 0
    cdef const Slot* slot
    if length < 8:
        for at in range(<uint64_t> length):
            (<char*> &padded)[at] = start[at]
    cdef Slot key = key_of(<const char*> &padded if length < 8 else start, length, valid)
    at = home(&key, start, table.bits)
    while table.slots[at].tag:
        slot = &table.slots[at]
        if same_ends(slot, key):
            if length <= 16 or not memcmp(start + 8, table.values[slot.code].start + 8, length - 16):
                return <int32_t> slot.code
        at = (at + 1) & ((1ULL << table.bits) - 1)
    key.code = new_code(table, start, length, row)
    if key.code >= 0:
        place(table, &key)
    return <int32_t> key.code


cdef inline Py_ssize_t find_short(
    Table table, const char** starts, const Py_ssize_t* lengths, Py_ssize_t i, Py_ssize_t count, uintptr_t end,
    int32_t* codes
) noexcept nogil:
    """The usual case, with no branch to mispredict: known values of up to 16 bytes that are in their first
    slot. Stops at any other, and gives its position. A null has length -1.
    """
    cdef Slot key
    cdef const Slot* slot
    cdef int shift = 64 - table.bits
    cdef bint valid
    while i < count and lengths[i] <= 16 and <uintptr_t> starts[i] + 8 <= end:
        valid = lengths[i] >= 0
        key = key_of(starts[i], lengths[i] + 1 - valid, valid)
        slot = &table.slots[hash_ends(key) >> shift]
        if not same_ends(slot, key):
            break
        codes[i] = <int32_t> slot.code
        i += 1
    return i


cdef inline void locate(
    const Source* source, Py_ssize_t first, Py_ssize_t count, const char** starts, Py_ssize_t* lengths
) noexcept nogil:
    """Where the values of a tile of rows lie."""
    cdef Py_ssize_t i
    cdef const loose_int32* narrow
    cdef const loose_int64* wide
    cdef const View* views
    if source.layout == FIXED_WIDTH:
        for i in range(count):
            starts[i], lengths[i] = source.data + (first + i) * source.stride, source.width
    elif source.layout == OFFSETS_32:
        narrow = <const loose_int32*> source.index + first
        for i in range(count):
            starts[i], lengths[i] = source.data + narrow[i], narrow[i + 1] - narrow[i]
    elif source.layout == OFFSETS_64:
        wide = <const loose_int64*> source.index + first
        for i in range(count):
            starts[i], lengths[i] = source.data + wide[i], wide[i + 1] - wide[i]
    else:
        views = <const View*> source.index + first
        for i in range(count):
            starts[i], lengths[i] = <const char*> &views[i].prefix, views[i].length
            if lengths[i] > 12 and is_valid(source, first + i):
                starts[i] = <const char*> source.buffers[views[i].buffer] + views[i].offset


cdef inline bint is_valid(const Source* source, Py_ssize_t row) noexcept nogil:
    row += source.first_bit
    return source.validity == NULL or (source.validity[row >> 3] >> (row & 7) & 1) != 0


cdef Py_ssize_t fill(
    Table* table, Source source, Py_ssize_t row, Py_ssize_t n_rows, Column out, Py_ssize_t most
) noexcept nogil:
    """Write codes from `row` on. Stops at the tile that brings over `most` values, and gives its row."""
    cdef const char* starts[TILE]
    cdef Py_ssize_t lengths[TILE]
    cdef int32_t codes[TILE]
    cdef Py_ssize_t i, count
    while row < n_rows:
        count = min(<Py_ssize_t> TILE, n_rows - row)
        locate(&source, row, count, starts, lengths)
        if source.validity:
            for i in range(count):
                lengths[i] |= is_valid(&source, row + i) - 1
        i = find_short(table[0], starts, lengths, 0, count, source.end, codes)
        while i < count:
            codes[i] = find(table, starts[i], max(lengths[i], 0), lengths[i] >= 0, row + i)
            i = find_short(table[0], starts, lengths, i + 1, count, source.end, codes)
        if table.count > most or table.failed:
            break
        for i in range(count):
            set_code(&out, row + i, codes[i])
        row += count
    return row


cdef class Dictionary:
    cdef Table table

    def __cinit__(self):
        cdef Slot null = Slot(0, 0, 1, -1)
        if not resize(&self.table, FIRST_BITS):
            raise MemoryError
        place(&self.table, &null)

    def __dealloc__(self):
        free(self.table.slots)
        free(self.table.values)

    cdef object encode(self, Source* source, Py_ssize_t n_rows, Py_ssize_t limit):
        """The codes, widened as values appear; None if there are more than `limit` values."""
        cdef Py_ssize_t most, row = 0
        cdef Columns out
        narrower = None
        for dtype, most in ((np.int8, 2**7 - 1), (np.int16, 2**15 - 1), (np.int32, INT32_MAX)):
            codes = np.empty(n_rows, dtype)
            if row:
                codes[:row] = narrower[:row]
            out, narrower = Columns([codes], n_rows), codes
            with nogil:
                row = fill(&self.table, source[0], row, n_rows, out.at[0], min(most, limit))
            if self.table.failed:
                raise MemoryError
            if self.table.count > limit:
                return None
            if row == n_rows:
                return codes

    cdef list first_rows(self):
        return [self.table.values[code].row for code in range(self.table.count)]


cdef inline uintptr_t address(buffer):
    return 0 if buffer is None else buffer.address


cdef object of_items(values, Py_ssize_t limit, validity, Py_ssize_t first_bit):
    cdef Py_buffer view
    cdef Source source
    cdef Dictionary dictionary = Dictionary()
    source.layout, source.first_bit = FIXED_WIDTH, first_bit
    source.validity = <const uint8_t*> address(validity)
    PyObject_GetBuffer(values, &view, PyBUF_STRIDES)
    try:
        source.data, source.stride, source.width = <const char*> view.buf, view.strides[0], view.itemsize
        source.end = <uintptr_t> view.buf + (view.shape[0] - 1) * source.stride + source.width
        codes = dictionary.encode(&source, view.shape[0], limit)
    finally:
        PyBuffer_Release(&view)
    return None if codes is None else (codes, dictionary.first_rows())


def of_array(values, validity=None, Py_ssize_t first_bit=0):
    """(codes, first rows) of a 1-D array with a positive stride. `validity` is an Arrow bitmap."""
    return of_items(values, INT32_MAX, validity, first_bit)


def of_strings(list buffers, Py_ssize_t offset, Py_ssize_t n_rows, int index_bytes):
    """(codes, labels) of an Arrow string array whose offsets or views take 4, 8 or 16 bytes each."""
    cdef Source source
    cdef Dictionary dictionary = Dictionary()
    cdef const uintptr_t[::1] addresses = np.array([address(data) for data in buffers[2:]] + [0], np.uintp)
    source.layout = VIEWS if index_bytes == 16 else OFFSETS_64 if index_bytes == 8 else OFFSETS_32
    source.validity, source.first_bit = <const uint8_t*> address(buffers[0]), offset
    source.index = <const char*> (address(buffers[1]) + offset * index_bytes)
    source.buffers, source.data = &addresses[0], <const char*> addresses[0]
    if source.layout == VIEWS:
        source.end = UINTPTR_MAX  # a short string lies inside its view, which has room for a word
    else:
        source.end = addresses[0] + <uintptr_t> (buffers[2].size if addresses[0] else 0)
    codes = dictionary.encode(&source, n_rows, INT32_MAX)
    cdef const Value* values = dictionary.table.values
    return codes, [values[i].start[:values[i].length].decode() for i in range(dictionary.table.count)]


def of_objects(values):
    """(codes, first rows) of an array of objects with a positive stride. Equal ones may get two codes."""
    # A long column mostly repeats a few objects, which their addresses tell apart without the GIL.
    return (len(values) > 4096 and of_items(values, len(values) // 128, None, 0)) or by_equality(values)


cdef tuple by_equality(values):
    cdef Dictionary dictionary = Dictionary()
    cdef Py_ssize_t row, length
    cdef const char* text
    cdef dict others = {None: -1}
    codes = np.empty(len(values), np.int32)
    cdef int32_t[::1] out = codes
    for row, cell in enumerate(values):
        if type(cell) is str:  # hashing its bytes here is several times faster than Python's hash
            text = PyUnicode_AsUTF8AndSize(cell, &length)
            out[row] = find(&dictionary.table, text, length, True, row)
        elif isinstance(cell, float) and cell != cell:
            out[row] = -1
        else:
            code = others.get(cell)
            if code is None:
                code = others[cell] = new_code(&dictionary.table, NULL, 0, row)
            out[row] = code
    if dictionary.table.failed:
        raise MemoryError
    return codes, dictionary.first_rows()
