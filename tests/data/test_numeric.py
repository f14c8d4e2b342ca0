import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import pgmfast as pf
from pgmfast.data.numeric import as_points

CELLS = {"a": [1.5, None, -3.0], "b": [4, 5, None]}
VALUES = np.array([[1.5, 4], [np.nan, 5], [-3, np.nan]])


@pytest.mark.parametrize(
    "X",
    [
        CELLS,
        pd.DataFrame(CELLS),
        pd.DataFrame(CELLS).convert_dtypes(),
        pd.DataFrame(CELLS, dtype="category"),
        pl.DataFrame(CELLS),
        pa.table(CELLS),
        VALUES.astype(">f4"),
        np.repeat(VALUES, 2, axis=0)[::2],
        np.ma.masked_equal(np.nan_to_num(VALUES), 0),
        [[1.5, 4], [None, 5], [-3, pd.NA]],
    ],
    ids=lambda X: type(X).__name__,
)
def test_every_way_in_gives_the_same_points(X):
    values = as_points(X, allow_nan=True).points().values
    np.testing.assert_array_equal(values, VALUES)
    assert values.dtype == np.float64 and values.flags.forc
    with pytest.raises(pf.DataError, match=r"row 1 of column ('a'|0) is blank \(NaN\)"):
        as_points(X)


def test_float64_is_not_copied():
    X = np.ones((5, 2))
    for array in X, np.asfortranarray(X), X.ravel():
        assert np.shares_memory(as_points(array).points().values, array)


def test_columns_are_matched_by_name_and_weights_are_taken_out():
    table = as_points({"id": ["p"], "b": [2], "w": [3], "a": [1]}, columns=["a", "b"], sample_weight="w")
    assert (table.points().values.tolist(), table.names, table.total_weight) == ([[1, 2]], ("a", "b"), 3)
    with pytest.raises(pf.DataError, match="no column 'c'"):
        as_points(CELLS, columns=["c"])


def test_an_infinity_is_found_anywhere_in_a_long_array():
    X = np.full((1_500_000, 3), 1e308)
    X[-1, 2] = -np.inf
    with pytest.raises(pf.DataError, match="row 1499999 of column 2 is -inf"):
        as_points(X, allow_nan=True)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (sparse.dok_array((2, 2)), "sparse"),
        ([1j], "Complex"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((2, 0)), "0 feature"),
        (["a"], "real numbers"),
        ({"x": [1, "a"]}, "'x' must hold numbers, but row 1 is 'a'"),
        (pd.DataFrame({"x": pd.to_datetime(["2020"])}), "'x' must hold numbers"),
    ],
)
def test_what_is_not_real_numbers_is_refused(X, message):
    with pytest.raises(pf.DataError, match=message):
        as_points(X)
