"""Noisy-OR and noisy-MAX: each parent has an effect of its own, and the variable takes the largest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import reduce
from math import prod
from numbers import Real
from typing import Any, Self

import numpy as np

from pgmfast.core.config import check_memory
from pgmfast.core.display import View
from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.factor import matching_order, read_only
from pgmfast.core.labels import Label, States, as_states
from pgmfast.models.cpt import Conditional, distribution, normalise_rows

_ABSENT_WORDS = (0, "no", "n", "false", "f", "absent", "off", "none", "negative")


class NoisyMax(Conditional):
    """A graded variable that takes the highest of its parents' independent effects and of a leak.

    `effects` maps each parent to the distribution of its effect in each of its states: as
    ``{parent state: distribution}``, where a state left out has no effect, or as an array with a row for
    each of the parent's states. `leak` is the distribution that remains when no parent has an effect.
    Distributions follow `states`. `order` lists the states from lowest (no effect) to highest, if
    `states` does not.

    >>> fever = NoisyMax("fever", ["none", "mild", "high"], {"flu": {"yes": [0.1, 0.5, 0.4]}})
    >>> fever.parents
    ('flu',)
    """

    def __init__(
        self,
        variable: Label,
        states: Iterable[Label],
        effects: Mapping[Any, Any],
        leak: Any = None,
        *,
        order: Iterable[Label] | None = None,
    ):
        if not isinstance(effects, Mapping):
            raise ModelError(f"the effects on {variable!r} must be a mapping with an entry for each parent")
        super().__init__(variable, states, list(effects))
        ranked = self._states if order is None else as_states(order, variable)
        self._order = np.array(matching_order(self._states, ranked, variable))
        self._nothing = read_only(np.eye(len(ranked))[self._order[0]])
        self._leak = self._nothing if leak is None else self._row(leak, "the leak")
        self._effects = [self._checked_effect(parent, effect) for parent, effect in effects.items()]

    @property
    def order(self) -> tuple[Any, ...]:
        """The states from lowest to highest."""
        return tuple(self._states[code] for code in self._order)

    @property
    def effects(self) -> dict[Any, np.ndarray]:
        """For each parent, an array with the distribution of its effect in each of its states."""
        tables = zip(self._parents, self._effects, self.parent_states)
        return {parent: read_only(np.array(list(rows.values()))) for parent, rows, _ in tables}

    @property
    def leak(self) -> np.ndarray:
        """The distribution of the variable when no parent has an effect."""
        return read_only(self._leak.copy())

    @property
    def n_cells(self) -> int:
        """The size that the full table would have."""
        return prod(map(len, self.parent_states)) * len(self._states)

    @property
    def rows(self) -> np.ndarray:
        """All parameters in one array: the leak, and then each parent's effects."""
        return read_only(np.vstack([self._leak, *self.effects.values()]))

    @property
    def active_rows(self) -> np.ndarray:
        """The positions in `rows` of the leak and of the parent states that have an effect."""
        return np.append(0, 1 + np.flatnonzero((self.rows[1:] != self._nothing).any(axis=1)))

    @property
    def n_parameters(self) -> int:
        """The free numbers in the leak and in each parent state that has an effect."""
        return len(self.active_rows) * (len(self._states) - 1)

    @property
    def values(self) -> np.ndarray:
        """The full table, with the axes ``(*parents, variable)``; it grows exponentially with the parents."""
        check_memory(16 * self.n_cells, f"The full table of {self._variable!r}", "read its effects and leak")
        return read_only(reduce(lambda table, link: np.tensordot(table, link, 1), self.links(), self.leak))

    def bound(self, parent_states: Sequence[States]) -> Self:
        """A copy that has a row for every state of every parent, in order."""
        node = copy(self)
        node._parent_states = tuple(parent_states)
        node._effects = list(map(self._all_rows, self._parents, self._effects, parent_states))
        return node

    def links(self) -> Iterator[np.ndarray]:
        """The node as a chain. Link i is P(highest effect up to parent i | highest before it, parent i)."""
        is_highest = np.eye(len(self._states))[self._highest()]
        return (np.einsum("pe,bea->bpa", rows, is_highest) for rows in self.effects.values())

    def pull_back(self, by_chain_cell: Sequence[np.ndarray]) -> np.ndarray:
        """A derivative in the cells of the leak and of each link, as a derivative in `rows`."""
        leak, *links = by_chain_cell
        before, after = np.arange(len(self._states))[:, None], self._highest()
        return np.vstack([leak, *(link[before, :, after].sum(axis=0).T for link in links)])

    def row_conditions(self) -> list[dict[Any, Any]]:
        """For each of `rows`, the parent and state whose effect it is; empty for the leak."""
        return [
            {},
            *({parent: label} for parent, own in zip(self._parents, self.parent_states) for label in own),
        ]

    def _highest(self) -> np.ndarray:
        """The higher of each pair of states."""
        ranks = np.argsort(self._order)
        return self._order[np.maximum.outer(ranks, ranks)]

    def _row(self, row: Any, place: str) -> np.ndarray:
        numbers = distribution(row, self._states, self._variable, place)
        normalise_rows(numbers, lambda _: f"{place} on {self._variable!r}")
        return numbers

    def _checked_effect(self, parent: Label, effect: Any) -> Any:
        """The parent's rows: by label in a dict, or by position in a list."""
        if isinstance(effect, Mapping):
            return {key: self._row(row, f"the effect of {parent}={key}") for key, row in effect.items()}
        if not isinstance(effect, Iterable):
            raise ModelError(f"the effect of {parent!r} on {self._variable!r} must be a mapping or an array")
        return [self._row(row, f"effect {code} of {parent}") for code, row in enumerate(effect)]

    def _all_rows(self, parent: Label, effect: Any, states: States) -> dict[Any, np.ndarray]:
        if isinstance(effect, dict):
            try:
                given = {states.code(label, parent): row for label, row in effect.items()}
            except DataError as error:
                raise ModelError(f"in the effects on {self._variable!r}, {error}") from None
            return {label: given.get(code, self._nothing) for code, label in enumerate(states)}
        if len(effect) != len(states):
            raise ModelError(
                f"the effect of {parent!r} on {self._variable!r} has {len(effect)} entries, "
                f"but needs one for each of {listing(states)}"
            )
        return dict(zip(states, effect))

    def _view(self) -> View:
        rows = [("(leak)", "", *self._leak)]
        for parent, effect in zip(self._parents, self._effects):
            by_state = effect if isinstance(effect, dict) else {f"#{i}": row for i, row in enumerate(effect)}
            rows += [(parent, key, *row) for key, row in by_state.items() if row[self._order[0]] < 1]
        return View(self._title(), ["parent", "state", *self._states], rows)


class NoisyOr(NoisyMax):
    """A two-state variable that each active parent turns on independently, as may a `leak`.

    `strengths` maps each parent to the chance that it alone turns the variable on: one number, which holds
    in every state of the parent but its absent one, or ``{parent state: chance}``. It may also be a list
    beside `parents`. A variable's absent state is the one that spells no, false, absent, off, none,
    negative or 0, and otherwise its first.

    >>> NoisyOr("fever", ["no", "yes"], {"flu": 0.8, "cold": 0.3}, leak=0.01)
    NoisyOr(fever | flu, cold)
    parent  state    no    yes
    (leak)           0.99  0.01
    flu     present  0.2   0.8
    cold    present  0.7   0.3
    """

    def __init__(
        self,
        variable: Label,
        states: Iterable[Label],
        strengths: Mapping[Any, Any] | Iterable[Any],
        leak: float = 0.0,
        *,
        parents: Iterable[Label] | None = None,
    ):
        Conditional.__init__(self, variable, states, parents)
        if len(self._states) != 2:
            raise ModelError(
                f"a NoisyOr has two states, but {variable!r} has {listing(self._states)}; use NoisyMax"
            )
        if parents is not None and not isinstance(strengths, Mapping):
            listed = list(strengths) if isinstance(strengths, Iterable) else [strengths] * len(self._parents)
            strengths = dict(zip(self._parents, listed)) if len(listed) == len(self._parents) else {}
        if not isinstance(strengths, Mapping) or (parents is not None and set(strengths) != {*self._parents}):
            raise ModelError(f"{variable!r} needs one strength for each parent, as in {{'flu': 0.8}}")
        effects = {parent: strengths[parent] for parent in self._parents or strengths}
        order = self._states[:: -1 if _absent_state(self._states) else 1]
        super().__init__(variable, self._states, effects, leak, order=order)

    def _row(self, row: Any, place: str) -> np.ndarray:
        if not isinstance(row, Real) or not 0 <= float(row) <= 1:
            raise ModelError(f"{place} on {self._variable!r} must be a chance from 0 to 1, not {row!r}")
        return np.array([1 - float(row), float(row)])[self._order]

    def _checked_effect(self, parent: Label, effect: Any) -> Any:
        if isinstance(effect, Iterable):
            return super()._checked_effect(parent, effect)
        return _WhenPresent(present=self._row(effect, f"the effect of {parent}"))

    def _all_rows(self, parent: Label, effect: Any, states: States) -> dict[Any, np.ndarray]:
        if isinstance(effect, _WhenPresent):
            absent = _absent_state(states)
            effect = {label: effect["present"] for code, label in enumerate(states) if code != absent}
        return super()._all_rows(parent, effect, states)


class _WhenPresent(dict[str, np.ndarray]):
    """One row that holds in every state of a parent but its absent one."""


def _absent_state(states: States) -> int:
    return next((code for word in _ABSENT_WORDS if (code := states.find(word)) is not None), 0)
