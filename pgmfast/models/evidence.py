"""Evidence as users write it, and its translation into codes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.labels import Label, Labels, States, is_blank
from pgmfast.core.rows import BLANK
from pgmfast.inference.factor_graph import Evidence, FactorGraph
from pgmfast.models.cpt import distribution

Given: TypeAlias = "Mapping[Any, Any] | None"


class Likelihood:
    """Soft evidence: ``P(what was seen | state)`` for each state, as a mapping or a list in their order.

    The weights multiply the model; they are not the variable's new distribution. Posteriors depend only on
    their ratios. A state left out of the mapping has weight 0.
    """

    def __init__(self, weights: Mapping[Any, float] | Sequence[float]):
        try:
            labels, numbers = zip(*weights.items()) if hasattr(weights, "items") else (None, weights)
            array = np.array(numbers, dtype=np.float64)
        except (TypeError, ValueError):
            array = np.array(np.nan)
        if array.ndim != 1 or not (np.isfinite(array) & (array >= 0)).all():
            raise DataError(
                f"a Likelihood needs a finite, non-negative weight for each state, not {weights!r}"
            )
        self._weights = array.tolist() if labels is None else dict(zip(labels, array.tolist()))

    def over(self, states: States, variable: Label) -> np.ndarray:
        """The weights in the order of `states`."""
        try:
            return distribution(self._weights, states, variable)
        except ModelError as error:
            raise DataError(f"the Likelihood does not fit: {error}") from None

    def __repr__(self) -> str:
        return f"Likelihood({self._weights!r})"


class EvidenceEncoder:
    """Encodes ``{variable: state}`` for a model whose graph has `n_codes` variables, the model's first."""

    def __init__(self, variables: Labels, states: Sequence[States], n_codes: int):
        self._variables, self._states = variables, states
        self._blank = np.full(n_codes, BLANK, dtype=np.int32)
        self._exact: dict[Any, tuple[int, dict[Any, int]]] = {}  # filled as variables are first observed

    def __call__(self, given: Given) -> Evidence:
        codes = self._blank.copy()
        if given is None:
            return Evidence(codes)
        cells, exact = codes.data, self._exact  # a memoryview takes single items three times as fast
        try:
            for name, label in given.items():
                position, code_of = exact[name]
                cells[position] = code_of[label]
        except (KeyError, TypeError, AttributeError):
            return self._encode_with_care(given)
        return _new_tuple(Evidence, (codes, _NO_LIKELIHOODS))

    def _encode_with_care(self, given: Mapping[Any, Any]) -> Evidence:
        """Also takes other spellings, numbers for bins, blanks and likelihoods, and names any fault."""
        if hasattr(given, "columns"):
            raise DataError("evidence is one row, such as frame.iloc[0]; for a table, use predict_proba")
        if not hasattr(given, "items"):
            raise DataError(f"evidence must be a mapping from variables to states, not {given!r}")
        codes, likelihoods, seen = self._blank.copy(), {}, set()
        for name, label in given.items():
            position = self._variables.position(name)
            variable, states = self._variables[position], self._states[position]
            if position in seen:
                raise DataError(f"the evidence names {variable!r} twice: {listing(given.keys())}")
            seen.add(position)
            if variable not in self._exact:
                self._exact[variable] = position, {state: code for code, state in enumerate(states)}
            if isinstance(label, Likelihood):
                likelihoods[position] = label.over(states, variable)
            elif isinstance(label, Mapping):
                raise DataError(f"give {variable!r} one state, or soft evidence as Likelihood({label!r})")
            elif not is_blank(label):
                codes[position] = states.code(label, variable)
        return Evidence(codes, likelihoods)


def resized(evidence: Evidence, graph: FactorGraph) -> Evidence:
    """The same evidence for a graph that has other auxiliary variables."""
    codes = Evidence.empty(graph).codes
    codes[: len(evidence.codes)] = evidence.codes[: len(codes)]
    return evidence._replace(codes=codes)


_new_tuple = tuple.__new__  # skips the named tuple's constructor, which is written in Python
_NO_LIKELIHOODS = Evidence._field_defaults["likelihoods"]
