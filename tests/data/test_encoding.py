"""Every way in gives the codes that a plain Python loop gives."""

import datetime
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgmfast as pf
from pgmfast.core.labels import States
from pgmfast.data.encoding import encode, encode_for

VALUES = {
    "words": [
        "",
        "a",
        "b\0",
        "b",
        "eight ch",
        "nine char",
        "é" * 8,
        "x" * 9 + "1" + "x" * 9,
        "x" * 9 + "2" + "x" * 9,
    ],
    "thousands of words": [f"state {i}" for i in range(3000)],
    "small": [0, 1, 3],
    "spins": [-1, 1],
    "byte limits": [-128, 0, 126, 127],
    "twenty": list(range(5, 25)),
    "hundreds": list(range(-100, 300)),
    "far apart": [-(2**53), 0, 7, 2**40],
    "floats": [-2.0, 0.0, 1.0, 64.0],
    "booleans": [False, True],
    "dates": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
}


def in_chunks(array):
    """Sliced at an odd bit, and cut unevenly."""
    padded = pa.concat_arrays([array[:3], array])[3:]
    return pa.chunked_array([padded[:0], padded[:11], padded[11:]])


WAYS = {
    "list": lambda cells: {"x": cells},
    "reversed objects": lambda cells: {"x": np.array(cells[::-1], object)[::-1]},
    "pandas": lambda cells: pd.DataFrame({"x": cells}),
    "pandas nullable": lambda cells: pd.DataFrame({"x": pd.array(cells)}),
    "pandas categorical": lambda cells: pd.DataFrame({"x": pd.Categorical(cells)}),
    "polars": lambda cells: pl.DataFrame({"x": cells}),
    "arrow": lambda cells: pa.table({"x": in_chunks(pa.array(cells))}),
}


def expected(cells):
    states = sorted({cell for cell in cells if cell is not None})
    positions = {state: code for code, state in enumerate(states)} | {None: -1}
    return tuple(states), [positions[cell] for cell in cells]


def encoded(data, name="x"):
    table = encode(data)
    return table.states[name], table.rows().columns[table.variables.index(name)].tolist()


def draw(values, n, seed=0):
    return [values[i] for i in np.random.default_rng(seed).integers(len(values), size=n)]


@pytest.mark.kernel
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", VALUES)
def test_codes_match_a_python_loop(kind, way):
    if (kind, way) == ("words", "pandas categorical"):
        pytest.importorskip("pandas", "3", reason="earlier categoricals merge texts that differ after a NUL")
    for blanks in ([], [None]):
        cells = draw(VALUES[kind] + blanks, 5000)
        assert encoded(WAYS[way](cells)) == expected(cells)


@pytest.mark.parametrize("kind", ["words", "thousands of words", "hundreds", "far apart"])
@pytest.mark.parametrize("way", ["list", "pandas", "polars", "arrow"])
def test_long_columns_cut_among_threads(kind, way):
    values = [*VALUES[kind], None]
    cells = [values[0]] * 70_000 + draw(values, 70_001)  # the other states come late
    with pf.config(n_threads=3):
        assert encoded(WAYS[way](cells)) == expected(cells)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i8", ">i4", "f2", "f4", "f8", "U3", "O"])
@pytest.mark.parametrize("order", "CF")
def test_arrays_of_any_type_and_order(dtype, order):
    rng = np.random.default_rng(1)
    for values in ([0, 1, 2], [-1, 1], [3, 100, -100]):
        X = np.array(rng.choice(values, (22_000, 3)).astype(dtype), order=order)
        X.flags.writeable = False
        table = encode(X)
        for j in range(3):
            states, codes = np.unique(X[:, j], return_inverse=True)
            assert table.states[j] == tuple(states)
            np.testing.assert_array_equal(table.rows().columns[j], codes)


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_tiny_fraction_is_not_rounded_to_a_whole_number(dtype):
    with pytest.raises(pf.DataError, match="'x' holds numbers that are not whole.*bins="):
        encode({"x": np.array([-1, 0, 1e-30, np.nan], dtype)})


def test_over_32767_states():
    cells = list(range(0, 80_000, 2)) * 2
    assert encoded({"x": np.array(cells)}) == expected(cells)


def test_declared_order_and_unused_categories_are_kept():
    order = ["low", "unused", "high"]
    frame = pd.DataFrame({"x": pd.Categorical(["high", None, "low"], order)})
    for data in frame, pa.table(frame), pl.DataFrame({"x": ["high", None, "low"]}, {"x": pl.Enum(order)}):
        assert encoded(data) == (tuple(order), [2, -1, 0])
    assert encoded(frame[::-2]) == (tuple(order), [0, 2])


def test_polars_categoricals_have_no_order_and_no_states_of_other_columns():
    frame = pl.DataFrame({"other": ["q", "r", "s"], "x": ["z", None, "b"]}).cast(pl.Categorical)
    assert encoded(frame.lazy()) == (("b", "z"), [1, -1, 0])


def test_arrow_chunks_with_different_dictionaries():
    chunks = [pa.array(cells).dictionary_encode() for cells in (["z", "b", None], ["a", "z"])]
    assert encoded(pa.table({"x": pa.chunked_array(chunks)})) == (("z", "b", "a"), [0, 1, -1, 2, 0])


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([2.0, float("nan"), None, 1.0]),
        [2, pd.NA, np.float32("nan"), 1.0],
        np.ma.array([2, 9, 9, 1], mask=[0, 1, 1, 0]),
        pd.arrays.SparseArray([2, np.nan, np.nan, 1]),
    ],
)
def test_every_kind_of_null_is_a_blank(column):
    assert encoded({"x": column}) == ((1, 2), [1, -1, -1, 0])


def test_label_types_are_kept_and_mixed_ones_have_an_order():
    states = encode({"i": np.array([1, 2]), "b": pa.array([True, False]), "t": [(1, 2), (0, 1)]}).states
    assert [type(labels[0]) for labels in states.values()] == [int, bool, tuple]
    assert encoded({"x": ["b", 10, 2, 2.0, "1"]}) == ((2, 10, "1", "b"), [3, 1, 0, 0, 2])
    times = np.array(["2021-01-01", "NaT", "2020-01-01"], "M8[ns]")
    assert encoded({"x": times}) == encoded(pd.DataFrame({"x": times}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"id": range(101)}, "'id' looks like an identifier"),
        ({"id": [f"p{i}" for i in range(200)] + [None] * 200}, "'id' looks like an identifier"),
        ({"x": [1, np.inf]}, "'x' holds numbers that are not whole"),
        ({"x": np.arange(20_000) / 2}, "'x' holds numbers that are not whole"),
        ({"x": [None, np.nan]}, "'x' is blank in every row"),
        (pl.DataFrame({"x": [None, None]}), "'x' is blank in every row"),
        (pa.table({"x": [None, None]}), "'x' is blank in every row"),
        ({"x": []}, "no rows"),
        ({}, "no columns"),
        ({"x": [1], "y": [1, 2]}, "same number of rows"),
        ({"x": "abc"}, "'x' must be a list"),
        ({"x": [[1], [2]]}, "'x' must hold one label"),
        (pa.table({"x": [[1], [2]]}), "'x' must hold one label"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "more than one column is named 'x'"),
        (np.zeros(3), r"shape \(3,\)"),
        (None, "not a NoneType"),
    ],
)
def test_bad_tables_are_refused_by_name(data, message):
    with pytest.raises(pf.DataError, match=message):
        encode(data)


def test_what_is_not_an_identifier_or_a_measurement():
    assert encode({"x": range(100)}).cards == [100]
    assert encode({"x": [*range(180), *range(20)]}).cards == [180]
    assert encode({"x": pd.Categorical(np.arange(500) / 7)}).cards == [500]


def test_against_a_model_labels_and_names_match_by_spelling():
    states = {"Flag": States(["TRUE", "FALSE"]), "hidden": States("ab"), "n": States(["1", "0"])}
    table = encode_for({"n": [0, 1.0], "flag": [False, True]}, states)
    assert [None if c is None else c.tolist() for c in table.rows().columns] == [[1, 0], None, [1, 0]]
    assert table.states == states


def test_an_unknown_label_names_its_row_but_an_unused_category_is_no_fault():
    states = {"x": States(["a", "b"])}
    with pytest.raises(pf.DataError, match=r"no state 'c' \(row 2\); its states are 'a', 'b'"):
        encode_for({"x": ["a", "b", "c"]}, states)
    assert encode_for({"x": pd.Categorical(["b"], ["c", "b"])}, states).rows().columns[0].tolist() == [1]


def test_a_warning_needs_both_an_unknown_column_and_an_absent_one():
    states = {"x": States([0]), "y": States([0])}
    encode_for({"x": [0]}, states)
    encode_for({"x": [0], "y": [0], "height": [1.5]}, states)
    encode_for({"x": [0], "w": [1.5]}, states, sample_weight="w")
    with pytest.warns(pf.DataWarning, match="lacks the model's 'y'.*'why'"):
        encode_for({"x": [0], "why": [0]}, states)


def test_weights_by_name_by_array_and_from_a_dataset():
    table = encode({"x": [0, 1], "w": [0.5, 2]}, sample_weight="w")
    assert (table.variables, table.total_weight) == (("x",), 2.5)
    stored = pf.Dataset({"x": [0, 1]}, sample_weight=[1, 3])
    assert encode(stored, sample_weight=[2, 2]).rows().weights.tolist() == [2, 6]


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "row 1"), ([np.nan, 1], "row 0"), ([1], "2 rows"), ("v", "names no column"), ("x", "numbers")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(pf.DataError, match=message):
        encode({"x": ["a", "b"], "y": [0, 1]}, sample_weight=weights)


def test_categoricals_are_not_copied_and_no_input_is_changed():
    frame = pd.DataFrame({"x": pd.Categorical(["a", "b"])})
    assert np.shares_memory(encode(frame).rows().columns[0], frame["x"].array.codes)
    raw = np.array([2, 1], np.int8)
    encode({"raw": raw})
    encode_for(frame, {"x": States(["b", "a"])})
    assert (raw.tolist(), frame["x"].tolist()) == ([2, 1], ["a", "b"])


def test_memory_is_about_a_byte_a_cell():
    X = np.random.default_rng(0).integers(1, 4, (100_000, 30))
    for data in X, np.asfortranarray(X):
        tracemalloc.start()
        encode(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.size + 10**6


def test_select_reorders_and_adds_variables_that_are_never_observed():
    table = encode({"a": [0, 1], "b": [5, 4]}).select(["b", "h"], {"h": States([0, 1, 2])})
    rows = pickle.loads(pickle.dumps(table.rows()))
    assert (rows.columns[0].tolist(), rows.columns[1], rows.cards) == ([1, 0], None, [2, 3])
