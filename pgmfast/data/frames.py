"""Any table in memory as a `Frame`: names, and columns that are still in their library's own form."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from pgmfast.core.errors import DataError, listing
from pgmfast.core.labels import Label, Labels
from pgmfast.core.parallel import parallel_map
from pgmfast.data.cells import Spelling

T = TypeVar("T")
R = TypeVar("R")

_THREADED_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Frame:
    """A table, or the block of one that starts at `first_row`."""

    names: Labels
    columns: Sequence[Any]
    n_rows: int
    first_row: int = 0
    weights: np.ndarray | None = None
    spelling: Spelling | None = None  # for the cells of a text file
    matrix: np.ndarray | None = None  # the 2-D array of which the columns are views, if there is one
    index: Any = None  # a pandas frame's, for the way back
    ordered: frozenset[Label] = frozenset()  # likewise, its ordered categoricals

    def take(self, positions: Sequence[int]) -> Frame:
        """Some of the columns."""
        if list(positions) == list(range(len(self.names))):
            return self
        names = Labels(self.names[j] for j in positions)
        return replace(self, names=names, columns=[self.columns[j] for j in positions], matrix=None)

    def with_column(self, name: Label, cells: Any) -> Frame:
        """The frame with one more column."""
        names = named_columns([*self.names, name], (), 0).names
        return replace(self, names=names, columns=[*self.columns, cells], matrix=None)

    def __len__(self) -> int:
        return self.n_rows


class Framed(ABC):
    """A table of pgmfast's own."""

    @abstractmethod
    def _frame(self) -> Frame: ...


def is_a(value: object, library: str, *classes: str) -> bool:
    """`isinstance` without importing the library: if nobody has, the value is not one of its objects."""
    module = sys.modules.get(library)
    kind: type = type(value)
    return module is not None and _is_subclass(kind, module, classes)


@lru_cache(1024)
def _is_subclass(kind: type, module: ModuleType, classes: tuple[str, ...]) -> bool:
    return issubclass(kind, tuple(getattr(module, name, ()) for name in classes))


def is_masked(value: object) -> bool:
    return is_a(value, "numpy.ma", "MaskedArray")


def is_sparse(value: object) -> bool:
    return is_a(value, "scipy.sparse", "sparray", "spmatrix")


def is_table(data: Any) -> bool:
    """Whether the data are in memory and have named columns, unlike a list, a plain array or a series."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    if (
        is_a(data, "pandas", "Series")
        or is_a(data, "polars", "Series")
        or is_a(data, "pyarrow", "ChunkedArray")
    ):
        return False
    if is_sparse(data):
        return False
    tabular = hasattr(data, "__arrow_c_stream__") or is_a(data, "polars", "LazyFrame")
    return tabular or isinstance(data, Frame | Framed | Mapping)


def as_frame(data: Any) -> Frame:
    if isinstance(data, Frame):
        return data
    if isinstance(data, Framed):
        return data._frame()
    if is_a(data, "pandas", "DataFrame"):
        return _of_pandas(data)
    if is_a(data, "polars", "DataFrame", "LazyFrame"):
        data = data.collect() if is_a(data, "polars", "LazyFrame") else data
        return named_columns(data.columns, data.get_columns(), data.height)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return named_columns(data.column_names, data.columns, data.num_rows)
    if is_sparse(data):
        raise DataError("data is a sparse matrix, but a dense one is needed: pass data.toarray()")
    if isinstance(data, Mapping):
        return _of_mapping(data)
    if is_a(data, "pandas", "Series") or is_a(data, "polars", "Series"):
        return _of_mapping({0 if data.name in (None, "") else data.name: data})
    if is_a(data, "pyarrow", "Array", "ChunkedArray"):
        return _of_mapping({0: data})
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        return as_frame(pa.table(data))
    return _of_array(data)


def named_columns(names: Collection[Label], columns: Sequence[Any], n_rows: int) -> Frame:
    labels = Labels(names)
    if repeated := labels.repeated():
        raise DataError(f"more than one column is named {listing(repeated)}")
    return Frame(labels, columns, n_rows)


def match_names(wanted: Sequence[Label], names: Labels) -> list[int | None]:
    """Each wanted name's position among `names`. Equal names pair first, then unambiguous near matches."""
    exact = {name: j for j, name in enumerate(names)}
    positions = [exact.get(name) for name in wanted]
    if None in positions:
        taken = set(positions)
        near = {i: names.find(name) for i, name in enumerate(wanted) if positions[i] is None}
        claims = list(near.values())
        for i, j in near.items():
            if j is not None and j not in taken and claims.count(j) == 1:
                positions[i] = j
    return positions


def find_names(wanted: Sequence[Label], names: Labels) -> list[int]:
    """As `match_names`, for columns that must all be there."""
    if isinstance(wanted, str):
        raise DataError(f"columns must be a list of names, not {wanted!r}")
    positions = match_names(wanted, names)
    if absent := [name for name, j in zip(wanted, positions) if j is None]:
        raise DataError(f"the table has no column {listing(absent)}; its columns are {listing(names, 50)}")
    return list(dict.fromkeys(j for j in positions if j is not None))


def map_threaded(function: Callable[[T], R], items: Sequence[T], n_rows: int) -> list[R]:
    """Work on each column, with threads only if the columns are long enough to pay for them."""
    return parallel_map(function, items, max_threads=None if n_rows >= _THREADED_ROWS else 1)


def _of_pandas(data: Any) -> Frame:
    columns = [series.array for _, series in data.items()]
    frame = named_columns(data.columns.tolist(), columns, len(data))
    ordered = (name for name, column in zip(frame.names, columns) if getattr(column, "ordered", False))
    frame = replace(frame, index=data.index, ordered=frozenset(ordered))
    plain = len(columns) > 1 and is_a(columns[0], "pandas.arrays", "NumpyExtensionArray")
    if plain and not np.asarray(columns[0]).flags.contiguous and data.dtypes.nunique() == 1:
        return replace(frame, matrix=data.to_numpy())  # a frame that wraps a row-major array
    return frame


def _of_mapping(data: Mapping[Label, Any]) -> Frame:
    for name, column in data.items():
        unordered = isinstance(column, str | bytes | Mapping | set | frozenset)
        if unordered or not hasattr(column, "__len__") or getattr(column, "ndim", 1) != 1:
            raise DataError(f"column {name!r} must be a list or a 1-D array with a cell for each row")
    lengths = {len(column): name for name, column in data.items()}
    if len(lengths) > 1:
        shown = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise DataError(f"the columns must have the same number of rows, but {shown}")
    return named_columns(data, list(data.values()), next(iter(lengths), 0))


def _of_array(data: Any) -> Frame:
    # As objects, since NumPy would turn the numbers of a list into text if it also held text.
    array = np.array(data, object) if isinstance(data, list | tuple) else data
    array = array if is_masked(array) else np.asarray(array)
    if array.dtype.names and array.ndim == 1:
        return _of_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim != 2:
        found = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        raise DataError(
            "data must be a pandas, Polars or Arrow table, a mapping of columns, a dense 2-D array, "
            f"a Dataset or a path, not {found}"
        )
    matrix = None if is_masked(array) else array
    return Frame(Labels(range(array.shape[1])), list(array.T), len(array), matrix=matrix)
