import numpy as np
import pytest

import pgmfast as pf
from oracles.dialects import BIF, DIALECTS, XDSL, A, B, C


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("suffix", DIALECTS)
def test_every_dialect_gives_the_same_tables(read, suffix, line_end):
    network = read(suffix, "\ufeff" + DIALECTS[suffix].replace("\n", line_end))
    assert [cpt.values.tolist() for cpt in network.cpts] == [A, B, C]
    if suffix != "uai":
        assert dict(network.states) == {"a": ("yes", "no"), "b": ("lo", "mid", "hi"), "c": ("on", "off")}
        assert network.cpt("c").parents == ("a", "b")


def test_the_last_variable_of_a_uai_scope_changes_fastest(read):
    text = "BAYES 3 2 2 2 3 1 0 1 1 3 0 1 2 2 .5 .5 2 .5 .5 8 .1 .9 .2 .8 .3 .7 .4 .6"
    assert read("uai", text).cpt(2)[0, 1, 0] == 0.2


@pytest.mark.parametrize(
    ("text", "reason", "z"),
    [
        ("BAYES 1 2 1 1 0 2 0.5 1.5", "not normalised", 2),
        ("BAYES 2 2 3 1 1 0 2 0.5 0.5", "exactly one scope", 3),
        ("BAYES 2 2 2 2 2 0 1 2 1 0 4 1 0 0 1 4 1 0 0 1", "cycle", 2),
    ],
)
def test_a_bayes_file_that_is_no_network_loads_as_factors(read, text, reason, z):
    with pytest.warns(pf.DataWarning, match=reason):
        network = read("uai", text)
    assert network.log_partition() == pytest.approx(np.log(z))


@pytest.mark.parametrize("row", ["0.4999, 0.3, 0.2", "0.33, 0.33, 0.33", "0.12, 0.12, 0.75"])
def test_rounded_rows_are_renormalised(read, row):
    numbers = np.array(row.split(","), dtype=float)
    np.testing.assert_allclose(
        read("bif", BIF.replace("0.5, 0.3, 0.2", row)).cpt("b").values, numbers / numbers.sum()
    )


def test_names_and_states_with_spaces_or_signs_need_no_quotes(read):
    network = read(
        "bif",
        BIF.replace(" a ", " an x ")
        .replace(" a,", " an x,")
        .replace("mid", "very low")
        .replace("hi", ">=7.5]"),
    )
    assert network.cpt("c").parents == ("an x", "b")
    assert network.cpt("c")["no", "very low", "on"] == 0.55


def test_more_states_listed_than_declared_warns(read):
    with pytest.warns(pf.DataWarning, match="declares 2 states, but lists 3"):
        assert len(read("bif", BIF.replace("[ 3 ]", "[ 2 ]")).states["b"]) == 3


def test_noisy_max_rows_follow_their_strengths(read):
    node = """<noisymax id="d"><state id="big"/><state id="small"/><state id="none"/><parents>b</parents>
        <strengths>1 2 0</strengths>
        <parameters>0.6 0.4 0  0.1 0.2 0.7  0 0 1  0 0.5 0.5</parameters></noisymax>"""
    table = read("xdsl", XDSL.replace("</nodes>", node + "</nodes>")).cpt("d").values
    np.testing.assert_allclose(table, [[0, 0.5, 0.5], [0.6, 0.4, 0], [0.1, 0.55, 0.35]])


def test_deterministic_nodes(read):
    node = """<deterministic id="d"><state id="x"/><state id="y"/><parents>b</parents>
        <resultingstates>y x y</resultingstates></deterministic>"""
    genie = read("xdsl", XDSL.replace("</nodes>", node + "</nodes>"))
    netica = read(
        "dne",
        """bnet n { node b { numstates = 3; probs = (0.5, 0.3, 0.2); };
        node d { states = (x, y); parents = (b); functable = (y, #0, y); };
        node e { discrete = FALSE; levels = (0, 1, 2); parents = (b); functable = (1.5, 0.5, 2); }; };""",
    )
    for cpt in (genie.cpt("d"), netica.cpt("d"), netica.cpt("e")):
        assert cpt.values.tolist() == [[0, 1], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("dne", "bnet n { node x { discrete = FALSE; levels = (0, 2.5, INFINITY); probs = (0.2, 0.8); }; };"),
        (
            "net",
            'node x { states = ("" ""); subtype = interval; state_values = (0 2.5 infinity); }'
            " potential (x) { data = (0.2 0.8); }",
        ),
    ],
)
def test_intervals_become_bins(read, suffix, text):
    cpt = read(suffix, text).cpt("x")
    assert (cpt.states[0], cpt.states.edges, cpt[100]) == ("0 to 2.5", (0, 2.5, np.inf), 0.8)


def test_a_netica_caption_is_no_variable_but_a_constant_with_a_value_is_refused(tmp_path):
    text = """bnet n {
        node NOTE1 { kind = CONSTANT; discrete = FALSE; parents = (); title = "Draft (2)"; %s };
        node x { states = (a, b); probs = (0.2, 0.8); };
    };"""
    (path := tmp_path / "n.dne").write_text(text % "")
    with pytest.warns(pf.DataWarning, match="'NOTE1'"):
        assert pf.read_model(path).variables == ("x",)
    path.write_text(text % "value = 1.5;")
    with pytest.raises(pf.FormatError, match="line 2: 'NOTE1' is a CONSTANT"):
        pf.read_model(path)
