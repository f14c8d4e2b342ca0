"""Places for a network's nodes, so that an editor does not open it as one heap."""

from collections import Counter
from typing import Any

from pgmfast.models.bayesian_network import BayesianNetwork


def node_places(network: BayesianNetwork) -> list[tuple[int, int]]:
    """Pixels from the top left, with each node in the row below its lowest parent."""
    rows: dict[Any, int] = {}
    for variable in network.topological_order():
        rows[variable] = 1 + max(map(rows.__getitem__, network.parents(variable)), default=-1)
    filled: Counter[int] = Counter()
    places = []
    for row in map(rows.__getitem__, network.variables):
        places.append((20 + 140 * filled[row], 20 + 100 * row))
        filled[row] += 1
    return places
