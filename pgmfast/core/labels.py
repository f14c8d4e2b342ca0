"""Labels, and the one rule by which a user's label finds its position among a model's."""

from __future__ import annotations

import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing

Label: TypeAlias = Hashable

_PLAIN = frozenset([str, int])


class Labels(tuple[Any, ...]):
    """Distinct labels in order: a model's variables, or one variable's states.

    A label matches its equal (``1`` and ``1.0`` are equal). Failing that, it matches the one label that
    spells the same number or boolean (``0`` and ``"0"``), or that differs only in letter case.
    """

    def __new__(cls, labels: Iterable[Label]) -> Self:
        return super().__new__(cls, [label if type(label) in _PLAIN else plain(label) for label in labels])

    def __eq__(self, other: object) -> bool:
        """Labels also equal the list that they were given as."""
        return super().__eq__(tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return super().__ne__(tuple(other) if isinstance(other, list) else other)

    __hash__ = tuple.__hash__

    def find(self, label: object) -> int | None:
        """The position that `label` matches, if any."""
        try:
            position = self._exact.get(label)
        except TypeError:  # unhashable
            return None
        if position is not None:
            return position
        matches = self._loose.get(_spelling(label), [])
        if len(matches) > 1 and not isinstance(label, str):  # 1 is spelt by "1" rather than by "01" or "1.0"
            matches = [i for i in matches if self[i] == str(_whole(plain(label)))]
        return matches[0] if len(matches) == 1 else None

    def position(self, variable: object) -> int:
        """The position of a variable; an unknown one raises."""
        position = self.find(variable)
        if position is None:
            raise DataError(f"unknown variable {plain(variable)!r}; the variables are {listing(self, 50)}")
        return position

    def repeated(self) -> list[Label]:
        """The labels that occur more than once."""
        return [] if len(set(self)) == len(self) else [label for label, n in Counter(self).items() if n > 1]

    @cached_property
    def _exact(self) -> dict[object, int]:
        return {label: i for i, label in enumerate(self)}

    @cached_property
    def _loose(self) -> dict[object, list[int]]:
        groups: dict[object, list[int]] = {}
        for i, label in enumerate(self):
            groups.setdefault(_spelling(label), []).append(i)
        return groups

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)


class States(Labels):
    """A variable's states. Those cut from a numeric column carry its bin `edges`, so numbers match too.

    State ``i`` is then the interval ``edges[i] <= x < edges[i + 1]``; the last includes its upper edge.
    """

    edges: tuple[float, ...] | None = None

    def __new__(cls, labels: Iterable[Label], edges: Sequence[float] | None = None) -> Self:
        states = super().__new__(cls, labels)
        if edges is not None:
            states.edges = tuple(map(float, edges))
        return states

    def find(self, label: object) -> int | None:
        position = super().find(label)
        if position is not None or self.edges is None:
            return position
        number = _spelling(label)
        if isinstance(number, int | float) and self.edges[0] <= number <= self.edges[-1]:
            return min(bisect_right(self.edges, number), len(self)) - 1
        return None

    def code(self, label: object, variable: Label) -> int:
        """The position of a state of `variable`; an unknown one raises."""
        position = self.find(label)
        if position is None:
            raise DataError(f"{variable!r} has no state {plain(label)!r}; its states are {listing(self, 50)}")
        return position

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self), self.edges)


def as_states(labels: Iterable[Label], variable: Label) -> States:
    """Check the states that a user declares for `variable`."""
    if isinstance(labels, str | bytes | set | frozenset) or not isinstance(labels, Iterable):
        raise ModelError(f"the states of {variable!r} must be a list of labels in order, not {labels!r}")
    states = labels if isinstance(labels, States) else States(labels)
    if not states:
        raise ModelError(f"{variable!r} has no states")
    if any(is_blank(label) for label in states):
        raise ModelError(f"None and NaN mean a blank, so they cannot be states of {variable!r}")
    try:
        repeated = states.repeated()
    except TypeError:
        raise ModelError(f"the states of {variable!r} must be hashable: {listing(states)}") from None
    if repeated:
        raise ModelError(f"{variable!r} lists the state {listing(repeated)} more than once")
    return states


def is_blank(label: object) -> bool:
    """Whether a single value is None, NaN, or pandas' NA or NaT."""
    if isinstance(label, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(label != label)
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def plain(label: Any) -> Any:
    """A NumPy number, boolean or string as Python's own."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind in "biufSU" else label


def _whole(label: object) -> object:
    return int(label) if isinstance(label, float) and label.is_integer() else label


def _spelling(label: object) -> object:
    """A key that is equal for a number or boolean and its text, and for texts that differ in case or form."""
    label = plain(label)
    if isinstance(label, bool):
        return str(label).lower()
    if not isinstance(label, str):
        return float(label) if isinstance(label, Real) and not isinstance(label, int) else label
    text = unicodedata.normalize("NFC", label.strip().casefold())
    if "_" not in text and text != "nan":
        for number in (int, float):
            try:
                return number(text)
            except ValueError:
                pass
    return text
