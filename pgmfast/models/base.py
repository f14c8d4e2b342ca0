"""What a labelled model is made of: named variables and states over a factor graph."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmfast.core.display import Displayed
from pgmfast.core.factor import Axes, read_only
from pgmfast.core.labels import Label, Labels, States
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.models.evidence import EvidenceEncoder

if TYPE_CHECKING:
    from pgmfast.inference.exact import ExactEngine


class LabelledModel(Displayed):
    """Variable ``i`` of `graph` is ``variables[i]``. Any further ones are auxiliary, and never shown."""

    def _adopt(self, states: Mapping[Any, States], graph: FactorGraph, potentials: Potentials) -> None:
        self._states = dict(states)
        self._variables = Labels(states)
        self._state_list = list(states.values())
        self._graph, self._potentials = graph, potentials
        read_only(potentials.values)

    @property
    def variables(self) -> Labels:
        """The variables' names, in order."""
        return self._variables

    @property
    def states(self) -> Mapping[Any, States]:
        """Each variable's states, in order."""
        return MappingProxyType(self._states)

    @property
    def graph(self) -> FactorGraph:
        """The model's scopes in integers, for inference and learning code."""
        return self._graph

    @property
    def potentials(self) -> Potentials:
        """The tables of `graph`."""
        return self._potentials

    @property
    def engine(self) -> ExactEngine:
        """The exact engine over `graph`, which keeps its plans between calls."""
        return self._engine

    @cached_property
    def _engine(self) -> ExactEngine:
        return self._new_engine(self._graph)

    @staticmethod
    def _new_engine(graph: FactorGraph) -> ExactEngine:
        from pgmfast.inference.exact import ExactEngine  # engines load with the first question

        return ExactEngine(graph)

    @cached_property
    def _encode(self) -> EvidenceEncoder:
        return EvidenceEncoder(self._variables, self._state_list, self._graph.n_variables)

    @cached_property
    def _marginal_axes(self) -> list[tuple[Label, Axes]]:
        """Where each variable lies in an array with an entry per variable and state."""
        places = zip(self._variables, self._state_list, self._graph.state_starts.tolist())
        return [(name, Axes(Labels([name]), (states,), start)) for name, states, start in places]

    def _axes(self, positions: list[int]) -> Axes:
        names = Labels(self._variables[i] for i in positions)
        return Axes(names, tuple(self._state_list[i] for i in positions))

    def _names(self, positions: set[int]) -> list[Any]:
        return [self._variables[i] for i in sorted(positions)]

    def _log_normaliser(self) -> float:
        """ln Z, the total of the product of the tables."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        """Whether the variables, states, graph and tables are the same, in the same order."""
        if not isinstance(other, type(self)):
            return NotImplemented
        same_labels = list(self._states.items()) == list(other._states.items())
        return same_labels and all(map(np.array_equal, self._numbers(), other._numbers()))

    def __hash__(self) -> int:
        return hash(self._variables)

    def _numbers(self) -> tuple[Any, ...]:
        graph, potentials = self._graph, self._potentials
        return (
            graph.scope_starts,
            graph.scope_variables,
            potentials.values,
            potentials.logs,
            potentials.log_scale,
        )

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self)
        return {
            k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        read_only(self._potentials.values)
