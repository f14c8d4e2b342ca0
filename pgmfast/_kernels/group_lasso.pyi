import numpy as np

def minimise(
    hessian: np.ndarray,
    gradient: np.ndarray,
    point: np.ndarray,
    starts: np.ndarray,
    penalties: np.ndarray,
    scratch: np.ndarray,
) -> None: ...
