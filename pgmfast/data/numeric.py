"""Real-valued input, for densities and mixtures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.errors import DataError
from pgmfast.core.labels import Label, Labels, is_blank
from pgmfast.core.parallel import parallel_map, split
from pgmfast.core.rows import Points
from pgmfast.data.blocks import Blocks, MemoryBlocks
from pgmfast.data.frames import Frame, find_names, is_masked, is_sparse, is_table, map_threaded
from pgmfast.data.reals import reals
from pgmfast.data.sources import Source, gather, is_dask, is_path, open_table, weight_position, weighted
from pgmfast.data.states import Notes
from pgmfast.data.table import join_arrays
from pgmfast.data.weights import as_weights, names_a_column


@dataclass(frozen=True, eq=False)
class NumericTable:
    """Blocks of `Points`. `names` is None for an array, whose columns have none."""

    blocks: Blocks[Points]
    names: Labels | None
    n_rows: int
    n_columns: int
    total_weight: float

    def points(self) -> Points:
        """Everything as one block in memory. It may be the user's own array: copy it to keep it."""
        if isinstance(self.blocks, MemoryBlocks) and len(self.blocks.blocks) == 1:
            return self.blocks.blocks[0]
        check_memory(16 * self.n_rows * (self.n_columns + 1), "holding the whole table in memory")
        blocks = list(self.blocks.results(lambda points: points))
        values = np.concatenate([points.values for points in blocks])
        return Points(values, join_arrays([points.weights for points in blocks]))


def as_points(
    X: Any,
    *,
    sample_weight: Any = None,
    allow_nan: bool = False,
    columns: Sequence[Label] | None = None,
    check: bool = True,
) -> NumericTable:
    """An (n,) or (n, d) array or any table as float64. A contiguous float64 array is not copied.

    `columns` picks a table's columns by name. With ``check=False``, a table in memory is not searched for
    NaN and infinities: the caller looks as it goes, and calls `check_finite` if it meets one.
    """
    if not (is_table(X) or is_path(X) or is_dask(X) or isinstance(X, Source)):
        values = _as_matrix(X)
        if not names_a_column(sample_weight):
            return _in_memory(Points(values, as_weights(sample_weight, len(values))), None, allow_nan, check)
        X, columns = values, None
    table = open_table(X)
    positions = find_numeric(table.names, columns, sample_weight)
    names = Labels(table.names[j] for j in positions) if columns is None else Labels(columns)
    if isinstance(table, Frame):
        frame = replace(table.take(positions), weights=weighted(table, sample_weight).weights)
        return _in_memory(_of_frame(frame), None if isinstance(X, np.ndarray) else names, allow_nan, check)
    blocks, n_rows, total_weight = gather(table, positions, _of_frame, "points", sample_weight)
    for _ in blocks.results(partial(check_finite, names=names, allow_nan=allow_nan)):
        pass
    return NumericTable(blocks, names, n_rows, len(names), total_weight)


def find_numeric(names: Labels, columns: Sequence[Label] | None, sample_weight: Any = None) -> list[int]:
    """The positions of `columns`, or else of all columns but the weights."""
    if columns is None:
        weights = weight_position(names, sample_weight)
        return [j for j in range(len(names)) if j != weights]
    return find_names(columns, names)


def check_finite(points: Points, names: Sequence[Label] | None = None, allow_nan: bool = False) -> None:
    """Refuse infinities, and NaN unless it is allowed, naming the first."""
    values = points.values
    flat = values.ravel(order="K")

    def is_sound(span: tuple[int, int]) -> bool:
        tiles = (flat[start : min(start + 2**18, span[1])] for start in range(*span, 2**18))
        return all(not np.isinf(tile).any() if allow_nan else np.isfinite(tile).all() for tile in tiles)

    if all(parallel_map(is_sound, split(len(flat), 0.2))):
        return
    faults = np.isinf(values) if allow_nan else ~np.isfinite(values)
    row = int(faults.any(axis=1).argmax())
    j = int(faults[row].argmax())
    fault = "is blank (NaN)" if np.isnan(values[row, j]) else f"is {values[row, j]}"
    raise DataError(
        f"row {points.first_row + row} of column {names[j] if names else j!r} {fault}, "
        f"but every value must be a finite number{' or a blank' if allow_nan else ''}"
    )


def _in_memory(points: Points, names: Labels | None, allow_nan: bool, check: bool) -> NumericTable:
    n_rows, n_columns = points.values.shape
    if not n_columns:
        raise DataError(f"X has 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required.")
    if check:
        check_finite(points, names, allow_nan)
    return NumericTable(MemoryBlocks([points]), names, n_rows, n_columns, points.total_weight)


def _of_frame(frame: Frame) -> Points:
    notes = Notes()
    if frame.matrix is not None and frame.matrix.dtype.kind in "biuf":
        values = _as_matrix(frame.matrix)
    elif len(frame.columns) == 1:
        values = _as_matrix(reals(frame, 0, notes.blank_words))
    else:
        values = np.empty((frame.n_rows, len(frame.columns)), order="F")
        map_threaded(
            lambda j: np.copyto(values[:, j], reals(frame, j, notes.blank_words)),
            range(values.shape[1]),
            len(values),
        )
    notes.tell()
    return Points(values, frame.weights, frame.first_row)


def _as_matrix(X: Any) -> np.ndarray:
    if is_sparse(X):
        raise DataError("X is a sparse matrix, but a dense one is needed: pass X.toarray()")
    try:
        array = X.astype(np.float64).filled(np.nan) if is_masked(X) else np.asarray(X)
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if array.dtype.kind in "mM":
            raise ValueError("dates and durations have no one unit")
        if array.dtype == object:
            array = np.where(np.frompyfunc(is_blank, 1, 1)(array), np.nan, array)
        array = np.require(array, np.float64, ["ALIGNED"])
    except ValueError as error:
        raise DataError(f"X must be an array of real numbers: {error}") from None
    if array.ndim not in (1, 2):
        raise DataError(f"X must have shape (n,) or (n, d), not {array.shape}")
    array = array if array.flags.forc and array.flags.aligned else array.copy()
    return array[:, None] if array.ndim == 1 else array
