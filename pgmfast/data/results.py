"""Results for each row of a table, in the caller's kind: lazy for Dask, block by block for a stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pgmfast.core.labels import Label, States
from pgmfast.core.rows import BLANK, Points, Rows, code_dtype
from pgmfast.data.bins import typical_values
from pgmfast.data.dataset import Dataset
from pgmfast.data.encoding import encode_for, map_columns, raw_numbers
from pgmfast.data.factorize import example_rows
from pgmfast.data.frames import Frame, as_frame, is_a, is_table, match_names
from pgmfast.data.numeric import as_points, find_numeric
from pgmfast.data.reals import is_whole
from pgmfast.data.rebuild import Coded, label_array, with_columns
from pgmfast.data.sources import Source, is_dask, is_path, open_table
from pgmfast.data.states import Notes, own_codes, translate

Changes = dict[int, Coded | np.ndarray]


def per_block(data: Any, function: Callable[[Any], np.ndarray]) -> Any:
    """An array with an entry for each row. `function` takes a table in memory, which may have no rows."""
    table = open_table(data) if is_dask(data) else data
    return table.per_row(function) if isinstance(table, Source) else function(data)


def per_row(data: Any, states: Mapping[Label, States], function: Callable[[Rows], np.ndarray]) -> Any:
    """`per_block`, with the rows encoded against a model's states."""
    return per_block(data, lambda block: function(encode_for(block, states).rows()))


def filled(
    data: Any, states: Mapping[Label, States], function: Callable[[Rows], Sequence[np.ndarray | None]]
) -> Any:
    """The same kind of table, with its blanks filled from the codes that `function` gives each variable."""
    if is_dask(data):
        data = _with_every_state(open_table(data), states)
    return _rewritten(data, partial(_fill_labels, states, function))


def filled_points(
    X: Any, function: Callable[[Points], np.ndarray], columns: Sequence[Label] | None = None
) -> Any:
    """The same kind of table, with its NaNs filled from the (n, d) array that `function` gives."""
    if is_table(X) or is_path(X) or is_dask(X) or isinstance(X, Source):
        return _rewritten(X, partial(_fill_numbers, columns, function))
    values = function(as_points(X, allow_nan=True).points())
    if is_a(X, "pandas", "Series") or is_a(X, "polars", "Series"):
        return with_columns(X, as_frame(X), {0: values[:, 0]})
    return values.reshape(np.shape(X))


def labels_of(codes: np.ndarray, states: Sequence[Label]) -> np.ndarray:
    """The labels that codes stand for, in their own types."""
    return label_array(states)[codes]


def _rewritten(data: Any, change: Callable[[Frame], Changes]) -> Any:
    table = open_table(data)
    if isinstance(table, Source):
        return table.rewritten(partial(_rewritten, change=change))
    changes = change(table)
    if is_path(data) or isinstance(data, Dataset):
        return Dataset._of_any_columns(with_columns(table, table, changes))
    return with_columns(data, table, changes)


def _with_every_state(table: Any, states: Mapping[Label, States]) -> Any:
    """A Dask table whose categories hold every state, as their type is fixed before any blank is filled."""
    widened = {}
    for j, own in zip(match_names(list(states), table.names), states.values()):
        if j is not None and not own.edges and (categories := table.categories(j)) is not None:
            labels = list(categories)
            _find_or_add(labels, own, range(len(own)))
            if len(labels) > len(categories):
                widened[j] = labels
    return table.with_categories(widened)


def _fill_numbers(
    columns: Sequence[Label] | None, function: Callable[[Points], np.ndarray], frame: Frame
) -> Changes:
    points = as_points(frame, allow_nan=True, columns=columns).points()
    values, has_blanks = function(points), np.isnan(points.values).any(axis=0)
    return {j: values[:, i].copy() for i, j in enumerate(find_numeric(frame.names, columns)) if has_blanks[i]}


def _fill_labels(
    states: Mapping[Label, States], function: Callable[[Rows], Sequence[np.ndarray | None]], frame: Frame
) -> Changes:
    rows = encode_for(frame, states).rows()
    positions = match_names(list(states), frame.names)
    jobs = {}
    for j, labels, before, after in zip(positions, states.values(), rows.columns, function(rows)):
        if j is None or before is None or after is None:
            continue
        if frame.spelling or before.min(initial=0) < 0:
            jobs[j] = labels, before, after
    work = list(jobs.values())
    columns = map_columns(lambda part, i: _fill_column(part, i, *work[i]), frame.take(list(jobs)))
    return dict(zip(jobs, columns))


def _fill_column(
    frame: Frame, position: int, states: States, before: np.ndarray, after: np.ndarray
) -> Coded | np.ndarray:
    """The column with its own cells untouched, and its blanks filled with states as it would spell them."""
    name, blank = frame.names[position], before < 0
    values = raw_numbers(frame, position, states, Notes())
    if values is not None and states.edges:
        return np.where(blank, typical_values(states.edges, is_whole(values[~blank]))[after], values)
    if frame.spelling:  # text has no types to keep; it takes the model's, in every block alike
        return Coded(_patched(before, after), states)
    codes, own = own_codes(frame.columns[position], name)
    labels = list(own)
    targets = _find_or_add(labels, states, example_rows(after | (blank.view(np.int8) - 1)))
    fill = np.empty(frame.n_rows, code_dtype(len(labels)))
    translate(np.ascontiguousarray(after), range(len(states)), targets, fill)
    return Coded(_patched(codes, fill), own if len(labels) == len(own) else labels)


def _patched(codes: np.ndarray, fill: np.ndarray) -> np.ndarray:
    """The codes with `fill` in their blanks. A blank is all ones, so no row needs a branch."""
    return codes & (fill | ((codes < 0).view(np.int8) - 1))


def _find_or_add(labels: list[Label], states: States, needed: Iterable[int]) -> list[int]:
    """Each needed state's position among a column's `labels`, which grow by those that they lack."""
    targets = [BLANK] * len(states)
    for position, label in enumerate(labels):
        if (code := states.find(label)) is not None and (targets[code] == BLANK or label == states[code]):
            targets[code] = position
    example = labels[0] if labels else None
    for code in needed:
        if targets[code] == BLANK:
            targets[code] = len(labels)
            labels.append(_spelt_like(example, states, code))
    return targets


def _spelt_like(example: Label, states: States, code: int) -> Label:
    """A state in the type of a column's other labels, if it is still the same state then."""
    state = states[code]
    spellings: dict[type, Callable[[Any], Label]] = {
        str: str,
        int: int,
        float: float,
        bool: lambda label: str(label).lower() in ("true", "1"),
    }
    try:
        spelt = spellings[type(example)](state)
    except (KeyError, TypeError, ValueError):
        return state
    return spelt if states.find(spelt) == code else state
