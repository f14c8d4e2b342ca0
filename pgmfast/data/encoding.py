"""Labels become integers: any table as blocks of `Rows`.

A column is factorized into pieces, its states are chosen from the labels seen (or come from a model), and
the pieces are recoded to those states. For a `Source`, the labels of all blocks meet between the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pgmfast.core.errors import DataError, listing, warn
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.rows import Rows
from pgmfast.data.bins import cut
from pgmfast.data.factorize import Factorized, by_column, factorize, unwrap
from pgmfast.data.frames import Frame, map_threaded, match_names
from pgmfast.data.reals import reals
from pgmfast.data.sources import Source, gather, open_table, weight_position, weighted
from pgmfast.data.states import (
    Notes,
    Seen,
    check_categorical,
    count_observed,
    recode,
    refuse_measurement,
)
from pgmfast.data.table import EncodedTable

R = TypeVar("R")

_TELLING_BLOCK_ROWS = 100_000  # enough rows to know an identifier by, without reading on


def encode(
    data: Any,
    *,
    states: Mapping[Label, States] | None = None,
    sample_weight: Any = None,
    skip: Collection[Label] = (),
) -> EncodedTable:
    """Encode every column but those in `skip`, for fitting. `states` fixes the states of some."""
    table = open_table(data)
    positions = _other_columns(table.names, sample_weight, skip)
    names = Labels(table.names[j] for j in positions)
    if not names and not skip:
        raise DataError("the table has no columns")
    fixed = dict(table.declared) if isinstance(table, Source) else {}
    for given, j in zip((states or {}).values(), match_names(list(states or ()), names)):
        if j is not None:
            fixed[names[j]] = given
    return _encode(table, positions, [fixed.get(name) for name in names], sample_weight)


def encode_for(
    data: Any, states: Mapping[Label, States], *, sample_weight: Any = None, skip: Collection[Label] = ()
) -> EncodedTable:
    """Encode against a model: exactly its variables, in its order. Those that the table lacks are None."""
    table = open_table(data)
    found = find_columns(table.names, states, sample_weight, skip)
    encoded = _encode(table, list(found.values()), [states[name] for name in found], sample_weight)
    return replace(encoded, states=dict(zip(found, encoded.states.values()))).select(states, states)


def find_columns(
    names: Labels, variables: Collection[Label], sample_weight: Any = None, skip: Collection[Label] = ()
) -> dict[Label, int]:
    """The position of each variable that has a column. Warns if some names look misspelt."""
    positions = _other_columns(names, sample_weight, skip)
    offered = names if len(positions) == len(names) else Labels(names[j] for j in positions)
    matches = match_names(list(variables), offered)
    found = {name: positions[j] for name, j in zip(variables, matches) if j is not None}
    if len(found) < min(len(variables), len(offered)):
        used = set(matches)
        unknown = (name for j, name in enumerate(offered) if j not in used)
        warn(
            f"the table lacks the model's {listing(name for name in variables if name not in found)}, which "
            f"count as blank, and the model lacks its {listing(unknown)}"
        )
    return found


def encode_frame(
    frame: Frame, fixed: Sequence[States | None], notes: Notes, *, stored: bool = False
) -> EncodedTable:
    """Encode a table in memory. The codes may be those of the user's own columns, unless `stored`.

    A stored table may also have a column with no states, since a model can supply them later.
    """
    # The system maps one large array many times faster than an array for each column.
    spare: Any = np.empty((len(fixed), frame.n_rows), np.int8) if stored else [None] * len(fixed)

    def encode_column(frame: Frame, j: int) -> tuple[States, np.ndarray]:
        if (states := fixed[j]) is not None:
            return states, column_codes(frame, j, states, notes, into=spare[j])
        name = frame.names[j]
        column = factorize(frame.columns[j], name)
        refuse_measurement(name, column, frame.spelling)
        seen = Seen.of(column, frame.spelling)
        states = seen.states(name, notes)
        if states or not stored:
            check_categorical(
                name, states, seen, frame.n_rows, partial(count_observed, column, frame.spelling)
            )
        return states, recode(column, states, name, notes, frame.spelling, frame.first_row, spare[j])

    encoded = map_columns(encode_column, frame if any(s and s.edges for s in fixed) else by_column(frame))
    states = {name: labels for name, (labels, _) in zip(frame.names, encoded)}
    columns, cards = [codes for _, codes in encoded], [len(labels) for labels, _ in encoded]
    return EncodedTable.of(states, Rows(columns, cards, frame.n_rows, frame.weights, frame.first_row))


def column_codes(
    frame: Frame, position: int, states: States, notes: Notes, into: np.ndarray | None = None
) -> np.ndarray:
    """One column as codes of known states."""
    name = frame.names[position]
    if (values := raw_numbers(frame, position, states, notes)) is not None:
        return cut(values, states, name, frame.first_row)
    column = factorize(frame.columns[position], name)
    return recode(column, states, name, notes, frame.spelling, frame.first_row, into=into)


def raw_numbers(frame: Frame, position: int, states: States, notes: Notes) -> np.ndarray | None:
    """The column's numbers, if the states are bins and the column does not already hold their labels."""
    if states.edges is None:
        return None
    column = unwrap(frame.columns[position])
    if not (isinstance(column, Factorized) and any(set(states) & set(own) for own in column.declared)):
        with suppress(DataError):
            return reals(frame, position, notes.blank_words)
    return None


def map_columns(function: Callable[[Frame, int], R], frame: Frame) -> list[R]:
    """Each column's result, on threads if the columns are long and are not ready codes."""
    frame = replace(frame, columns=[unwrap(column) for column in frame.columns])
    ready = all(isinstance(column, Factorized) for column in frame.columns)
    work = frame.n_rows // 100 if ready else frame.n_rows
    return map_threaded(partial(function, frame), range(len(frame.columns)), work)


def _other_columns(names: Labels, sample_weight: Any, skip: Collection[Label]) -> list[int]:
    left_out = {weight_position(names, sample_weight), *(match_names(list(skip), names) if skip else ())}
    return [j for j in range(len(names)) if j not in left_out]


def _encode(
    table: Frame | Source, positions: list[int], fixed: list[States | None], sample_weight: Any
) -> EncodedTable:
    notes = Notes()
    if isinstance(table, Frame):
        frame = replace(table.take(positions), weights=weighted(table, sample_weight).weights)
        encoded = encode_frame(frame, fixed, notes)
    else:
        encoded = _encode_source(table, positions, fixed, sample_weight, notes)
    notes.tell()
    return encoded


def _encode_source(
    source: Source, positions: list[int], fixed: list[States | None], sample_weight: Any, notes: Notes
) -> EncodedTable:
    key = "codes", tuple(states and states.edges and (states, states.edges) for states in fixed)
    frames, n_rows, total_weight = gather(source, positions, partial(_compact, fixed), key, sample_weight)
    names = [source.names[j] for j in positions]
    unknown = [j for j, states in enumerate(fixed) if states is None]
    summaries = frames.results(lambda frame: [Seen.of(frame.columns[j], frame.spelling) for j in unknown])
    seen = dict(zip(unknown, next(summaries)))
    for summary in summaries:
        for total, part in zip(seen.values(), summary):
            total.add(part)
    states = [given or seen[j].states(names[j], notes) for j, given in enumerate(fixed)]
    n_observed = np.zeros(len(states), np.int64)
    for counts, block_notes in frames.results(partial(_try_out, states)):
        n_observed += counts
        notes.add(block_notes)
    for j in unknown:
        check_categorical(names[j], states[j], seen[j], n_rows, partial(n_observed.item, j))
    blocks = frames.view(lambda frame: encode_frame(frame, states, Notes()).rows())
    return EncodedTable(dict(zip(names, states)), blocks, n_rows, total_weight)


def _compact(fixed: Sequence[States | None], frame: Frame) -> Frame:
    """A block at about a byte a cell, before the states of the whole table are known."""

    def compact_column(frame: Frame, j: int) -> Factorized:
        name, states = frame.names[j], fixed[j]
        if states and states.edges:
            return Factorized.of_codes(column_codes(frame, j, states, Notes()), states)
        column = factorize(frame.columns[j], name)
        n_labels = sum(len(piece.labels) for piece in column.pieces)
        if states is None and frame.n_rows >= _TELLING_BLOCK_ROWS and n_labels > frame.n_rows / 2:
            seen = Seen.of(column, frame.spelling)
            check_categorical(name, seen.states(name, Notes()), seen, frame.n_rows, lambda: frame.n_rows)
        return column.frozen()

    return replace(frame, columns=map_columns(compact_column, frame), matrix=None, index=None)


def _try_out(states: Sequence[States], frame: Frame) -> tuple[np.ndarray, Notes]:
    """Recode a block, so that a label without a state raises now. Counts each column's observed cells."""
    notes = Notes()
    columns = (column_codes(frame, j, labels, notes) for j, labels in enumerate(states))
    return np.array([np.count_nonzero(codes >= 0) for codes in columns], np.int64), notes
