import pickle

import numpy as np
import pandas as pd
import pytest

import pgmfast as pf


def test_a_dataset_does_not_follow_later_changes_to_its_source():
    frame = pd.DataFrame({"c": pd.Categorical(["a", "b"]), "i": np.array([0, 1], np.int8)})
    raw, weights = np.array([[0], [1]], np.int8), np.ones(2)
    first, second = pf.Dataset(frame, sample_weight=weights), pf.Dataset(raw)
    frame.iloc[0] = ["b", 1]
    raw[0] = weights[0] = 9
    exported = first.to_pandas()
    exported.iloc[0] = ["b", 1]
    assert (first["c"].tolist(), first["i"].tolist(), second[0].tolist()) == (["a", "b"], [0, 1], [0, 1])
    assert first.weights.tolist() == [1, 1]


def test_conversions_and_pickles_keep_cells_and_states():
    table = pf.Dataset(
        {"pain": ["Mild", None, "None"], "n": [3, 1, None]}, {"pain": ["None", "Mild", "Severe"]}
    )
    for copy in table.to_pandas(), table.to_polars(), table.to_arrow(), pickle.loads(pickle.dumps(table)):
        again = pf.Dataset(copy)
        assert again.states == {"pain": ("None", "Mild", "Severe"), "n": (1, 3)}
        assert (again["pain"].tolist(), again["n"].tolist()) == (["Mild", None, "None"], [3, 1, None])
    assert repr(table).startswith("Dataset: 3 rows, 2 columns, 2 blanks")


def test_codes_without_a_state_are_refused():
    with pytest.raises(pf.DataError, match="from -1 to 1"):
        pf.Dataset.from_codes([np.array([2], np.int8)], {"x": ["a", "b"]})


def test_rows_can_be_taken():
    table = pf.Dataset({"x": list("abc")}, sample_weight=[1, 2, 3])
    for index in slice(None, None, 2), [0, 2], np.array([True, False, True]):
        part = table[index]
        assert (part["x"].tolist(), part.weights.tolist(), part.states) == (["a", "c"], [1, 3], table.states)
    assert len(table[[]]) == 0


def test_a_blank_column_can_be_stored_and_scored_but_not_fitted():
    table = pf.Dataset({"x": [None, None]})
    assert pf.BayesianNetwork([pf.CPT("x", ["a"], [1])]).logpmf(table).tolist() == [0, 0]
    with pytest.raises(pf.DataError, match="blank in every row"):
        pf.BayesianNetworkEstimator([]).fit(table)


@pytest.mark.kernel
@pytest.mark.parametrize("n_bins", [1, 3, 17, 18, 200])
def test_edges_cut_as_numpy_does(n_bins):
    rng = np.random.default_rng(n_bins)
    edges = np.sort(rng.normal(size=n_bins + 1))
    values = np.concatenate([edges, rng.uniform(edges[0], edges[-1], 5000), [np.nan]])
    codes = pf.Dataset({"x": values}, bins={"x": edges}).to_pandas()["x"].cat.codes
    np.testing.assert_array_equal(codes, [*np.digitize(values[:-1], edges[1:-1]), -1])


def test_a_count_gives_equal_shares_and_unbounded_ends():
    table = pf.Dataset({"x": np.random.default_rng(0).standard_cauchy(1000)}, bins=4)
    assert table.to_pandas()["x"].value_counts().tolist() == [250] * 4
    assert table.states["x"].edges[::4] == (-np.inf, np.inf)


@pytest.mark.parametrize("tie", [0.0, 2.5, 9.0])
def test_ties_do_not_lose_bins_and_weights_count_as_copies(tie):
    values, weights = np.array([tie, 1.5, 2, 3, 4, 5]), [100, 1, 2, 1, 0, 1]
    table = pf.Dataset({"x": np.repeat(values, weights)}, bins=4)
    assert table.to_pandas()["x"].nunique() == 4
    assert pf.Dataset({"x": values}, bins=4, sample_weight=weights).states == table.states


def test_a_count_alone_spares_columns_that_are_already_categorical():
    data = {"flag": [0, 1] * 5, "age": range(10), "word": list("ab") * 5, "code": pd.Categorical(range(10))}
    cut = [name for name, states in pf.Dataset(data, bins=3).states.items() if states.edges]
    assert cut == ["age"]


def test_a_model_keeps_the_edges_so_raw_numbers_work_later():
    table = pf.Dataset({"age": [5.5, 30, 40, 70], "y": list("abba")}, bins={"age": [0, 18, 65, 120]})
    model = pf.BayesianNetworkEstimator([("age", "y")], estimate="ml").fit(table).model_
    assert model.query("y", given={"age": 64.9})["b"] == 1
    for ages in [17.9, 18], ["[0, 18)", "[18, 65)"]:
        assert model.predict({"age": ages}, "y").tolist() == ["a", "b"]
    with pytest.raises(pf.DataError, match=r"'age' is 121.0 in row 1, outside its bins"):
        model.logpmf({"age": [1, 121]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": {"z": [1]}}, "states names no column: 'z'"),
        ({"states": {"x": [1]}}, "no state 2"),
        ({"states": {"x": [1, 1.0, 2]}}, "more than once"),
        ({"bins": {"x": [2, 1]}}, "rising edges"),
        ({"bins": {"x": 0}}, "at least 1"),
        ({"bins": {"word": 2}}, "'word' must hold numbers, but row 0 is 'a'"),
        ({"bins": {"x": 2}, "states": {"x": [1, 2]}}, "both"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(pf.DataError, match=message):
        pf.Dataset({"x": [1, 2], "word": ["a", "b"]}, **options)
