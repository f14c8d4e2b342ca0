"""Codes become labels again: new columns, in the library and the type of those that they replace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pgmfast.core.labels import Label
from pgmfast.data.factorize import Factorized
from pgmfast.data.frames import Frame, is_a, is_masked, map_threaded
from pgmfast.data.reals import is_whole


class Coded(NamedTuple):
    """A column whose cells are ``labels[codes]``, with -1 for a blank."""

    codes: np.ndarray
    labels: Sequence[Label]


def label_array(labels: Sequence[Label]) -> np.ndarray:
    """Labels as an array that keeps their types: of numbers or booleans if all are, or else of objects."""
    if {type(label) for label in labels} in ({int}, {float}, {bool}):
        with suppress(OverflowError):
            return np.array(labels, type(labels[0]))
    return np.fromiter(labels, object, len(labels))


def arrow_labels(labels: Sequence[Label], kind: Any = None) -> Any:
    """Labels as an Arrow array: of the type `kind` if they fit it, and as text if their types are mixed."""
    import pyarrow as pa

    for attempt in (kind, None):
        with suppress(ValueError, TypeError, OverflowError, NotImplementedError):
            array = pa.array(labels, attempt)
            if array.to_pylist() == list(labels) and not isinstance(array.type, pa.BaseExtensionType):
                return array
    return pa.array(map(str, labels), pa.string())


def arrow_dictionary(column: Coded, kind: Any = None, ordered: bool = False) -> Any:
    import pyarrow as pa

    indices = pa.array(column.codes, mask=column.codes < 0 if column.codes.min(initial=0) < 0 else None)
    return pa.DictionaryArray.from_arrays(
        indices, arrow_labels(column.labels, kind), ordered=ordered, safe=False
    )


def pandas_categorical(column: Coded, like: Any = None, ordered: bool = False) -> Any:
    """`like` is a categorical type to keep, if it has the same labels."""
    import pandas as pd

    if like is None or len(like.categories) != len(column.labels):
        categories = pd.Index(list(column.labels), tupleize_cols=False)
        like = pd.CategoricalDtype(categories, ordered if like is None else like.ordered)
    return pd.Categorical.from_codes(column.codes, dtype=like, validate=False)


def polars_series(column: Coded, dtype: Any = None) -> Any:
    """A series of the type `dtype` if the labels fit it. By default, text becomes an enum."""
    import polars as pl

    if dtype == pl.Object:
        labels = pl.Series(column.labels, dtype=dtype)
    else:
        labels = pl.Series(arrow_labels(column.labels))
        if labels.dtype == pl.String and (dtype is None or dtype == pl.Enum):
            dtype = pl.Enum(labels)
        with suppress(pl.exceptions.PolarsError):
            if dtype is not None and (cast := labels.cast(dtype)).to_list() == labels.to_list():
                labels = cast
    codes = pl.Series(column.codes)
    return labels.gather(codes.replace(-1, None) if column.codes.min(initial=0) < 0 else codes)


def with_columns(data: Any, frame: Frame, changes: Mapping[int, Coded | np.ndarray]) -> Any:
    """A table of the kind of `data`, which `frame` views, with new columns at some positions."""
    if isinstance(data, Frame):
        columns = [
            _in_frame(frame, old, changes[j]) if j in changes else old for j, old in enumerate(frame.columns)
        ]
        return replace(frame, columns=columns, matrix=None)
    if is_a(data, "pandas", "DataFrame"):
        return _pandas_frame(data, changes)
    if is_a(data, "polars", "DataFrame", "LazyFrame"):
        import polars as pl

        result = pl.DataFrame(_columns_like(frame.columns, changes))
        return result.lazy() if is_a(data, "polars", "LazyFrame") else result
    if is_a(data, "pandas", "Series") or is_a(data, "polars", "Series"):
        return _columns_like([data], changes)[0]
    if isinstance(data, Mapping):
        return dict(zip(data, _columns_like(frame.columns, changes)))
    if hasattr(data, "__arrow_c_stream__"):
        return _arrow_table(data, frame, _columns_like(frame.columns, changes))
    return _array_like(data, _columns_like(frame.columns, changes))


def _pandas_frame(data: Any, changes: Mapping[int, Coded | np.ndarray]) -> Any:
    import pandas as pd

    copies_on_write = int(pd.__version__.partition(".")[0]) >= 3
    result = data.copy(deep=not copies_on_write)
    pairs = [(data.iloc[:, j], new) for j, new in changes.items()]
    for j, column in zip(changes, map_threaded(lambda pair: _like(*pair), pairs, len(data))):
        result.isetitem(j, column)
    return result


def _in_frame(frame: Frame, old: Any, new: Coded | np.ndarray) -> Any:
    if not (frame.spelling or isinstance(old, Factorized)):
        return _like(old, new)
    if not isinstance(new, Coded):
        return new
    column = Factorized.of_codes(*new)
    return column if frame.spelling or old.categorical else Factorized(column.pieces)


def _columns_like(columns: Sequence[Any], changes: Mapping[int, Coded | np.ndarray]) -> list[Any]:
    def rebuilt(j: int) -> Any:
        old = columns[j]
        return _like(old, changes[j]) if j in changes else old.copy() if hasattr(old, "copy") else old

    return map_threaded(rebuilt, range(len(columns)), len(columns[0]) if changes else 0)


def _like(old: Any, new: Coded | np.ndarray) -> Any:
    """`new`, which has no blanks, in the library of `old`, and in its type if the values fit it."""
    if is_a(old, "pandas", "Series"):
        values = _like(old.array, new)
        return type(old)(values, old.index, values.dtype, old.name, copy=False)
    if is_a(old, "pandas.api.extensions", "ExtensionArray"):
        return _pandas_array(old, new)
    if is_a(old, "polars", "Series"):
        if isinstance(new, Coded):
            return polars_series(new, old.dtype).alias(old.name)
        series = type(old)(old.name, new)
        fits = old.dtype.is_float() or (old.dtype.is_integer() and is_whole(new))
        return series.cast(old.dtype) if fits else series
    if is_a(old, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_array(old.type, new)
    if isinstance(old, list | tuple):
        return type(old)(_numpy_array(np.dtype(object), new).tolist())
    return _numpy_array(np.asarray(old).dtype, new)


def _numpy_array(dtype: np.dtype[Any], new: Coded | np.ndarray) -> np.ndarray:
    if not isinstance(new, Coded):
        return new.astype(dtype, copy=False) if dtype.kind in "fO" else new
    if dtype.kind == "O":
        return label_array(new.labels).astype(object)[new.codes]
    with suppress(ValueError, TypeError, OverflowError):
        labels = np.array(new.labels, dtype.kind if dtype.kind in "US" else dtype)
        if list(labels) == list(new.labels):
            return labels[new.codes]
    return label_array(new.labels)[new.codes]


def _pandas_array(old: Any, new: Coded | np.ndarray) -> Any:
    import pandas as pd

    if is_a(old, "pandas.arrays", "NumpyExtensionArray") and not isinstance(old.dtype, pd.StringDtype):
        return _numpy_array(np.asarray(old).dtype, new)
    if not isinstance(new, Coded):
        fits = old.dtype.kind == "f" or (old.dtype.kind in "iu" and is_whole(new))
        return pd.array(new, old.dtype) if fits else new
    if isinstance(old, pd.Categorical):
        return pandas_categorical(new, old.dtype)
    with suppress(ValueError, TypeError, OverflowError, NotImplementedError):
        labels = pd.array(list(new.labels), old.dtype)
        if list(labels) == list(new.labels):
            return labels.take(new.codes)
    return label_array(new.labels)[new.codes]


def _arrow_array(kind: Any, new: Coded | np.ndarray) -> Any:
    import pyarrow as pa

    if not isinstance(new, Coded):
        fits = pa.types.is_floating(kind) or (pa.types.is_integer(kind) and is_whole(new))
        array = pa.array(new)
    elif pa.types.is_dictionary(kind):
        array = arrow_dictionary(new, kind.value_type, kind.ordered)
        fits = array.type.value_type == kind.value_type
    else:
        fits = kind == pa.string_view()  # which `take` does not serve
        array = arrow_labels(new.labels, None if fits else kind).take(new.codes)
    with suppress(ValueError, NotImplementedError):
        return array.cast(kind) if fits else array
    return array


def _arrow_table(data: Any, frame: Frame, columns: list[Any]) -> Any:
    import pyarrow as pa

    kind = type(data) if isinstance(data, pa.Table | pa.RecordBatch) else pa.Table
    table = kind.from_arrays(columns, names=list(frame.names))
    same = kind is type(data) and table.schema.types == data.schema.types
    return kind.from_arrays(columns, schema=data.schema) if same else table


def _array_like(data: Any, columns: list[np.ndarray]) -> Any:
    if getattr(data, "dtype", None) is not None and data.dtype.names:
        fields = [(name, column.dtype) for name, column in zip(data.dtype.names, columns)]
        return np.rec.fromarrays(columns, fields).view(np.ndarray)
    kinds = {column.dtype.kind for column in columns}
    stack = np.ma.stack if is_masked(data) else np.stack
    array = stack(columns, axis=1, dtype=object if len(kinds) > 1 else None)
    return array.tolist() if isinstance(data, list | tuple) else array
