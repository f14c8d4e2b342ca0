"""Markov networks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, Self

import numpy as np

from pgmfast.core.display import View, joined
from pgmfast.core.errors import ModelError
from pgmfast.core.factor import Axes, Factor, positions
from pgmfast.core.graph import separated
from pgmfast.core.labels import Label, States, as_states, plain
from pgmfast.core.random import RandomLike
from pgmfast.inference.factor_graph import FactorGraph, Potentials
from pgmfast.models.batch import BatchCalls, summed_counts
from pgmfast.models.evidence import Given
from pgmfast.models.queries import Queries


class MarkovNetwork(Queries, BatchCalls):
    """A distribution proportional to a product of factors.

    `states` declares variables that are in no factor, or the order of a variable's states; if it names
    every variable, it sets their order too. Factors are matched by label, so they may list the same states in
    different orders.

    >>> agree = Factor({"a": [0, 1], "b": [0, 1]}, [[2, 1], [1, 2]])
    >>> network = MarkovNetwork([agree], states={"lone": [0, 1]})
    >>> network.variables
    ('a', 'b', 'lone')
    """

    def __init__(self, factors: Iterable[Factor] = (), states: Mapping[Any, Iterable[Label]] | None = None):
        if isinstance(factors, Factor) or not isinstance(factors, Iterable):
            raise ModelError(
                f"a MarkovNetwork is built from a list of Factor, not a {type(factors).__name__}"
            )
        given = tuple(factors)
        all_states = _all_states(given, {} if states is None else states)
        index = {name: i for i, name in enumerate(all_states)}
        scopes = [[index[name] for name in factor.variables] for factor in given]
        given = tuple(_in_order(factor, all_states) for factor in given)
        tables = [factor.log_values for factor in given]
        graph = FactorGraph(list(map(len, all_states.values())), scopes)
        self._hold(all_states, graph, np.concatenate([np.zeros(0), *tables], axis=None))
        self._given: tuple[Factor, ...] | None = given

    @classmethod
    def from_tables(cls, states: Mapping[Any, States], graph: FactorGraph, logs: np.ndarray) -> Self:
        """A network over an undirected `graph` and a copy of the logarithms of its flat tables, unchecked."""
        network = cls.__new__(cls)
        network._hold(states, graph, np.array(logs, dtype=np.float64))
        network._given = None
        return network

    @classmethod
    def from_values(cls, states: Mapping[Any, States], graph: FactorGraph, values: np.ndarray) -> Self:
        """As `from_tables`, for plain values, which `factors` then return to the bit."""
        cells = np.array(values, dtype=np.float64)
        with np.errstate(divide="ignore"):
            network = cls.from_tables(states, graph, np.log(cells))
        network._cells, network._make_factor = cells, Factor.over
        return network

    def _hold(self, states: Mapping[Any, States], graph: FactorGraph, logs: np.ndarray) -> None:
        self._cells = logs
        self._make_factor: Callable[[Axes, np.ndarray], Factor] = Factor.over_logs
        self._adopt(states, graph, Potentials.from_logs(graph, logs))

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The factors, in order, each with its states in the model's order."""
        return self._given or self._made_factors

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """The pairs of variables that share a factor."""
        pairs = dict.fromkeys(pair for scope in self._scopes for pair in combinations(sorted(scope), 2))
        return [(self._variables[first], self._variables[second]) for first, second in pairs]

    @property
    def n_parameters(self) -> int:
        """The dimension of the family: for each set of variables within a factor, prod(states - 1)."""
        free = (self._graph.cards - 1).tolist()
        terms: dict[frozenset[int], int] = {}
        for scope in {frozenset(v for v in scope if free[v]) for scope in self._scopes}:
            subsets: dict[frozenset[int], int] = {frozenset(): 1}
            for variable in scope:
                subsets |= {subset | {variable}: n * free[variable] for subset, n in subsets.items()}
            terms |= subsets
        return sum(n for subset, n in terms.items() if subset)

    def markov_blanket(self, variable: Label) -> list[Any]:
        """The variables that share a factor with this one: given these, nothing else matters to it."""
        node = self._variables.position(variable)
        return self._names(
            {other for factor in self._factors_of[node] for other in self._scopes[factor]} - {node}
        )

    def separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether `given` cuts every path from `first` to `second`; each is one variable or several."""
        groups = (
            positions(self._variables, group) for group in (first, second, () if given is None else given)
        )
        return separated(len(self._variables), self._scopes, *groups)

    def log_partition(
        self, given: Given = None, *, method: str = "exact", rng: RandomLike = None, **options: Any
    ) -> float:
        """ln Z: the log of the factors' product, summed over the states that agree with the evidence.

        For a model too wide for ``"exact"``, these return a float with `.diagnostics`:

        - ``"bethe"``, from loopy propagation and with its options: exact on a tree
        - ``"mean_field"``: a lower bound
        - ``"ais"``, annealed importance sampling: ``n_samples=128`` runs of ``n_steps``
        - ``"importance"``: ``n_samples``
        """
        if method == "exact" and not options:
            return (
                self._log_z
                if given is None
                else self._engine.log_evidence(self._potentials, self._encode(given))
            )
        from pgmfast.inference import approximate

        return approximate.log_partition(
            self._graph, self._potentials, self._encode(given), method, rng, options
        )

    def expected_counts(self, data: Any, sample_weight: Any = None) -> list[np.ndarray]:
        """For each factor in order, how often each of its cells is expected to hold over the rows."""
        return self._graph.tables(
            summed_counts(self._engine, self._potentials, self._states, data, sample_weight)[1]
        )

    def to_networkx(self) -> Any:
        """The graph as a ``networkx.Graph``, with its ``factors`` and each node's ``states``."""
        import networkx

        graph = networkx.Graph(factors=self.factors)
        graph.add_nodes_from((name, {"states": list(own)}) for name, own in self._states.items())
        graph.add_edges_from(self.edges)
        return graph

    @cached_property
    def _scopes(self) -> list[list[int]]:
        variables = self._graph.scope_variables.tolist()
        return [variables[start:stop] for start, stop in pairwise(self._graph.scope_starts.tolist())]

    @cached_property
    def _factors_of(self) -> list[list[int]]:
        factors: list[list[int]] = [[] for _ in self._variables]
        for factor, scope in enumerate(self._scopes):
            for variable in scope:
                factors[variable].append(factor)
        return factors

    @cached_property
    def _made_factors(self) -> tuple[Factor, ...]:
        tables = zip(self._scopes, self._graph.tables(self._cells))
        return tuple(self._make_factor(self._axes(scope), table.ravel()) for scope, table in tables)

    @cached_property
    def _log_z(self) -> float:
        return self._engine.log_evidence(self._potentials, self._encode(None))

    def _log_normaliser(self) -> float:
        if self._log_z == -np.inf:
            raise ModelError("the product of the factors is zero everywhere, so it defines no distribution")
        return self._log_z

    def _view(self) -> View:
        title = f"MarkovNetwork: {len(self._variables)} variables, {self._graph.n_factors} factors"
        rows = ((name, joined(own), joined(self.markov_blanket(name))) for name, own in self._states.items())
        return View(title, ["variable", "states", "neighbours"], rows)


def _all_states(factors: Iterable[Factor], declared: Mapping[Any, Iterable[Label]]) -> dict[Any, States]:
    if not isinstance(declared, Mapping):
        raise ModelError(f"states must be a mapping from variables to their states, not {declared!r}")
    states: dict[Any, States] = {}
    for factor in factors:
        if not isinstance(factor, Factor):
            raise ModelError(f"a MarkovNetwork is built from a list of Factor, not {factor!r}")
        for name, own in factor.states.items():
            states.setdefault(name, own)
    listed = {plain(name): as_states(labels, name) for name, labels in declared.items()}
    return listed if listed.keys() >= states.keys() else states | listed


def _in_order(factor: Factor, states: Mapping[Any, States]) -> Factor:
    own = {name: states[name] for name in factor.variables}
    if factor.states == own:
        return factor
    return (Factor.from_log if factor.is_log else Factor)(own, factor.aligned(own, logs=factor.is_log))
