"""Filled tables come back in the kind, the types and the order that they came in."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgmfast as pf
from pgmfast.core.labels import States
from pgmfast.data.bins import intervals, typical_values
from pgmfast.data.results import filled, filled_points, labels_of


def fill(data, **states):
    """Fill every blank with its variable's last state."""
    states = {name: given if isinstance(given, States) else States(given) for name, given in states.items()}
    return filled(data, {int(n[1:]) if n[0] == "_" else n: s for n, s in states.items()}, last_states)


def last_states(rows):
    return [
        None if c is None else np.where(c < 0, card - 1, c).astype(c.dtype)
        for c, card in zip(rows.columns, rows.cards)
    ]


@pytest.mark.parametrize(
    ("dtype", "own", "new"),
    [
        *[(dtype, "a", "b") for dtype in (object, "str", "string[python]", pd.ArrowDtype(pa.string()))],
        *[(dtype, 1, 300) for dtype in (object, "float32", "Int16", "Float64", "int64[pyarrow]")],
        ("boolean", False, True),
        (pd.CategoricalDtype(["unused", "b", "a"], ordered=True), "a", "b"),
        ("datetime64[ns]", pd.Timestamp("2020"), pd.Timestamp("2021")),
    ],
    ids=str,
)
def test_pandas_keeps_types_index_and_other_columns(dtype, own, new):
    def frame(cell):
        columns = {"other": [0.5, np.nan, 2], "x": pd.Series([own, cell, own], dtype=dtype)}
        return pd.DataFrame(columns).set_axis(["r", "r", "q"])

    data = frame(None)
    result = fill(data, x=[own, new])
    pd.testing.assert_frame_equal(result, frame(new))
    result.iloc[0, 0] = 9
    pd.testing.assert_frame_equal(data, frame(None))


@pytest.mark.parametrize(
    ("dtype", "own", "new"),
    [
        *[(dtype, "a", "b") for dtype in (pl.String, pl.Categorical, pl.Enum(["z", "b", "a"]))],
        *[(dtype, 1, 3) for dtype in (pl.UInt8, pl.Float32)],
        (pl.Boolean, False, True),
    ],
    ids=str,
)
def test_polars_and_arrow_keep_types(dtype, own, new):
    data, wanted = (pl.DataFrame({"x": [own, cell]}, {"x": dtype}) for cell in (None, new))
    result = fill(data, x=[own, new])
    assert result.equals(wanted) and result.schema == wanted.schema
    for table in pa.table(data), data.to_arrow(), data.to_arrow().to_batches()[0]:
        result = fill(table, x=[own, new])
        assert (type(result), result.schema, result["x"].to_pylist()) == (
            type(table),
            table.schema,
            [own, new],
        )


def test_a_state_that_the_column_cannot_hold_widens_it():
    column = fill(pd.DataFrame({"x": pd.Categorical(["b", None], ["b", "a"])}), x="abc")["x"]
    assert (column.tolist(), column.cat.categories.tolist()) == (["b", "c"], ["b", "a", "c"])
    assert fill(pl.DataFrame({"x": ["a", None]}, {"x": pl.Enum(["a"])}), x="ab")["x"].to_list() == ["a", "b"]
    assert fill(pd.DataFrame({"x": pd.array([1, None], "Int8")}), x=[1, 300])["x"].tolist() == [1, 300]
    blank = {"x": [np.nan, np.nan]}
    for data in pd.DataFrame(blank), pl.DataFrame(blank), pl.DataFrame({"x": [None] * 2}), blank:
        assert list(fill(data, x="ab")["x"]) == ["b", "b"]
    assert fill(pa.table({"x": [None]}), x="ab")["x"].to_pylist() == ["b"]


def test_blanks_are_spelt_as_the_column_spells_and_other_cells_are_untouched():
    assert fill({"x": [0, None]}, x=["0", "1"]) == {"x": [0, 1]}
    assert fill({"x": ["0", None]}, x=[0, 1]) == {"x": ["0", "1"]}
    assert fill({"x": [True, None]}, x=["TRUE", "FALSE"])["x"] == [True, False]
    assert fill({"x": ["NO", "no", "YES", None]}, x=["no", "yes"]) == {"x": ["NO", "no", "YES", "YES"]}


def test_arrays_stay_arrays():
    result = fill(np.array([[0, np.nan], [np.nan, 1]], np.float32), _0=[0, 1], _1=[1, 2])
    assert (result.dtype, result.tolist()) == (np.float32, [[0, 2], [1, 1]])
    assert fill([["a", None]], _0="a", _1=[1]) == [["a", 1]]


def test_a_dataset_keeps_its_states_and_weights():
    table = pf.Dataset({"x": ["b", None]}, {"x": ["z", "b", "a"]}, sample_weight=[1, 2])
    result = fill(table, x="ba")
    assert (result["x"].tolist(), result.states, result.weights.tolist()) == (
        ["b", "a"],
        table.states,
        [1, 2],
    )


def test_raw_numbers_are_kept_and_a_blank_gets_a_number_in_its_bin():
    age = intervals([0, 18, 65], "age")
    assert fill({"age": [3.25, None]}, age=age) == {"age": [3.25, 41.5]}
    result = fill(pl.DataFrame({"age": [3, None]}), age=age)["age"]
    assert (result.dtype, result.to_list()) == (pl.Int64, [3, 42])
    assert fill({"age": [0.5, None]}, age=intervals([-np.inf, 1, 3, np.inf], "age")) == {"age": [0.5, 3]}


@pytest.mark.parametrize(
    ("edge", "whole", "below"),
    [(38.0, False, 37.9), (38.0, True, 37), (0.25, False, 0.249), (-2.5, True, -3), (1e300, False, 9e299)],
)
def test_an_unbounded_bin_is_filled_at_its_edge(edge, whole, below):
    low, high = typical_values((-np.inf, edge, np.inf), whole)
    assert (low, high) == (below, np.ceil(edge) if whole else edge)


def test_a_column_of_bin_labels_gets_labels_even_if_it_is_all_blank():
    table = pf.Dataset({"age": [None, 3.5]}, bins={"age": [0, 18, 65]})[:1]
    for data in table, table.to_pandas():
        assert list(fill(data, age=table.states["age"])["age"]) == ["[18, 65]"]


def test_a_dataset_gives_back_the_index_and_ordered_categories():
    frame = pd.DataFrame({"x": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True)}, index=[9, 7, 9])
    table = pf.Dataset(frame)
    pd.testing.assert_frame_equal(table.to_pandas(), frame)
    pd.testing.assert_frame_equal(table[[2, 1]].to_pandas(), frame.iloc[[2, 1]])
    pd.testing.assert_frame_equal(fill(table, x="ba").to_pandas(), frame.fillna("a"))


def test_a_path_gives_a_dataset_with_every_column(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("id,height,x\n" + "".join(f"p{i},{i}.5,{'a' * (i % 2)}\n" for i in range(200)))
    result = fill(path, x="ab")
    assert [result[name][:2].tolist() for name in result.variables] == [["p0", "p1"], [0.5, 1.5], ["b", "a"]]


def test_filled_points():
    def ones(points):
        return np.nan_to_num(points.values, nan=1)

    frame = pd.DataFrame({"id": ["a", "b"], "x": np.array([np.nan, 2], np.float32)}, index=[7, 3])
    pd.testing.assert_frame_equal(filled_points(frame, ones, ["x"]), frame.fillna({"x": 1}))
    pd.testing.assert_series_equal(filled_points(frame["x"], ones), frame["x"].fillna(1))
    assert filled_points([np.nan, 2], ones).tolist() == [1, 2]


@pytest.mark.parametrize(
    "states", [(1, 2), ("a", "b"), (1, "b"), ((0, 1), (1, 0)), (False, True), (2**70, 1)]
)
def test_labels_keep_their_types(states):
    labels = labels_of(np.array([1, 0], np.int8), states).tolist()
    assert [(x, type(x)) for x in labels] == [(x, type(x)) for x in reversed(states)]
