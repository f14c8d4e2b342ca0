import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pgmfast as pf
from pgmfast.cli import main

RAIN = pf.BayesianNetwork(
    [
        pf.CPT("rain", ["no", "yes"], [0.8, 0.2]),
        pf.CPT("wet", ["<5", ">=5"], [[1, 0], [0.25, 0.75]], parents=["rain"]),
    ]
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pf.write_model(RAIN, "rain.json")
    Path("pairs.csv").write_text("A,B\n0,0\n0,1\n1,1\n1,1\n1,\n1,\n")
    Path("days.csv").write_text("id,rain,wet\n007,,>=5\n008,no,\n009,yes,<5\n")


@pytest.fixture
def run(capsys):
    def output_of(line):
        assert main(line.split()) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in line else out

    return output_of


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_fit_uses_the_rows_with_blanks(run, stream):
    report = run(f"fit pairs.csv -o m.json --edges A->B --estimate ml --json {stream}")
    assert (report["rows"], report["edges"], report["converged"]) == (6, 1, True)
    assert report["log_likelihood"] == pytest.approx(-5.205379)
    assert pf.read_model("m.json").query("A")[1] == pytest.approx(2 / 3)


@pytest.mark.parametrize("graph", ["", "--search tree", "--structure rain.json"])
def test_fit_recovers_a_network_from_its_sample(run, graph):
    run("sample rain.json -n 5000 --seed 0 -o rows.csv.gz")
    assert "log likelihood" in run(f"fit rows.csv.gz -o m.bif {graph}")
    joint = pf.read_model("m.bif").query(["rain", "wet"]).values
    np.testing.assert_allclose(joint, [[0.8, 0], [0.05, 0.15]], atol=0.02)


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_fit_with_weights_bins_and_some_columns(run, stream):
    Path("ages.csv").write_text("name;age;n\na;5;3\nb;40;1\n")
    run(f"fit ages.csv -o m.json --columns age --weight n --bins age=0,18,99 --estimate ml {stream}")
    model = pf.read_model("m.json")
    assert (model.variables, model.query("age")[7]) == (("age",), 0.75)


def test_a_measured_column_needs_bins_and_a_saved_model_keeps_them(run, capsys):
    Path("heights.csv").write_text("height\n1.52\n1.61\n1.78\n1.93\n")
    assert main(["fit", "heights.csv", "-o", "m.bif"]) == 1
    assert "--bins" in capsys.readouterr().err
    run("fit heights.csv -o m.bif --bins height=2")
    run("fit heights.csv -o again.json --structure m.bif")
    assert pf.read_model("again.json").query("height")[1.9] == 0.5


def test_queries(run):
    assert run("query rain.json --given wet=>=5 --json") == {"rain": {"no": 0, "yes": 1}}
    assert run("query rain.json rain -g wet=<5").split()[-3:] == ["rain", "yes", "0.0588235"]
    np.testing.assert_allclose(
        run("query rain.json wet rain --joint --json")["values"], [[0.8, 0.05], [0, 0.15]]
    )
    assert run("query rain.json --mpe --json")["assignment"] == {"rain": "no", "wet": "<5"}
    assert run("query rain.json wet --method loopy --json")["wet"][">=5"] == pytest.approx(0.15)
    Path("e.evid").write_text("1 0 1")
    assert run("query rain.json --evidence e.evid --json") == {"wet": {"<5": 0.25, ">=5": 0.75}}


def test_impute_fills_blanks_and_keeps_other_columns(run):
    assert run("impute rain.json days.csv") == "id,rain,wet\n007,yes,>=5\n008,no,<5\n009,yes,<5\n"


def test_score_gives_the_total_and_each_row(run):
    expected = np.log([0.15, 0.8, 0.05])
    report = run("score rain.json days.csv -o scored.csv --json")
    assert (report["rows"], report["log_likelihood"]) == (3, pytest.approx(expected.sum()))
    rows = list(csv.DictReader(Path("scored.csv").read_text().splitlines()))
    assert {row["id"]: float(row["log_likelihood"]) for row in rows} == pytest.approx(
        dict(zip(["007", "008", "009"], expected))
    )


def test_an_impossible_row_is_counted_and_the_json_stays_strict(run):
    Path("odd.csv").write_text("rain,wet\nno,>=5\n")
    report = run("score rain.json odd.csv --json")
    assert (report["impossible_rows"], report["log_likelihood"]) == (1, None)


def test_sample_follows_the_evidence_and_the_seed(run):
    assert run("sample rain.json -n 2 --given wet=>=5") == "rain,wet\nyes,>=5\nyes,>=5\n"
    assert (
        run("sample rain.json --seed 1")
        == run("sample rain.json --seed 1")
        != run("sample rain.json --seed 2")
    )


def test_convert_and_show(run):
    run("convert rain.json rain.xdsl")
    assert run("show rain.xdsl --json")["edges"] == [["rain", "wet"]]
    assert run("show rain.xdsl").splitlines()[-1].split() == ["wet", "<5,", ">=5", "rain"]
    assert run("show rain.xdsl wet").splitlines()[-1].split() == ["yes", "0.25", "0.75"]


def test_show_draws(run):
    pytest.importorskip("matplotlib")
    run("show rain.json --given rain=yes -o rain.png")
    assert Path("rain.png").read_bytes().startswith(b"\x89PNG")


def test_labels_stay_text(run):
    pf.write_model(pf.BayesianNetwork([pf.CPT("x", ["=1+1", "\x1b[2J"], [1, 0])]), "odd.json")
    assert "\x1b" not in run("show odd.json") + run("query odd.json")
    assert run("sample odd.json -n 1") == "x\n'=1+1\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show absent.bif", "absent.bif: No such file"),
        ("show days.csv", "must end in"),
        ("query rain.json snow", "unknown variable 'snow'"),
        ("query rain.json --given rain=maybe", "its states are 'no', 'yes'"),
        ("query rain.json --given rain", "NAME=STATE"),
        ("query rain.json --given rain=no rain=yes", "both"),
        ("query rain.json --given rain=no wet=>=5", "zero|impossible"),
        ("fit pairs.csv -o m.json --edges A->B->A", "cycle"),
        ("fit pairs.csv -o m.json --latent 3", "NAME=NUMBER"),
        ("fit pairs.csv -o m.dne", "not written"),
        ("fit pairs.csv -o absent/m.json", "no folder"),
        ("impute rain.json days.csv -o ./days.csv", "also an input"),
        ("score rain.json d*.csv -o days.csv", "also an input"),
        ("convert rain.json rain.json", "also an input"),
        ("impute rain.json bad.csv -o pairs.csv", "no state 'hail'"),
        ("sample rain.json -n -1 -o rows.csv", "at least 0"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(capsys, line, cause):
    Path("bad.csv").write_text("rain,wet\nno,\nhail,\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) == 1
    out, err = capsys.readouterr()
    assert not out
    assert re.fullmatch(f"pgmfast: error: .*({cause}).*\n", err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_warning_is_one_line(capsys):
    assert main(["convert", "rain.json", "rain.uai"]) == 0
    assert re.fullmatch("pgmfast: warning: a UAI file has no labels.*\n", capsys.readouterr().err)


@pytest.mark.parametrize("command", ["", "fit", "query", "impute", "score", "sample", "convert", "show"])
def test_help_has_an_example_and_misuse_is_one_line(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"example:\n  pgmfast {command}" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "unwanted"), [("--help", "numpy"), ("query rain.json", "scipy|sklearn|pyarrow")]
)
def test_the_command_imports_only_what_it_needs(line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "pgmfast", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout
    assert not re.search(unwanted, done.stderr)


def test_rows_of_bare_separators_can_be_kept(run, capsys):
    Path("gaps.csv").write_text("rain,wet\nno,<5\n,\n")
    assert main(["impute", "rain.json", "gaps.csv"]) == 0
    assert "--empty-rows keep" in capsys.readouterr().err
    assert run("impute rain.json gaps.csv --empty-rows keep") == "rain,wet\nno,<5\nno,<5\n"
