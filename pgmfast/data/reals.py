"""A column of any type as float64, with NaN for a blank."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmfast.core.errors import DataError
from pgmfast.core.labels import Label, is_blank
from pgmfast.data.cells import Spelling, clean
from pgmfast.data.factorize import Factorized, factorize, unwrap
from pgmfast.data.frames import Frame


def reals(frame: Frame, position: int, blank_words: set[str] | None = None) -> np.ndarray:
    """A column's numbers, without a copy if they are float64. Adds the words taken as blanks to the set."""
    name, column = frame.names[position], unwrap(frame.columns[position])
    blank_words = set() if blank_words is None else blank_words
    try:
        if isinstance(column, np.ndarray):
            if column.dtype.kind in "biufO":
                return np.require(column, np.float64, ["ALIGNED"])
        elif not isinstance(column, Factorized):
            return _of_text(column, frame.spelling, blank_words) if frame.spelling else _of_arrow(column)
    except (TypeError, ValueError, OverflowError, NotImplementedError):
        pass  # label by label is slower, but knows more spellings and finds the row at fault
    parts, first_row = [np.empty(0)], frame.first_row
    for codes, keys, labels, _ in factorize(column, name).pieces:
        table = np.full(max(keys, default=0) + 2, np.nan)  # the last entry serves the code -1
        for key, label in zip(keys, labels):
            try:
                table[key] = _number(label, frame.spelling, blank_words)
            except (TypeError, ValueError, OverflowError):
                if (rows := np.flatnonzero(codes == key)).size:
                    raise DataError(
                        f"column {name!r} must hold numbers, but row {first_row + rows[0]} is {label!r}"
                    ) from None
        parts.append(table[codes])
        first_row += len(codes)
    return np.concatenate(parts)


def is_whole(values: np.ndarray) -> bool:
    return np.array_equal(values, np.rint(values))


def _number(label: Label, spelling: Spelling | None, blank_words: set[str]) -> float:
    if spelling and isinstance(label, str):
        label = clean(label)
        if not label or spelling.resembles_blank(label):
            blank_words.add(label)
            return np.nan
        label = spelling.standard(label)
    return np.nan if is_blank(label) else float(label)  # type: ignore[arg-type]


def _of_arrow(column: Any) -> np.ndarray:
    import pyarrow as pa

    if pa.types.is_temporal(column.type):
        raise TypeError
    return column.cast(pa.float64(), safe=False).to_numpy()


def _of_text(column: Any, spelling: Spelling, blank_words: set[str]) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    column = pc.ascii_trim_whitespace(column.cast(pa.string()))
    blank = pc.is_in(column, pa.array(["", *spelling.blank_words]))
    if pc.any(blank).as_py():
        blank_words.update(column.filter(blank).unique().to_pylist())
        column = pc.if_else(blank, None, column)
    if spelling.thousands == "." and pc.any(pc.match_substring(column, ".")).as_py():
        raise ValueError  # Arrow would take it for a decimal point
    return _of_arrow(pc.replace_substring(column, ",", ".") if spelling.decimal_comma else column)
