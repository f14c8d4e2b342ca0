import pickle

import numpy as np
import pytest

import pgmfast as pf
from pgmfast.core.labels import States, as_states


@pytest.mark.parametrize(
    ("states", "label", "position"),
    [
        ([1, 0], 1.0, 0),
        ([1, 0], np.int8(0), 1),
        (["1", "0"], 0, 1),
        (["01", "1"], 1, 1),
        ([1, 0], "0", 1),
        (["FALSE", "TRUE"], True, 1),
        (["True", "TRUE"], False, None),
        (["Yes", "No"], "no", 1),
        (["Z\u00fcrich"], "Zu\u0308rich", 0),
        (["Aa", "AA"], "aa", None),
        (["Aa", "AA"], "AA", 1),
        (["a", "b"], 0, None),
        (["a", "b"], ["a"], None),
    ],
)
def test_a_label_finds_its_state(states, label, position):
    assert States(states).find(label) == position


def test_labels_equal_the_list_or_tuple_that_they_came_from():
    cpt = pf.CPT("wet", ["no", "yes"], [[0.9, 0.1], [0.2, 0.8]], ["rain"])
    assert cpt.states == ["no", "yes"] == cpt.states == ("no", "yes") != cpt.parents == ["rain"]
    assert cpt.states != ["yes", "no"]
    assert hash(cpt.states) == hash(("no", "yes"))


def test_numbers_find_their_bin_also_after_pickling():
    states = pickle.loads(pickle.dumps(States(["low", "high"], edges=[0, 1, 2])))
    assert [states.find(x) for x in (-0.1, 0, 0.99, 1, 2, 2.1, "high")] == [None, 0, 0, 1, 1, None, 1]


@pytest.mark.parametrize("labels", ["ab", [], [1, 1.0], ["a", None], [[1], [2]], {"a", "b"}])
def test_bad_states_are_refused_by_name(labels):
    with pytest.raises(pf.ModelError, match="'pain'"):
        as_states(labels, "pain")
