"""Places for a network's nodes, so that an editor does not open it as one heap."""

from collections.abc import Sequence

from pgmfast.core.graph import topological_order


def node_places(parents: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """Pixels from the top left, with each node in the row below its lowest parent."""
    rows, filled = [0] * len(parents), [0] * len(parents)
    for node in topological_order(parents):
        for parent in parents[node]:
            rows[node] = max(rows[node], rows[parent] + 1)
    places = []
    for row in rows:
        places.append((20 + 140 * filled[row], 20 + 100 * row))
        filled[row] += 1
    return places
