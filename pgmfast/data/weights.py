"""Row weights. They are frequencies: weight 3 equals three copies of the row."""

from typing import Any

import numpy as np

from pgmfast.core.errors import DataError


def as_weights(sample_weight: Any, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    """One finite float64 weight of at least zero for each row, or None. It may be the caller's own array."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight)
        if weights.dtype.kind == "c":
            raise TypeError
        weights = np.require(weights, np.float64, ["C", "ALIGNED"])
    except (TypeError, ValueError):
        raise DataError("sample_weight must be a number for each row, or the name of a column") from None
    if weights.shape != (n_rows,):
        raise DataError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows")
    if n_rows and not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        raise DataError(
            f"sample_weight must be finite and not negative, but is {weights[row]} in row {first_row + row}"
        )
    return weights


def names_a_column(sample_weight: Any) -> bool:
    return isinstance(sample_weight, str | int | np.integer)
