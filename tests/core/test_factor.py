import pickle

import numpy as np
import pytest

import pgmfast as pf


@pytest.fixture
def factor():
    return pf.Factor({"a": ["lo", "hi"], "b": [2, 1, 0]}, [[1, 2, 3], [4, 5, 6]])


def test_entries_are_found_by_label_never_by_position(factor):
    assert factor["lo", 0] == factor["lo", "0"] == factor[{"b": 0.0, "a": "lo"}] == 3
    assert factor.argmax() == ("hi", 0)
    assert dict(factor.items())["hi", 2] == factor.to_pandas()["hi", 2] == 4
    with pytest.raises(pf.DataError, match="its states are 'lo', 'hi'"):
        factor[0, 0]
    with pytest.raises(pf.DataError, match="one label for each of 'a', 'b'"):
        factor["lo"]


def test_tuples_can_be_names_and_labels():
    factor = pf.Factor({(0, 1): [(1, 2), (3, 4)]}, [0.25, 0.75])
    assert factor[3, 4] == factor[((3, 4),)] == factor.marginal((0, 1))[3, 4] == 0.75
    assert list(factor.to_pandas().index) == [(1, 2), (3, 4)]


def test_algebra_follows_labels(factor):
    other = pf.Factor({"c": [0, 1], "b": [0, 1, 2]}, [[1, 10, 100], [0, 0, 0]])
    product = factor * other
    assert product.variables == ("a", "b", "c")
    assert product["hi", 2, 0] == 400
    assert product.marginal(["c", "a"]).values.tolist() == [[123, 456], [0, 0]]
    assert factor.reduce({"b": 1}).normalize().values.tolist() == [2 / 7, 5 / 7]
    assert factor.reduce({"b": 1, "a": "hi"})[()] == 5


def test_logarithms_of_any_size_stay_exact():
    factor = pf.Factor.from_log({"a": [0, 1, 2]}, [5000, 5001, -np.inf])
    assert (factor * factor).log_values.tolist() == [10000, 10002, -np.inf]
    assert factor.normalize()[1] == pytest.approx(1 / (1 + np.exp(-1)))
    assert pickle.loads(pickle.dumps(factor)) == factor
    tiny = pf.Factor({"a": [0, 1]}, [1e-200, 2e-200])
    assert (tiny * tiny).normalize()[1] == pytest.approx(0.8)


def test_a_factor_owns_its_values_and_cannot_be_changed():
    source = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    factor = pf.Factor({"a": [0, 1], "b": [0, 1, 2]}, source)
    source[:] = 0
    for held in (factor, pickle.loads(pickle.dumps(factor))):
        assert np.asarray(held).tolist() == [[0, 1, 2], [3, 4, 5]]
        assert not held.values.flags.writeable
    with pytest.raises(AttributeError):
        factor.values = source


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, -1], r"-1.0 at \{'a': 'y'\}"),
        ([np.nan, 1], r"nan at \{'a': 'x'\}"),
        ([1, np.inf], "finite"),
        ([1, 2, 3], r"shape \(3,\), but its states need \(2,\)"),
        (["1", "2"], "real numbers"),
        ([1, [2, 3]], "rectangular"),
    ],
)
def test_bad_tables_are_refused(values, message):
    with pytest.raises(pf.ModelError, match=message):
        pf.Factor({"a": ["x", "y"]}, values)


def test_reprs_are_short_and_keep_labels_as_text():
    factor = pf.Factor({"<b>": ["<script>", *range(999)]}, np.ones(1000))
    assert len(repr(factor).splitlines()) < 30
    assert "&lt;script&gt;" in factor._repr_html_()
    assert "<b>" not in factor._repr_html_()
