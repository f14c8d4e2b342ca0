from typing import Any, TypeAlias

import numpy as np

# spins, free, field, bonds, seed
Common: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, ...], int]

GENERATOR_WORDS: int

class GraphChain:
    def prepare(self) -> None: ...
    def run(
        self, betas: np.ndarray, measures: np.ndarray | None = None, totals: np.ndarray | None = None
    ) -> None: ...

class FlipChain(GraphChain):
    def __init__(self, common: Common, layout: Any, quanta: np.ndarray) -> None: ...

class TileChain(GraphChain):
    n_flips: int
    def __init__(
        self, common: Common, layout: Any, quanta: np.ndarray, generators: np.ndarray, seed: int
    ) -> None: ...
    def redraw(self, first_group: int, stop_group: int, beta: float) -> int: ...
    def end_redrawing(
        self, n_flips: int, measures: np.ndarray | None = None, totals: np.ndarray | None = None
    ) -> None: ...

class ClusterChain(GraphChain):
    def __init__(self, common: Common, roots: np.ndarray, pulls: np.ndarray, chances: np.ndarray) -> None: ...

def colour_greedily(
    starts: np.ndarray, neighbours: np.ndarray, colours: np.ndarray, marks: np.ndarray
) -> None: ...
def fill_links(layout: Any) -> None: ...
