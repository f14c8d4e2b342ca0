"""The best tree over a set of variables, from the worth of each possible edge."""

import numpy as np

from pgmfast._kernels.spanning_tree import maximum_spanning_forest


def spanning_forest(weights: np.ndarray, root: int = 0, tolerance: float = 1e-12) -> np.ndarray:
    """Each node's parent (-1 for a root) in a maximum spanning forest of symmetric `weights`.

    A weight of -inf means no edge. Weights within `tolerance` tie, and ties go to the earlier node.
    """
    return maximum_spanning_forest(np.ascontiguousarray(weights, dtype=np.float64), root, tolerance)


def best_branching(gains: np.ndarray, tolerance: float) -> np.ndarray:
    """Each node's parent (-1 for a root) in the directed forest with the largest total gain.

    ``gains[child, parent]`` is an edge's worth, or -inf; the diagonal is the worth of being a root, and must
    be finite. This is the algorithm of Chu, Liu and Edmonds: each node takes its best edge, and a cycle
    becomes one node, which an edge from outside enters at the price of the edge that it displaces.
    """
    n = len(gains)
    worth = np.column_stack([gains, gains.diagonal()])  # node n is the parent of the roots
    np.fill_diagonal(worth, -np.inf)
    group = np.arange(n + 1)  # the contracted node that each node now belongs to
    entry: dict[int, tuple[int, int]] = {}  # the edge (child, parent) by which each group is entered
    members: dict[int, np.ndarray] = {}
    for start in range(n):
        path, current = [], int(group[start])
        while current != n and current not in entry:
            inside = members[current] = np.flatnonzero(group == current)
            offers = np.where(group == current, -np.inf, worth[inside])
            row, parent = divmod(int(np.argmax(offers >= offers.max() - tolerance)), n + 1)
            entry[current] = int(inside[row]), parent
            worth[inside] -= offers[row, parent]
            path.append(current)
            current = int(group[parent])
            if current in path:
                cycle, path = path[path.index(current) :], path[: path.index(current)]
                current = int(group.max()) + 1
                group[np.isin(group, cycle)] = current
    # Outer groups come last. An edge into a group overrides those of the groups within it that it enters.
    parents = np.full(n, -1)
    settled = np.zeros(n, dtype=bool)
    for contracted in sorted(entry, reverse=True):
        if not settled[members[contracted]].any():
            child, parent = entry[contracted]
            parents[child], settled[child] = parent if parent < n else -1, True
    return parents
