"""A column of any type as codes and the labels that they stand for, before its states are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pgmfast._kernels import distinct_values, recoding
from pgmfast.core.errors import DataError
from pgmfast.core.labels import Label
from pgmfast.core.parallel import available_threads, parallel_map, split
from pgmfast.data.frames import Frame, is_a, is_masked

_SHORT_RUN = 2**16  # rows; a run of fewer is not worth a thread or a piece of its own
_LONG_RUN = 2**25  # keeps Ctrl-C prompt
_STRING_INDEX_BYTES = {"string": 4, "large_string": 8, "string_view": 16}


class Owner(Enum):
    """Whose a piece's codes are, and so what may be done with them."""

    USER = auto()  # they may change later, so a Dataset copies them
    TABLE = auto()  # they are ours, and may be read again
    CALL = auto()  # nobody else has them, so they may be overwritten


class Piece(NamedTuple):
    """A run of rows. The code ``keys[i]`` stands for ``labels[i]``; labels may repeat or be blank."""

    codes: np.ndarray
    keys: Sequence[int]
    labels: Sequence[Label]
    owner: Owner = Owner.CALL


@dataclass(frozen=True, eq=False)
class Factorized:
    """A column in pieces. Each has its own codes, so chunks, threads and files need not agree on any."""

    pieces: Sequence[Piece]
    categorical: bool = False
    declared: Sequence[Sequence[Label]] = ()  # categories in their order, as each chunk lists them

    @classmethod
    def of_codes(
        cls, codes: np.ndarray, categories: Sequence[Label], owner: Owner = Owner.TABLE
    ) -> Factorized:
        return cls([Piece(codes, range(len(categories)), categories, owner)], True, [categories])

    def frozen(self) -> Factorized:
        """The column in a form that can be recoded any number of times, as one that is kept must be."""
        pieces = [
            piece._replace(owner=Owner.TABLE) if piece.owner is Owner.CALL else piece for piece in self.pieces
        ]
        return replace(self, pieces=pieces)


def concatenate(parts: Sequence[Any]) -> Any:
    """One column from its runs of rows, which are all `Factorized` or all Arrow arrays."""
    if isinstance(parts[0], Factorized):
        declared = [labels for part in parts for labels in part.declared]
        return Factorized([piece for part in parts for piece in part.pieces], parts[0].categorical, declared)
    import pyarrow as pa

    return pa.chunked_array([chunk for part in parts for chunk in _chunked(part).chunks], parts[0].type)


def unwrap(column: Any) -> Any:
    """A column as a `Factorized`, a NumPy array or an Arrow chunked array, with no copy where possible."""
    if isinstance(column, Factorized) or (type(column) is np.ndarray and column.dtype.kind not in "mMT"):
        return column
    if is_a(column, "pandas", "Series", "Index"):
        column = column.array
    if is_a(column, "pandas", "Categorical"):
        return Factorized.of_codes(
            np.ascontiguousarray(column.codes), _categories(column.categories), Owner.USER
        )
    if is_a(column, "pandas.api.extensions", "ExtensionArray"):
        return _unwrap_pandas(column)
    if is_a(column, "polars", "Series"):
        return _unwrap_polars(column)
    if is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return _chunked(column)
    if not hasattr(column, "__array__"):
        return np.fromiter(column, object, len(column))
    if is_masked(column) or np.asarray(column).dtype.kind in "mM":
        import pyarrow as pa

        return _chunked(pa.array(column, from_pandas=True))
    array = np.asarray(column)
    return array.astype(object) if array.dtype.kind == "T" else array


def factorize(column: Any, name: Label) -> Factorized:
    """`name` is the column's, for errors."""
    column = unwrap(column)
    if isinstance(column, Factorized):
        return column
    try:
        if isinstance(column, np.ndarray):
            return Factorized(parallel_map(_of_numpy, _runs([column])))
        return _of_arrow(column)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"column {name!r} must hold one label in each cell ({error})") from None


def by_column(frame: Frame) -> Frame:
    """The frame, with a row-major array of small whole numbers factorized in one pass over its memory."""
    matrix = frame.matrix
    if matrix is None or not matrix.flags.c_contiguous or matrix.shape[1] < 2 or matrix.size < _SHORT_RUN:
        return frame
    keys = _as_keys(matrix)
    if keys is None:
        return frame
    n_columns = matrix.shape[1]
    codes = np.empty((n_columns, frame.n_rows), np.int8)
    step = max(64, 2**18 // n_columns)

    def transpose(low: int, span: tuple[int, int]) -> bool:
        tile = np.empty((step, n_columns), np.int8)
        for start in range(*span, step):
            rows = keys[start : min(start + step, span[1])]
            if not recoding.narrow(rows.ravel(), low, tile.ravel()):
                return False
            codes[:, start : start + len(rows)] = tile[: len(rows)].T
        return True

    spans = split(frame.n_rows, n_columns, multiple=64)
    for low in _lows(keys[0], 1):
        if all(parallel_map(partial(transpose, low), spans)):
            columns = [
                Factorized([_piece(row, example_rows(row), cells)]) for row, cells in zip(codes, matrix.T)
            ]
            return replace(frame, columns=columns, matrix=None)
    return frame


def _categories(index: Any) -> list[Label]:
    if is_a(index.array, "pandas.arrays", "ArrowStringArray"):  # several times faster than pandas' own way
        return index.array.__arrow_array__().to_pylist()
    return index.tolist()


def _unwrap_pandas(array: Any) -> Any:
    if is_a(array, "pandas.arrays", "NumpyExtensionArray"):
        return np.asarray(array)
    if is_a(array, "pandas.arrays", "ArrowExtensionArray", "IntegerArray", "FloatingArray", "BooleanArray"):
        return _chunked(array.__arrow_array__())
    codes, labels = array.factorize()  # dates, periods, intervals, sparse columns
    return Factorized([Piece(codes.astype(np.int32), range(len(labels)), list(labels))])


def _unwrap_polars(series: Any) -> Any:
    import polars as pl
    import pyarrow as pa

    if series.dtype in (pl.Object, pl.Null, pl.Int128):
        return unwrap(series.to_list())
    if series.dtype != pl.Categorical:
        newest = pl.CompatLevel.newest()  # at which strings are not copied
        return pa.chunked_array([chunk.to_arrow(compat_level=newest) for chunk in series.get_chunks()])

    # Its categories have no order and may be shared with other columns, so only those in use count.
    def piece(run: Any) -> Piece:
        return _of_arrow_numbers(pa.chunked_array(run.to_physical().rechunk()).chunk(0), run.gather)

    return Factorized(parallel_map(piece, _runs([series])), categorical=True)


def _chunked(array: Any) -> Any:
    import pyarrow as pa

    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _runs(chunks: Sequence[Any]) -> list[Any]:
    """The chunks, cut so that each free thread has one. None is empty."""
    n_rows = sum(map(len, chunks))
    size = n_rows if n_rows < 2 * _SHORT_RUN else min(_LONG_RUN, -(-n_rows // available_threads()))
    size = max(size, _SHORT_RUN)
    return [
        chunk if len(chunk) <= size else chunk[start : start + size]
        for chunk in chunks
        for start in range(0, len(chunk), size)
    ]


def _of_arrow(column: Any) -> Factorized:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind):
        parts = parallel_map(_of_dictionary, column.chunks, max_threads=len(column) // _SHORT_RUN + 1)
        return Factorized(
            list(chain(*(pieces for pieces, _ in parts))), True, [labels for _, labels in parts]
        )
    if column.num_chunks > 1 + len(column) // 2**13:
        column = _chunked(column.combine_chunks())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Factorized(parallel_map(_of_arrow_numbers, _runs(column.chunks)))
    if pa.types.is_boolean(kind):
        pieces = _of_arrow(column.cast(pa.int8())).pieces
        return Factorized([piece._replace(labels=list(map(bool, piece.labels))) for piece in pieces])
    if str(kind) in _STRING_INDEX_BYTES:
        return Factorized(parallel_map(_of_strings, _runs(column.chunks)))
    return Factorized(_of_arrow(column.dictionary_encode()).pieces)


def _of_dictionary(chunk: Any) -> tuple[list[Piece], list[Label]]:
    categories = chunk.dictionary.to_pylist()
    pieces = parallel_map(_of_arrow_numbers, _runs([chunk.indices]))
    return [piece._replace(labels=[categories[i] for i in piece.labels]) for piece in pieces], categories


def _of_strings(chunk: Any) -> Piece:
    index_bytes = _STRING_INDEX_BYTES[str(chunk.type)]
    codes, labels = distinct_values.of_strings(chunk.buffers(), chunk.offset, len(chunk), index_bytes)
    return Piece(codes, range(len(labels)), labels)


def _arrow_values(chunk: Any) -> np.ndarray:
    """A view of the numbers in an Arrow array. What lies under its nulls is arbitrary."""
    dtype = np.dtype(str(chunk.type).replace("halffloat", "half").replace("float", "single"))
    values = np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
    return values if values.flags.aligned else values.copy()


def _of_arrow_numbers(chunk: Any, take: Callable[[list[int]], Any] | None = None) -> Piece:
    """`take` gives the labels of some rows, where the numbers only stand for them."""
    values, offset = _arrow_values(chunk), chunk.offset
    validity = chunk.buffers()[0] if chunk.null_count else None
    codes = _narrowed(values, _pooled)
    if codes is None:
        codes, rows = distinct_values.of_array(values, validity, offset)
        return _piece(codes, dict(enumerate(rows)), values, take)
    if validity is not None:
        bitmap = np.frombuffer(validity, np.uint8, offset=offset // 8)
        valid = np.unpackbits(bitmap, count=offset % 8 + len(chunk), bitorder="little")[offset % 8 :]
        codes = codes | (valid.view(np.int8) - 1)  # -1 is all ones
    return _piece(codes, example_rows(codes), values, take)


def _pooled(n: int, dtype: str) -> np.ndarray:
    """An empty array from Arrow's pool, whose pages are mostly mapped already."""
    import pyarrow as pa

    return np.frombuffer(pa.allocate_buffer(n * np.dtype(dtype).itemsize), dtype)


def _of_numpy(values: np.ndarray) -> Piece:
    if values.strides[0] <= 0 or (values.dtype.kind in "biuf" and not values.flags.contiguous):
        values = values.copy()
    if (codes := _narrowed(values)) is not None:
        return _piece(codes, example_rows(codes), values)
    codes, rows = (distinct_values.of_objects if values.dtype == object else distinct_values.of_array)(values)
    return _piece(codes, dict(enumerate(rows)), values)


def _piece(
    codes: np.ndarray,
    examples: dict[int, int],
    values: np.ndarray,
    take: Callable[[list[int]], Any] | None = None,
) -> Piece:
    """Each code's label comes from a row that holds it, and so keeps its type."""
    rows = list(examples.values())
    labels = take(rows).to_list() if take else values[rows].tolist()
    hash(tuple(labels))  # refuses lists and the like
    return Piece(
        codes, list(examples), labels, Owner.USER if np.may_share_memory(codes, values) else Owner.CALL
    )


def example_rows(codes: np.ndarray) -> dict[int, int]:
    """{code: a row that holds it}, in the order of the codes, for a column that is not empty."""
    if codes.itemsize == 1:
        return recoding.first_rows(codes)
    if codes.itemsize > 2:
        return {
            code: row
            for code, row in zip(*np.array(np.unique(codes, return_index=True)).tolist())
            if code >= 0
        }
    rows = np.full(2**15 + 1, -1, np.int64)
    recoding.note_rows(codes, rows)
    used = np.flatnonzero(rows[1:] >= 0)
    return dict(zip(used.tolist(), rows[used + 1].tolist()))


def _narrowed(values: np.ndarray, empty: Callable[[int, str], np.ndarray] = np.empty) -> np.ndarray | None:
    """Codes by subtraction, if the values are whole numbers that lie close together."""
    keys = _as_keys(values)
    if keys is None:
        return None
    if keys.itemsize == 1 and keys.min() >= 0:
        return keys
    for width in (1, 2) if len(keys) >= _SHORT_RUN else (1,):
        codes = empty(len(keys), f"i{width}")
        if any(recoding.narrow(keys, low, codes) for low in _lows(keys, width)):
            return codes
    return None


def _as_keys(values: np.ndarray) -> np.ndarray | None:
    """The values in a type that `recoding.narrow` takes; equal values stay equal, and others apart."""
    dtype = values.dtype
    if not (dtype.isnative and values.flags.aligned):
        return None
    if dtype.kind in "biu":
        return values.view(f"i{dtype.itemsize}")
    return values if dtype.char in "fd" else None


def _lows(keys: np.ndarray, width: int) -> list[int]:
    """Where the window that codes of `width` bytes cover may start: at zero, or around the first value."""
    first = float(keys[0])
    return [0, (int(first) if abs(first) < 2**22 else 0) - 2 ** (8 * width - 2)]
