from enum import IntEnum

import numpy as np

from pgmfast._kernels.wires import Wires

class Ring(IntEnum):
    SUM_PRODUCT = 0
    LOG_SUM = 1
    MAX_SUM = 2

class Rule(IntEnum):
    SUM_BELIEFS = 0
    MAX_BELIEFS = 1
    DUAL = 2

class Worker:
    def __init__(self, wires: Wires) -> None: ...
    def propagate(
        self,
        factors: np.ndarray,
        logs: np.ndarray,
        values: np.ndarray,
        messages: np.ndarray,
        beliefs: np.ndarray,
        rule: Rule,
        damping: float,
        floor: float,
    ) -> float: ...
    def fit_mean_field(
        self, variables: np.ndarray, logs: np.ndarray, unary: np.ndarray, q: np.ndarray
    ) -> float: ...
    def total(self, tables: np.ndarray, inputs: np.ndarray, ring: Ring) -> float: ...

def fill_prefixes(
    wires: Wires, logs: np.ndarray, cavities: np.ndarray, ring: Ring, prefixes: np.ndarray
) -> None: ...
