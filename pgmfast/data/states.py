"""From the labels seen in a column to its states, and from its pieces to the codes of those states."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from pgmfast._kernels import recoding
from pgmfast.core.errors import DataError, listing, warn
from pgmfast.core.labels import Label, States, is_blank, plain
from pgmfast.core.rows import BLANK, code_dtype
from pgmfast.data.cells import Spelling, clean
from pgmfast.data.factorize import Factorized, Owner, Piece, factorize

_UNKNOWN = -2
_IDENTIFIER_ROWS, _IDENTIFIER_SHARE = 100, 0.9
_SAMPLE_LABELS = 1000
_PLAIN_TYPES = {str, int, bool}  # never blank, and never a fraction


@dataclass
class Notes:
    """What the user should be told about how a text file was read."""

    blank_words: set[str] = field(default_factory=set)
    case_twins: dict[Label, list[str]] = field(default_factory=dict)

    def add(self, other: Notes) -> None:
        self.blank_words |= other.blank_words

    def tell(self) -> None:
        if words := sorted(self.blank_words - {""}):
            warn(
                f"cells that say {listing(words)} were taken as blanks; to keep them, declare them in "
                "states=, or list the words for a blank in missing="
            )
        if self.case_twins:
            shown = "; ".join(
                f"{listing(twins)} in {name!r}" for name, twins in sorted(self.case_twins.items())
            )
            warn(f"labels that differ only in letter case were kept apart: {shown}")


@dataclass
class Seen:
    """The labels of a column, or of some of its blocks: `add` takes in another's."""

    labels: dict[Any, None]
    declared: list[Sequence[Label]]
    categorical: bool
    spelling: Spelling | None

    @classmethod
    def of(cls, column: Factorized, spelling: Spelling | None) -> Seen:
        labels = () if column.declared else chain.from_iterable(piece.labels for piece in column.pieces)
        return cls(dict.fromkeys(labels), list(column.declared), column.categorical, spelling)

    def add(self, other: Seen) -> None:
        self.labels |= other.labels
        self.declared += [labels for labels in other.declared if labels not in self.declared[-1:]]
        self.categorical |= other.categorical
        self.spelling = self.spelling or other.spelling

    def states(self, name: Label, notes: Notes) -> States:
        """The states in their declared order, or else sorted."""
        if len(self.declared) == 1 and not self.labels and isinstance(self.declared[0], States):
            return self.declared[0]
        labels = _without_blanks(dict.fromkeys(chain(*self.declared, self.labels)))
        if self.spelling:
            texts = [label for label in labels if isinstance(label, str)]
            others = [label for label in labels if not isinstance(label, str)]
            labels = list(dict.fromkeys(others + _read_cells(texts, self.spelling, name, notes)))
        if not self.declared or (len(self.declared) > 1 and _merely_sorted(self.declared)):
            labels = _sorted(labels)
        return States(labels)


def check_categorical(
    name: Label, states: States, seen: Seen, n_rows: int, count_cells: Callable[[], int]
) -> None:
    """Refuse a column whose states nobody declared, if it is a measurement, an identifier or all blank."""
    if not states and not n_rows:
        raise DataError("the table has no rows")
    if not states:
        raise DataError(
            f"column {name!r} is blank in every row, so its states are unknown; drop it, "
            f"or declare them: Dataset(data, states={{{name!r}: [...]}})"
        )
    if seen.categorical:
        return
    call = "read_table(path" if seen.spelling else "Dataset(data"
    cut_it = f"cut it into intervals with {call}, bins={{{name!r}: 5}})"
    if (fraction := _first_fraction(states)) is not None:
        raise DataError(
            f"column {name!r} holds numbers that are not whole, such as {fraction}; {cut_it}, "
            "or declare its values in states="
        )
    n_observed = count_cells() if len(states) > _IDENTIFIER_SHARE * _IDENTIFIER_ROWS else 0
    if n_observed > _IDENTIFIER_ROWS and len(states) > _IDENTIFIER_SHARE * n_observed:
        raise DataError(
            f"column {name!r} looks like an identifier, with {len(states)} distinct values in "
            f"{n_observed} rows; drop it{' with columns=' if seen.spelling else ''}, "
            f"{cut_it + ', ' if isinstance(states[0], Real) else ''}or declare its values in states="
        )


def refuse_measurement(name: Label, column: Factorized, spelling: Spelling | None) -> None:
    """Judge a column of very many values by its first ones, to spare sorting them all only to refuse it."""
    for piece in column.pieces[:1]:
        if len(piece.labels) > 10 * _SAMPLE_LABELS:
            first = Seen(dict.fromkeys(piece.labels[:_SAMPLE_LABELS]), [], column.categorical, spelling)
            if states := first.states(name, Notes()):
                check_categorical(name, states, first, len(piece.codes), lambda: 0)


def count_observed(column: Factorized, spelling: Spelling | None) -> int:
    """The cells that are not blank."""
    total = 0
    for codes, keys, labels, _ in column.pieces:
        blanks = [
            key
            for key, label in zip(keys, labels)
            if (spelling and spelling.is_blank(str(label).strip()))
            or (type(label) not in _PLAIN_TYPES and is_blank(label))
        ]
        total += int(
            np.count_nonzero(codes >= 0) - (np.count_nonzero(np.isin(codes, blanks)) if blanks else 0)
        )
    return total


def _first_fraction(labels: Sequence[Any]) -> Any:
    """The first label that is a number but not a whole one, if any."""
    if set(map(type, labels)) <= _PLAIN_TYPES:
        return None
    return next((x for x in labels if isinstance(x, Real | Decimal) and not float(x).is_integer()), None)


def recode(
    column: Factorized,
    states: States,
    name: Label,
    notes: Notes,
    spelling: Spelling | None = None,
    first_row: int = 0,
    into: np.ndarray | None = None,
) -> np.ndarray:
    """The column as codes of `states`, which may be the very codes of the user's column.

    Given `into`, an int8 array to use if it is wide enough, they are never the user's.
    """
    dtype, pieces = code_dtype(len(states)), column.pieces
    out = into if dtype == np.int8 else None
    if len(pieces) == 1 and pieces[0].codes.dtype == dtype and not spelling:
        codes, keys, labels, owner = pieces[0]
        in_order = len(keys) == 0 or keys[-1] == len(keys) - 1
        may_keep = into is None or owner is Owner.TABLE
        if in_order and may_keep and (labels is states or tuple(labels) == states[: len(labels)]):
            return codes
        if into is None and owner is Owner.CALL and set(labels).issubset(states):
            out = codes
    if out is None:
        out = np.empty(sum(len(piece.codes) for piece in pieces), dtype)
    exact = {state: code for code, state in enumerate(states)}
    known = exact.copy()
    start = 0
    for piece in pieces:
        for label in piece.labels:
            if label not in known:
                known[label] = _code(label, states, exact, spelling, notes)
        targets = [known[label] for label in piece.labels]
        part = out[start : start + len(piece.codes)]
        translate(piece.codes, piece.keys, targets, part)
        if _UNKNOWN in targets:  # which is no fault in a category that no row uses
            _refuse_unknown(piece, part, states, name, first_row + start)
        start += len(part)
    return out


def own_codes(column: Any, name: Label, spelling: Spelling | None = None) -> tuple[np.ndarray, States]:
    """Any column as codes of its own values, identifiers and measurements included."""
    found = factorize(column, name)
    states = Seen.of(found, spelling).states(name, Notes())
    return recode(found, states, name, Notes(), spelling), states


def translate(codes: np.ndarray, keys: Sequence[int], targets: Sequence[int], out: np.ndarray) -> None:
    """Write the target of each code, given as the rising `keys`; blanks stay blank."""
    table = np.full(keys[-1] + 2 if keys else 1, BLANK, np.int32)
    if len(table) == len(keys) + 1:
        table[1:] = targets
    else:
        table[1:][list(keys)] = targets
    recoding.recode(codes, table, out)


def _code(label: Any, states: States, exact: dict[Any, int], spelling: Spelling | None, notes: Notes) -> int:
    if is_blank(label):
        return BLANK
    if spelling and isinstance(label, str):
        label = clean(label)
        if spelling.is_blank(label) and label not in exact:
            notes.blank_words.add(label)
            return BLANK
        if label not in exact and (number := spelling.number(label)) is not None:
            label = number if states.find(number) is not None else label
        elif states.find(label) is None and spelling.resembles_blank(label):
            notes.blank_words.add(label)
            return BLANK
    code = states.find(label)
    return _UNKNOWN if code is None else code


def _refuse_unknown(piece: Piece, codes: np.ndarray, states: States, name: Label, first_row: int) -> None:
    if len(codes) and codes[row := int(codes.argmin())] == _UNKNOWN:
        label = plain(piece.labels[piece.keys.index(int(piece.codes[row]))])
        raise DataError(
            f"{name!r} has no state {label!r} (row {first_row + row}); its states are {listing(states, 50)}"
        )


def _without_blanks(labels: Iterable[Any]) -> list[Any]:
    return [label for label in labels if type(label) in _PLAIN_TYPES or not is_blank(label)]


def _read_cells(cells: Iterable[str], spelling: Spelling, name: Label, notes: Notes) -> list[Label]:
    texts = [text for text in dict.fromkeys(map(clean, cells)) if not spelling.is_blank(text)]
    labels = spelling.labels(texts)
    if labels == texts and len({text.casefold() for text in texts}) < len(texts):
        groups: dict[str, list[str]] = {}
        for text in sorted(texts):
            groups.setdefault(text.casefold(), []).append(text)
        notes.case_twins[str(name)] = [text for group in groups.values() if len(group) > 1 for text in group]
    return labels


def _merely_sorted(declared: Sequence[Sequence[Label]]) -> bool:
    """Whether each chunk lists its categories in sorted order, as those made chunk by chunk do."""
    return all(labels == _sorted(labels) for labels in map(_without_blanks, declared))


def _sorted(labels: list[Any]) -> list[Any]:
    """Where types are mixed, numbers come first, and then each other type by its text."""
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda x: ("", x) if isinstance(x, Real) else (type(x).__name__, str(x)))
