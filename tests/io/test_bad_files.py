import gzip
import random
import re
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest

import pgmfast as pf
from oracles.dialects import DIALECTS
from oracles.files import AWKWARD_LABELS, random_network

STORED = Path(__file__).parent / "stored"

# The format, a piece of its sample and what replaces it, then the line and the cause that must be named.
FAULTS = [
    ("bif", "  (no, lo) 0.4, 0.6;\n", "", 8, "lacks the row for a=no, b=lo"),
    ("bif", "(no, lo)", "(yes, lo)", 12, r"\(yes, lo\) is repeated"),
    ("bif", "0.4, 0.6", "0.9, 0.9", 12, "a=no, b=lo sums to 1.8"),
    ("bif", "0.4, 0.6", "0.400, 0.590", 12, "sums to 0.99"),
    ("bif", "0.4, 0.6", "0.4, 0.5", 12, "sums to 0.9"),
    ("bif", "0.4, 0.6", "0, 0", 12, "sums to 0"),
    ("bif", "0.4, 0.6", "-0.4, 1.4", 12, "negative"),
    ("bif", "0.4, 0.6", "NaN, NaN", 12, "found 'NaN'"),
    ("bif", "0.4, 0.6", "0,4, 0,6", 12, "4 numbers for 2 states"),
    ("bif", "(no, lo)", "(no, low)", 12, "'b' has no state 'low'"),
    ("bif", "| a, b", "| a, z", 8, "'z', which is not declared"),
    ("bif", "variable b", "variable a", 4, "declared twice"),
    ("bif", "lo, mid, hi", "lo, lo, hi", 4, "more than once"),
    ("bif", "discrete [ 3 ]", "continuous", 4, "continuous"),
    ("bif", "[ 3 ]", "[ 4 ]", 4, "declares 4 states"),
    ("bif", "probability ( b ) { table 0.5, 0.3, 0.2; }", "", 4, "'b' is declared, but has no"),
    ("bif", "( b ) { table 0.5, 0.3, 0.2", "( a ) { table 0.5, 0.5", 7, "two tables"),
    ("bif", "( a ) { table", "( a | c ) { default", 6, "cycle"),
    ("bif", "0.45;\n}\n", "0.45;", 14, "the text ends"),
    ("dsc", "(1, 1)", "(1, 3)", 9, "no state '3'"),
    ("net", "discrete node b", "continuous node b", 3, "continuous"),
    ("net", "node c", "utility c", 5, "utility"),
    ("net", "data = (0.25 0.75)", "model_data = (Binomial (1, 0.75))", 6, "expressions"),
    ("net", " (1 0)", "", 8, "10 numbers, but needs 12"),
    ("net", "c | a b", "c | a a", 8, "parent twice"),
    ("dne", "node c {", "node c { kind = DECISION;", 8, "DECISION"),
    ("dne", "probs = (0.25)", 'equation = "p (a) = 1"', 5, "only an equation"),
    ("dne", "node c {", "node c { delays = (1, 0);", 8, "time delays"),
    ("xmlbif", 'TYPE="nature"><NAME>a', 'TYPE="decision"><NAME>a', 5, "decision"),
    ("xmlbif", "0.55 0.45", "0.55 0.55", 11, "sums to 1.1"),
    ("xmlbif", "</NETWORK>", "", 12, "mismatched tag"),
    ("xmlbif", "[ <!ELEMENT", '[ <!ENTITY x "y"> <!ELEMENT', 3, "entities"),
    ("xdsl", "noisymax", "noisyadder", 3, "noisyadder"),
    ("xdsl", "</nodes>", '</nodes><dynamic numslices="3"/>', 7, "dynamic"),
    ("uai", "12 0.1", "11 0.1", 8, "declares 11 entries"),
    ("uai", "3 0 1 2", "3 0 1 3", 5, "3 is not a whole number from 0 to 2"),
    ("uai", "0.3 0.2\n", "0.3", 10, "ends"),
    ("uai", "0.3 0.2\n", "0.3 0.2\n7", 11, "more numbers follow"),
    ("uai", "0.25", "-0.25", 9, "not negative"),
]


@pytest.mark.parametrize(("suffix", "old", "new", "line", "cause"), FAULTS)
def test_an_error_names_the_file_the_line_and_the_cause(read, suffix, old, new, line, cause):
    assert old in DIALECTS[suffix]
    with pytest.raises(pf.FormatError, match=f"model.{suffix}, line {line}: .*{cause}") as caught:
        read(suffix, DIALECTS[suffix].replace(old, new))
    assert caught.value.line == line


@pytest.mark.parametrize("suffix", [*DIALECTS, "json"])
def test_an_empty_file(read, suffix):
    with pytest.raises(pf.FormatError):
        read(suffix, "")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version is 2"),
        ('"pgmfast"', '"other"', "not a pgmfast model"),
        ("0.876543210988", "0.9", "sums to"),
        ('"parents": []', '"parents": [7]', "needs 4"),
        ("\n]", "", "line 10: not valid JSON"),
    ],
)
def test_faults_in_json(read, old, new, cause):
    with pytest.raises(pf.FormatError, match=cause):
        read("json", (STORED / "bayesian-v1.json").read_text().replace(old, new))


@pytest.mark.parametrize("text", ["2 1 0", "2\n1 0 1\n1 0 0", "2 0 1 0 0", "1 0.5 1", "1 -1 0", "x"])
def test_faults_in_evidence(tmp_path, text):
    (tmp_path / "a.evid").write_text(text)
    with pytest.raises(pf.FormatError, match="line"):
        pf.read_evidence(tmp_path / "a.evid")


def wide_default_table():
    names = [f"v{i}" for i in range(40)]
    text = "".join(f"variable {name} {{ type discrete [ 2 ] {{ a, b }}; }}\n" for name in names)
    return text + f"probability ( v0 | {', '.join(names[1:])} ) {{ default 0.5, 0.5; }}"


HUGE = {
    "default.bif": wide_default_table(),
    "states.bif": "variable a { type discrete [ 999999999999 ] { x, y }; }",
    "variables.uai": "MARKOV 1e12 2 2",
    "states.uai": "MARKOV 1 1000000000 0",
    "many-states.uai": "MARKOV 9 " + " ".join(str(10**6 - i) for i in range(9)) + " 0",
    "tables.uai": "MARKOV 1 2 1e15 1 0",
    "cells.uai": "MARKOV 3 1000000 1000000 1000000 1 3 0 1 2 1e18 1",
    "states.dne": "bnet n { node a { numstates = 999999999999; }; };",
    "deep.dne": "bnet n { visual v " + "{" * 10**5,
    "deep.net": "node a { states = (x); } potential (a) { data = " + "(" * 10**5,
    "deep.xmlbif": "<BIF>" + "<a>" * 10**5,
    "deep.json": "[" * 10**5,
    "lattice.json": (
        '{"format": "pgmfast", "version": 1, "type": "Ising", "shape": [1000000, 1000000], '
        '"periodic": [false, false], "couplings": [1, 1], "field": 0}'
    ),
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_declarations_are_refused_in_little_memory(read, name):
    with pytest.raises(pf.FormatError):
        read(name, "")  # imports the reader
    tracemalloc.start()
    with pytest.raises(pf.FormatError):
        read(name, HUGE[name])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_a_truncated_gzip_file(tmp_path):
    (tmp_path / "a.bif.gz").write_bytes(gzip.compress(DIALECTS["bif"].encode())[:-20])
    with pytest.raises(pf.FormatError, match="gzip"):
        pf.read_model(tmp_path / "a.bif.gz")


def mutated(text, rng):
    """The text with a few tokens dropped, repeated, swapped or replaced."""
    tokens = re.findall(r"[\w.]+|\s+|.", text)
    odd = ["0", "-1", "1e999", "99999999999", "null", "true", "[]", "{}", '""', "\0", "é", *'(){}[]"\\;,|<>']
    for _ in range(rng.randint(1, 3)):
        i, j = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        choices = [[], [tokens[j]], [rng.choice(odd)], [tokens[i], rng.choice(odd)], tokens[j : j + 9]]
        tokens[i : i + rng.choice([1, 1, 1, 5])] = rng.choice(choices) or [""]
    return "".join(tokens)


def fuzz(read, suffix, text, n_trials):
    rng = random.Random(0)
    for _ in range(n_trials):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.simplefilter("ignore", pf.DataWarning)
                model = read(suffix, mutated(text, rng))
        except pf.FormatError:
            continue
        for cpt in getattr(model, "cpts", []):
            np.testing.assert_allclose(cpt.values.sum(axis=-1), 1)


@pytest.mark.parametrize("suffix", DIALECTS)
def test_damaged_text_gives_a_model_or_a_format_error(read, suffix):
    fuzz(read, suffix, DIALECTS[suffix], 200)


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_damaged_json_gives_a_model_or_a_format_error(read, path):
    fuzz(read, "json", path.read_text(), 200)


def test_damaged_label_comments_give_a_model_or_a_format_error(read, tmp_path):
    pf.write_model(random_network(np.random.default_rng(0), 2, AWKWARD_LABELS), tmp_path / "a.bif")
    fuzz(read, "bif", (tmp_path / "a.bif").read_text(), 200)
