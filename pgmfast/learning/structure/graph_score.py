"""The score of a graph that the user gives."""

from __future__ import annotations

from typing import Any

from pgmfast.core.errors import DataError, listing
from pgmfast.core.graph import topological_order
from pgmfast.data.encoding import encode
from pgmfast.data.table import EncodedTable
from pgmfast.learning.counting import blank_weights
from pgmfast.learning.em import run_em
from pgmfast.learning.network.problem import NetworkProblem, directed_graph
from pgmfast.learning.structure.counter import Counter
from pgmfast.learning.structure.edges import Parents, numbered
from pgmfast.learning.structure.scores import LocalScore, ScoreName, check_score, parameter_cost
from pgmfast.learning.structure.structural_em import count_parameters
from pgmfast.models.bayesian_network import BayesianNetwork

_LATENT_RESTARTS = 10


def structure_score(edges: Any, data: Any, score: ScoreName = "bic", *, sample_weight: Any = None) -> float:
    """How well a graph suits a table; higher is better.

    `edges` is a list of (parent, child) pairs, with every other column a node without edges, or a network,
    which gives its variables and states too. `score` is "loglik", "aic" (loglik - k), "bic"
    (loglik - k ln(n) / 2), "k2", "bdeu", or a `BDeu` with another equivalent sample size than 1. With
    blanks, the likelihood is that of the observed cells at EM's maximum, and the last three are refused.

    >>> round(structure_score([("a", "b")], {"a": [0, 1], "b": [0, 1]}, "loglik"), 4)
    -1.3863
    """
    check_score(score)
    if isinstance(edges, BayesianNetwork):
        table = encode(data, states=edges.states, sample_weight=sample_weight)
        table = table.select(edges.variables, edges.states)
    else:
        table = encode(data, sample_weight=sample_weight)
    if not table.total_weight > 0:
        raise DataError("a graph cannot be scored on a table with no rows, or with no weight")
    names = table.variables
    parents = numbered(edges, names, "the graph")
    topological_order(parents, names)
    if incomplete := [name for name, n in zip(names, table.blocks.sum(blank_weights)) if n]:
        cost = parameter_cost(score, table.total_weight)
        if cost is None:
            raise DataError(
                f"{score!r} has no closed form with the blanks in {listing(incomplete)}; use 'bic'"
            )
        return _observed_score(table, parents, cost)
    return LocalScore(Counter.of(table, indexed=False), score).graph(parents)


def _observed_score(table: EncodedTable, parents: Parents, cost: float) -> float:
    graph = directed_graph(table.cards, parents, table.variables)
    problem = NetworkProblem(graph, table.blocks)
    run = run_em(problem, n_init=_LATENT_RESTARTS if problem.hidden.any() else 1, rng=0)
    return run.log_likelihood - cost * count_parameters(graph)
