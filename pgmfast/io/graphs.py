"""Models from NetworkX graphs; the way there is each model's `to_networkx`."""

from typing import Any

from pgmfast.core.errors import ModelError, listing
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.cpt import CPT, Conditional
from pgmfast.models.markov_network import MarkovNetwork


def from_networkx(graph: Any) -> BayesianNetwork | MarkovNetwork:
    """The model in a graph with the attributes that `to_networkx` gives.

    In a directed graph each node has a ``cpt``: a table such as a `CPT`, or else numbers whose axes follow
    ``graph.predecessors(node)``, beside its ``states``. An undirected graph has ``states`` on its nodes and a
    list of ``factors`` on itself. The edges must be those that the tables imply.
    """
    model: BayesianNetwork | MarkovNetwork
    if graph.is_directed():
        model = BayesianNetwork([_table(graph, node) for node in graph])
    else:
        states = {node: _attribute(graph, node, "states") for node in graph}
        model = MarkovNetwork(graph.graph.get("factors", ()), states)
    unordered = tuple if graph.is_directed() else frozenset
    if differing := {*map(unordered, graph.edges())} ^ {*map(unordered, model.edges)}:
        shown = listing(edge for edge in (*graph.edges(), *model.edges) if unordered(edge) in differing)
        raise ModelError(f"the graph and its tables disagree about the edges {shown}")
    return model


def _table(graph: Any, node: Any) -> Conditional:
    table = _attribute(graph, node, "cpt")
    if not isinstance(table, Conditional):
        return CPT(node, _attribute(graph, node, "states"), table, list(graph.predecessors(node)))
    if table.variable != node:
        raise ModelError(f"the node {node!r} has the table of {table.variable!r}")
    return table


def _attribute(graph: Any, node: Any, name: str) -> Any:
    if name not in graph.nodes[node]:
        raise ModelError(
            f"the node {node!r} has no {name!r} attribute; to learn tables for a bare graph, "
            "pass list(graph.edges) to an estimator as its structure"
        )
    return graph.nodes[node][name]
