from collections.abc import Sequence

from pgmfast._kernels.topology import Topology

class Program:
    task: int
    n_cells: int
    n_parameters: int
    n_products: float
    def __init__(
        self,
        graph: Topology,
        variables: Sequence[int],
        factors: Sequence[int],
        task: int,
        targets: Sequence[int] | None,
        effort: float,
        most_products: float,
    ) -> None: ...
    def unroll(self) -> None: ...
