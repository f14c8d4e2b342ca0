"""The tokenizer of every text format: words, quoted strings, punctuation and runs of numbers."""
cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy, memset, strchr, strcspn, strstr

from pgmfast._kernels.decimals cimport parse_decimal

import re
from itertools import islice

import numpy as np


# A number as read. Tables are rearranged as arrays of these, so a bad row can always name its line.
cdef struct Cell:
    double value
    int32_t places  # the decimal place of its last printed digit
    int32_t line

CELL = np.dtype([("value", "f8"), ("places", "i4"), ("line", "i4")])

cdef enum:
    MAX_PARENTS = 64  # whose states are foreseen

cdef enum:  # kinds of byte
    LETTER, SPACE, MARK, QUOTE, COMMENT, END, LEAD

cdef object unescape = re.compile(r'\\(["\\])').sub
cdef object frombuffer = np.frombuffer


class TextError(Exception):
    """A fault in a text. Its arguments are the cause and the line."""


@cython.final
cdef class RowKeys:
    """The texts by which rows name one parent's states."""

    cdef tuple texts
    cdef dict positions

    def __cinit__(self, texts):
        self.texts = tuple(texts)
        self.positions = {text: i for i, text in enumerate(self.texts)}


@cython.final
cdef class Scanner:
    """A position in a text, always at the start of a token.

    Each character of `marks` is a token by itself. `comment` starts a comment that runs to the end of the
    line; "//" also allows C's block comments.
    """

    cdef str text
    cdef const char* start
    cdef const char* end
    cdef const char* at
    cdef readonly int line
    cdef unsigned char kinds[256]
    cdef Cell* cells
    cdef Py_ssize_t capacity

    def __cinit__(self, str text not None, str marks="", str comment="", int line=1):
        cdef Py_ssize_t size
        cdef unsigned char byte
        self.text, self.line = text, line
        self.start = self.at = PyUnicode_AsUTF8AndSize(text, &size)
        self.end = self.start + size
        memset(self.kinds, LETTER, 256)
        memset(self.kinds, SPACE, 33)
        self.kinds[0], self.kinds[c'"'] = END, QUOTE
        self.kinds[0xC2] = LEAD  # of a no-break space, as in text copied from a web page, or of a letter
        for byte in marks.encode():
            self.kinds[byte] = MARK
        if comment:
            self.kinds[<unsigned char> ord(comment[0])] = COMMENT
        self.move_to(self.start)

    def __dealloc__(self):
        PyMem_Free(self.cells)

    # Tokens

    cdef inline int kind(self, const char* at) noexcept:
        cdef int kind = self.kinds[<unsigned char> at[0]]
        if kind == LEAD:
            return SPACE if <unsigned char> at[1] == 0xA0 else LETTER
        if kind == COMMENT and at[0] == c'/' and at[1] != c'/' and at[1] != c'*':
            return LETTER
        return kind

    cdef inline void count_lines(self, const char* at, const char* stop) noexcept:
        while at < stop:
            self.line += at[0] == c'\n' or at[0] == c'\r' and at[1] != c'\n'
            at += 1

    cdef inline int move_to(self, const char* at) except -1:
        """Go to the first token from `at` on, counting the lines from there."""
        cdef const char* stop
        cdef int kind = self.kind(at)
        while kind == SPACE or kind == COMMENT:
            if kind == SPACE:
                stop = at + 1 + (<unsigned char> at[0] == 0xC2)
            elif at[0] == c'/' and at[1] == c'*':
                stop = strstr(at + 2, b"*/")
                if not stop:
                    raise self.error("a comment is never closed")
                stop += 2
            else:
                stop = at + strcspn(at, b"\r\n")
            self.count_lines(at, stop)
            at = stop
            kind = self.kind(at)
        self.at = at
        if kind == END and at != self.end:
            raise self.error("a NUL character: this is not a text file")
        return 0

    cdef inline const char* token_end(self) except NULL:
        cdef const char* at = self.at
        cdef int kind = self.kind(at)
        if kind == QUOTE:
            at += 1
            while at[0] != c'"':
                if not at[0]:
                    raise self.error("a quoted string is never closed")
                at += 1 + (at[0] == c'\\' and at[1] != 0)
        elif kind != MARK:
            while self.kind(at) == LETTER:
                at += 1
            return at
        return at + 1

    cdef inline int step(self) except -1:
        cdef const char* stop = self.token_end()
        if self.at[0] == c'"':
            self.count_lines(self.at, stop)
        return self.move_to(stop)

    cdef inline bint passes(self, char mark) except -1:
        if self.at[0] != mark:
            return False
        self.move_to(self.at + 1)
        return True

    def error(self, message):
        """An error at the current line, for the caller to raise."""
        return TextError(message, self.line)

    def unexpected(self, wanted):
        """An error that says what should have come next."""
        found = self.peek()
        return self.error(f"expected {wanted}, but " + (f"found {found[:40]!r}" if found else "the text ends"))

    cpdef str peek(self):
        """The next token as it is written, quotes included; empty at the end."""
        return PyUnicode_DecodeUTF8(self.at, self.token_end() - self.at, NULL)

    cpdef bint accept(self, str token) except -1:
        """Pass a word or a mark, if it comes next."""
        cdef Py_ssize_t size
        cdef const char* wanted = PyUnicode_AsUTF8AndSize(token, &size)
        if not size or self.at[0] != wanted[0] or wanted[0] == c'"':
            return False
        if self.token_end() - self.at != size or memcmp(self.at, wanted, size):
            return False
        self.move_to(self.at + size)
        return True

    cpdef expect(self, str token):
        if not self.accept(token):
            raise self.unexpected(repr(token))

    cpdef str label(self):
        """A word, or the contents of a quoted string."""
        cdef int kind = self.kind(self.at)
        if kind != LETTER and kind != QUOTE:
            raise self.unexpected("a name")
        cdef str token = self.peek()
        self.step()
        if kind == QUOTE:
            token = token[1:len(token) - 1]
            return unescape(r"\1", token) if "\\" in token else token
        return token

    cpdef list labels(self, Py_ssize_t count=-1):
        """Labels up to the next mark that is not a comma.

        Spaces separate labels too, unless that gives more than `count` of them (or, with no count, there are
        commas): then the words between two commas are one label.
        """
        cdef list words = [], phrases = []
        cdef bint continues = False
        while self.kind(self.at) == LETTER or self.kind(self.at) == QUOTE:
            word = self.label()
            words.append(word)
            if continues:
                phrases[len(phrases) - 1] += 1
            else:
                phrases.append(1)
            continues = not self.passes(c',')
        if len(words) <= max(count, len(phrases)) or count < 0 and len(phrases) == 1:
            return words
        remaining = iter(words)
        return [" ".join(islice(remaining, n_words)) for n_words in phrases]

    def label_list(self):
        """Labels up to a semicolon. Commas and parentheses among them are passed over."""
        cdef list labels = []
        while self.at[0] != c';':
            if not (self.passes(c'(') or self.passes(c')') or self.passes(c',')):
                labels.append(self.label())
        return labels

    def fields(self, dict readers not None):
        """From a block ``{ name = value; ... }``, the values of those fields that have a reader."""
        cdef dict fields = {}
        cdef str name
        self.expect("{")
        while not self.passes(c'}'):
            name = self.peek()
            if name in fields:
                raise self.error(f"{name!r} is given twice")
            if name in readers:
                self.step()
                self.expect("=")
                fields[name] = readers[name](self)
                self.expect(";")
            else:
                self.skip_statement()
        self.passes(c';')
        return fields

    cpdef skip_statement(self):
        """Pass everything up to a semicolon outside braces, or up to the brace that ends a block."""
        cdef Py_ssize_t depth = 0
        cdef int line = self.line
        cdef char first
        while True:
            first = self.at[0]
            if not first:
                raise TextError("the text ends inside the statement or block that starts here", line)
            depth += (first == c'{') - (first == c'}')
            if depth < 0:
                return
            self.step()
            if depth == 0 and (first == c';' or first == c'}'):
                self.passes(c';')
                return

    def skip_free_text(self):
        """Pass text that need not be tokens, such as a web address, up to a semicolon outside quotes."""
        cdef const char* at = self.at + strcspn(self.at, b';"')
        cdef const char* closing
        while at[0] == c'"':
            closing = strchr(at + 1, c'"')
            at = (closing if closing and at[1] != c';' else at) + 1
            at += strcspn(at, b';"')
        if not at[0]:
            raise self.error("no semicolon ends this statement")
        self.count_lines(self.at, at)
        self.move_to(at + 1)

    @property
    def place(self):
        """Where the scanner is; assign it to come back."""
        return self.at - self.start, self.line

    @place.setter
    def place(self, place):
        offset, self.line = place
        self.at = self.start + <Py_ssize_t> offset

    # Numbers

    cdef Py_ssize_t read_cells(self, bint nested) except -1:
        """Read a run of numbers, with or without commas, into `cells`; return how many."""
        cdef Py_ssize_t count = 0
        cdef const char* stop
        cdef Cell* cell
        while True:
            if nested and (self.passes(c'(') or self.passes(c')') or self.passes(c',')):
                continue
            if count == self.capacity:
                cell = <Cell*> PyMem_Realloc(self.cells, (2 * count + 16) * sizeof(Cell))
                if not cell:
                    raise MemoryError
                self.cells, self.capacity = cell, 2 * count + 16
            cell = self.cells + count
            stop = parse_decimal(self.at, &cell.value, <int*> &cell.places)
            if stop == self.at or self.kind(stop) == LETTER:
                return count
            cell.line = self.line
            count += 1
            self.move_to(stop)
            if self.kinds[c','] == MARK:
                self.passes(c',')

    def numbers(self, bint nested=False):
        """A run of numbers, as an array of `CELL`. If `nested`, parentheses among them are passed over."""
        cdef Py_ssize_t count = self.read_cells(nested)
        return frombuffer(PyBytes_FromStringAndSize(<char*> self.cells, count * sizeof(Cell)), CELL)

    def keyed_rows(self, list names, list keys, Py_ssize_t width, bytearray table not None):
        """Read rows such as ``(yes, low) 0.2, 0.8;`` into `table`, whose cells start as zeros.

        `keys` has, for each of the parents in `names`, a `RowKeys` of its states.
        """
        cdef Cell* cells = <Cell*> <char*> table
        cdef Py_ssize_t row, count
        cdef Py_ssize_t latest[MAX_PARENTS]
        cdef int line = self.line
        cdef const char* opening
        memset(latest, 0, sizeof(latest))
        while self.passes(c'('):
            opening = self.at
            row = self.foreseen_row(keys, latest) if len(keys) <= MAX_PARENTS else -1
            if row < 0:
                self.at, self.line = opening, line
                row = self.any_row(names, keys, latest)
            if self.at[0] == c':':
                self.move_to(self.at + 1)
            count = self.read_cells(False)
            if not self.passes(c';'):
                raise self.unexpected("a number or ';'")
            if count != width:
                raise TextError(f"the row has {count} numbers for {width} states", line)
            if cells[row * width].line:
                self.at = opening
                raise TextError(f"the row ({', '.join(self.labels(len(keys)))}) is repeated", line)
            memcpy(cells + row * width, self.cells, width * sizeof(Cell))
            line = self.line

    cdef Py_ssize_t foreseen_row(self, list keys, Py_ssize_t* latest) except -2:
        """Most files count through the rows, so each state is the row before's, or the next. Else -1."""
        cdef Py_ssize_t row = 0, j
        cdef tuple texts
        for j in range(len(keys)):
            texts = (<RowKeys?> keys[j]).texts
            if not self.accept(texts[latest[j]]):
                latest[j] = (latest[j] + 1) % len(texts)
                if not self.accept(texts[latest[j]]):
                    return -1
            if not self.passes(c',' if j + 1 < len(keys) else c')'):
                return -1
            row = row * len(texts) + latest[j]
        return row if keys else -1

    cdef Py_ssize_t any_row(self, list names, list keys, Py_ssize_t* latest) except -1:
        cdef Py_ssize_t row = 0, j
        cdef int line = self.line
        cdef list labels = self.labels(len(keys))
        cdef RowKeys own
        self.expect(")")
        if len(labels) != len(keys):
            raise TextError(f"the row names {len(labels)} states for {len(keys)} parents", line)
        for j in range(len(keys)):
            own = keys[j]
            position = own.positions.get(labels[j])
            if position is None:
                raise TextError(f"{names[j]!r} has no state {labels[j]!r}, only {own.texts[:20]}", line)
            latest[j % MAX_PARENTS] = position
            row = row * len(own.texts) + <Py_ssize_t> position
        return row
