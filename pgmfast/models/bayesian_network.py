"""Bayesian networks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgmfast.core import graph as dag
from pgmfast.core.display import View, joined
from pgmfast.core.errors import DataError, ModelError, listing
from pgmfast.core.factor import positions
from pgmfast.core.labels import Label, Labels, States
from pgmfast.core.rows import Rows
from pgmfast.inference.factor_graph import Evidence, FactorGraph, Potentials
from pgmfast.models.batch import BatchCalls, summed_counts
from pgmfast.models.cpt import CPT, Conditional
from pgmfast.models.evidence import Given, resized
from pgmfast.models.layout import Layout, lay_out
from pgmfast.models.noisy import NoisyMax
from pgmfast.models.queries import Queries
from pgmfast.models.results import Ranking, Sensitivity

if TYPE_CHECKING:
    from pgmfast.inference.diagnostics import Diagnostics
    from pgmfast.inference.exact import ExactEngine
    from pgmfast.inference.forward import ForwardSampler
    from pgmfast.models.markov_network import MarkovNetwork
    from pgmfast.models.noisy_search import NoisySearch

_LARGEST_COUNTED_TABLE = 2**20  # cells; up to this, a noisy node is counted as a full table
_LARGEST_NOISY_TABLE = 256  # cells; past this, a chain of small tables is cheaper


class BayesianNetwork(Queries, BatchCalls):
    """A directed acyclic graph with a `CPT`, `NoisyOr` or `NoisyMax` for each variable, in any order.

    >>> network = BayesianNetwork([
    ...     CPT("rain", ["no", "yes"], [0.8, 0.2]),
    ...     CPT("wet", ["no", "yes"], {"no": [0.9, 0.1], "yes": [0.2, 0.8]}, parents=["rain"]),
    ... ])
    >>> network.edges
    [('rain', 'wet')]
    """

    def __init__(self, cpts: Iterable[Conditional]):
        nodes = _checked_nodes(cpts)
        states = {node.variable: node.states for node in nodes}
        if len(states) < len(nodes):
            repeated = Labels(node.variable for node in nodes).repeated()
            raise ModelError(f"{listing(repeated)} has more than one table")
        variables, state_list = Labels(states), list(states.values())
        self._parents = [_parent_positions(node, variables) for node in nodes]
        dag.topological_order(self._parents, variables)
        self._noisy: dict[int, NoisyMax] = {}
        tables: list[np.ndarray | NoisyMax] = []
        for child, (node, parents) in enumerate(zip(nodes, self._parents)):
            parent_states = [state_list[parent] for parent in parents]
            if isinstance(node, CPT):
                tables.append(node.arranged(parent_states))
            else:
                self._noisy[child] = node.bound(parent_states)
                tables.append(self._noisy[child])
        layout = lay_out(list(map(len, state_list)), self._parents, tables, _LARGEST_NOISY_TABLE)
        self._chains = layout.chains
        self._adopt(states, layout.graph, Potentials(layout.values))

    @classmethod
    def from_tables(cls, states: Mapping[Any, States], graph: FactorGraph, values: np.ndarray) -> Self:
        """A network over a directed `graph` and a copy of its flat tables, which are not checked."""
        network = cls.__new__(cls)
        network._parents = graph.parents()
        network._noisy, network._chains = {}, {}
        network._adopt(states, graph, Potentials(np.array(values, dtype=np.float64)))
        return network

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """The (parent, child) pairs."""
        names = self._variables
        return [(names[parent], child) for child, own in zip(names, self._parents) for parent in own]

    @property
    def cpts(self) -> list[Conditional]:
        """Every variable's table, in order."""
        return [self._node(child) for child in range(len(self._variables))]

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        n = len(self._variables)
        sizes, cards = np.diff(self._graph.table_starts)[:n], self._graph.cards[:n]
        free = sizes - sizes // cards
        free[list(self._noisy)] = [node.n_parameters for node in self._noisy.values()]
        return int(free.sum())

    def cpt(self, variable: Label) -> Conditional:
        """The variable's table: a `CPT`, or the `NoisyOr` or `NoisyMax` that was given."""
        return self._node(self._variables.position(variable))

    def parents(self, variable: Label) -> list[Any]:
        """The variable's parents, in the order of its table's axes."""
        return [self._variables[parent] for parent in self._parents[self._variables.position(variable)]]

    def children(self, variable: Label) -> list[Any]:
        """The variables of which this one is a parent."""
        return self._names(set(self._children[self._variables.position(variable)]))

    def ancestors(self, variable: Label) -> list[Any]:
        """The variables with a directed path to this one."""
        return self._names(dag.reachable(self._parents, self._parents[self._variables.position(variable)]))

    def descendants(self, variable: Label) -> list[Any]:
        """The variables with a directed path from this one."""
        return self._names(dag.reachable(self._children, self._children[self._variables.position(variable)]))

    def topological_order(self) -> list[Any]:
        """The variables, with every parent before its children."""
        return [self._variables[i] for i in dag.topological_order(self._parents)]

    def markov_blanket(self, variable: Label) -> list[Any]:
        """The parents, children and children's other parents: given these, nothing else matters to it."""
        node = self._variables.position(variable)
        family = [node, *self._children[node]]
        return self._names({other for child in family for other in (child, *self._parents[child])} - {node})

    def d_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether the graph makes `first` independent of `second`, once `given` is observed.

        Each is one variable or several.
        """
        groups = (
            positions(self._variables, group) for group in (first, second, () if given is None else given)
        )
        return dag.d_separated(self._parents, *groups)

    def do(self, interventions: Mapping[Any, Label]) -> BayesianNetwork:
        """The network in which each named variable is cut from its parents and set to a state."""
        evidence, nodes = self._encode(interventions), self.cpts
        if interventions is None or (evidence.codes >= 0).sum() < len(interventions):
            raise DataError(f"an intervention sets each variable to one state, unlike {interventions!r}")
        for child in np.flatnonzero(evidence.codes >= 0):
            states = self._state_list[child]
            nodes[child] = CPT(
                self._variables[child], states, np.arange(len(states)) == evidence.codes[child]
            )
        return BayesianNetwork(nodes)

    def sensitivity(self, target: Mapping[Any, Label], given: Given = None) -> Ranking[Sensitivity]:
        """The derivative of ``P(target | given)`` in every parameter, largest in size first.

        As a parameter rises, the rest of its row falls in proportion. A noisy node's parameters are its
        leak and its effects.
        """
        from pgmfast.models.sensitivity import rank_parameters

        event, evidence = self._encode(target), self._encode(given)
        if event.likelihoods or not (event.codes >= 0).any():
            raise DataError(f"the target must give a state for at least one variable, not {target!r}")
        if both := set(np.flatnonzero((event.codes >= 0) & (evidence.codes >= 0)).tolist()):
            raise DataError(f"{listing(self._names(both))} cannot be both a target and observed")
        layout = self._laid_out(max_cells=0)
        title = f"Sensitivity of P({joined(f'{name}={label}' for name, label in target.items())})"
        event, evidence = (resized(known, layout.graph) for known in (event, evidence))
        return rank_parameters(title, self.cpts, layout, self._engine_for(layout), evidence, event)

    def expected_counts(self, data: Any, sample_weight: Any = None) -> dict[Any, np.ndarray]:
        """EM's E-step: how often each cell of each table is expected to hold over the rows.

        Each array is shaped like its table. A noisy node whose table would pass 2**20 cells has the
        counts of its `NoisyMax.rows` instead.
        """
        from pgmfast.models import e_step

        layout = self._laid_out(_LARGEST_COUNTED_TABLE)
        engine, potentials = self._engine_for(layout), Potentials(layout.values)
        _, counts = summed_counts(engine, potentials, self._states, data, sample_weight)
        tables = layout.graph.tables(counts)
        for child in layout.chains:
            tables[child] = e_step.effect_counts(self._noisy[child], layout, child, counts)
        return dict(zip(self._variables, tables))

    def lower_bound(self, data: Any, q: BayesianNetwork, sample_weight: Any = None) -> float:
        """EM's bound on the total log-likelihood: the sum over rows of E_Q[ln P(row, blanks)] + H(Q).

        Q is each row's posterior under `q`, a network over the same variables with any graph. The bound
        equals the log-likelihood when `q` is this network.
        """
        from pgmfast.models import e_step

        if not isinstance(q, BayesianNetwork) or set(q.variables) != set(self._variables):
            raise ModelError(
                f"q must be a BayesianNetwork over the same variables: {listing(self._variables)}"
            )
        own, theirs = self._laid_out(_LARGEST_COUNTED_TABLE), q._laid_out(_LARGEST_COUNTED_TABLE)
        if (list(self._states.items()), self._parents, own.chains) == (
            list(q._states.items()),
            q._parents,
            theirs.chains,
        ):
            return e_step.bound_on_one_graph(
                q._engine_for(theirs), own, theirs, q.states, data, sample_weight
            )
        factors = [node.to_factor() for node in self.cpts]
        return e_step.bound_across_graphs(factors, theirs, q.states, data, sample_weight)

    def expanded(self) -> BayesianNetwork:
        """The same distribution with a full `CPT` in place of each noisy node."""
        if not self._noisy:
            return self
        layout = self._laid_out(max_cells=np.inf)
        return BayesianNetwork.from_tables(self._states, layout.graph, layout.values)

    def to_markov_network(self) -> MarkovNetwork:
        """The same distribution, with each table as a factor."""
        from pgmfast.models.markov_network import MarkovNetwork

        plain = self.expanded()
        scopes = [[*own, child] for child, own in enumerate(self._parents)]
        graph = FactorGraph(plain.graph.cards.tolist(), scopes)
        return MarkovNetwork.from_values(self._states, graph, plain.potentials.values)

    def to_networkx(self) -> Any:
        """The graph as a ``networkx.DiGraph``, with each node's ``states`` and ``cpt``."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from((cpt.variable, {"states": list(cpt.states), "cpt": cpt}) for cpt in self.cpts)
        graph.add_edges_from(self.edges)
        return graph

    @cached_property
    def _children(self) -> list[list[int]]:
        return dag.children_of(self._parents)

    def _node(self, child: int) -> Conditional:
        if child in self._noisy:
            return self._noisy[child]
        parents = {self._variables[parent]: self._state_list[parent] for parent in self._parents[child]}
        table = self._graph.table(self._potentials.values, child)
        return CPT.over(self._variables[child], self._state_list[child], parents, table)

    def _laid_out(self, max_cells: float) -> Layout:
        """The network with just those noisy nodes chained whose tables would pass `max_cells`."""
        if all((node.n_cells > max_cells) == (child in self._chains) for child, node in self._noisy.items()):
            return Layout(self._graph, self._potentials.values, self._chains)
        tables = self._graph.tables(self._potentials.values)[: len(self._variables)]
        nodes = [self._noisy.get(child, table) for child, table in enumerate(tables)]
        return lay_out(list(map(len, self._state_list)), self._parents, nodes, max_cells)

    def _engine_for(self, layout: Layout) -> ExactEngine:
        return self._engine if layout.graph is self._graph else self._new_engine(layout.graph)

    @cached_property
    def _forward(self) -> ForwardSampler:
        from pgmfast.inference.forward import ForwardSampler

        return ForwardSampler(self._graph, self._potentials)

    @cached_property
    def _search(self) -> NoisySearch:
        from pgmfast.models.noisy_search import NoisySearch

        return NoisySearch(self, self._parents, {child: self._noisy[child] for child in self._chains})

    def _draw(self, evidence: Evidence, n: int, seed: int) -> Sequence[np.ndarray]:
        if evidence.likelihoods or (evidence.codes >= 0).any():
            return super()._draw(evidence, n, seed)
        return self._forward.draw(n, seed)

    def _best_states(self, evidence: Evidence, k: int) -> list[tuple[float, np.ndarray]]:
        return self._search.best(evidence, k) if self._chains else super()._best_states(evidence, k)

    def _approximate_best(
        self, evidence: Evidence, method: str, options: Mapping[str, Any]
    ) -> tuple[float, np.ndarray, Diagnostics]:
        if self._chains:
            return self._search.approximate_best(evidence, method, options)
        return super()._approximate_best(evidence, method, options)

    def _completed(self, rows: Rows) -> Sequence[Any]:
        return self._search.complete(rows) if self._chains else super()._completed(rows)

    def _log_normaliser(self) -> float:
        return 0.0

    def _view(self) -> View:
        size = f"{len(self._variables)} variables, {sum(map(len, self._parents))} edges"
        title = f"BayesianNetwork: {size}, {self.n_parameters} parameters"
        rows = ((name, joined(own), joined(self.parents(name))) for name, own in self._states.items())
        return View(title, ["variable", "states", "parents"], rows)


def _checked_nodes(cpts: Iterable[Conditional]) -> list[CPT | NoisyMax]:
    nodes = []
    for node in cpts if isinstance(cpts, Iterable) else [None]:
        if not isinstance(node, (CPT, NoisyMax)):
            raise ModelError(
                f"a BayesianNetwork is built from a list of CPT, NoisyOr or NoisyMax, not {node or cpts!r}; "
                "to fit tables to a list of edges, use BayesianNetworkEstimator"
            )
        nodes.append(node)
    return nodes


def _parent_positions(node: Conditional, variables: Labels) -> tuple[int, ...]:
    found: tuple[Any, ...] = tuple(map(variables.find, node.parents))
    if None in found:
        unknown = [parent for parent in node.parents if variables.find(parent) is None]
        raise ModelError(
            f"{node.variable!r} has the parent {listing(unknown)}, which has no table; "
            f"the variables are {listing(variables, 50)}"
        )
    if len(found) > 1 and len(set(found)) < len(found):
        raise ModelError(f"{node.variable!r} lists one parent twice: {listing(node.parents)}")
    return found
