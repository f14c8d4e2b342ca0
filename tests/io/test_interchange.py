"""Other libraries read what pgmfast writes, and pgmfast reads what they write."""

import shutil
import subprocess

import numpy as np
import pytest

import pgmfast as pf
from oracles.files import random_network

pytestmark = pytest.mark.filterwarnings("ignore:a UAI file has no labels")

LABELS = [
    "very low",
    "a,b",
    "<5",
    "65+",
    "50%",
    "[0, 1)",
    "a&b",
    "=x",
    "a//b",
    "table",
    "node",
    "data",
    0,
    1,
    2.5,
]


@pytest.fixture(params=["plain", "awkward"])
def network(request):
    rng = np.random.default_rng(5)
    plain = random_network(rng, 8)
    if request.param == "plain":
        return plain
    names = dict(zip(plain.variables, LABELS[::-2]))
    states = {
        name: [LABELS[i] for i in rng.permutation(15)[: len(own)]] for name, own in plain.states.items()
    }
    return pf.BayesianNetwork(
        pf.CPT(names[cpt.variable], states[cpt.variable], cpt.values, [names[p] for p in cpt.parents])
        for cpt in plain.cpts
    )


def save(network, path):
    """Write the file, and return the network under the names that another program will see."""
    pf.write_model(network, path)
    bare = path.with_stem("bare")
    bare.write_text(path.read_text().replace("pgmfast labels", ""))
    return pf.read_model(bare)


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_pyagrum(tmp_path, network, suffix):
    gum = pytest.importorskip("pyagrum")
    seen = save(network, tmp_path / f"a.{suffix}")
    loaded = gum.loadBN(str(tmp_path / f"a.{suffix}"))
    assert loaded.size() == len(seen.variables)
    for cpt in seen.cpts:
        assert loaded.variable(cpt.variable).labels() == cpt.states
        table = loaded.cpt(cpt.variable).reorganize([cpt.variable, *cpt.parents[::-1]])
        np.testing.assert_allclose(table.toarray(), cpt.values, atol=1e-7)


@pytest.mark.parametrize("suffix", ["xdsl", "uai"])
def test_pyagrum_reads_the_graph(tmp_path, network, suffix):
    """In these formats it takes the first parent to change fastest, unlike GeNIe and the UAI rules."""
    gum = pytest.importorskip("pyagrum")
    pf.write_model(network, tmp_path / f"a.{suffix}")
    loaded = gum.loadBN(str(tmp_path / f"a.{suffix}"))
    assert (loaded.size(), loaded.sizeArcs()) == (len(network.variables), len(network.edges))


def test_an_xdsl_file_from_pyagrum_warns(tmp_path):
    gum = pytest.importorskip("pyagrum")
    gum.saveBN(gum.fastBN("a->c<-b"), str(tmp_path / "a.xdsl"))
    with pytest.warns(pf.DataWarning, match="pyAgrum wrote"):
        pf.read_model(tmp_path / "a.xdsl")


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_files_that_pyagrum_writes(tmp_path, suffix):
    gum = pytest.importorskip("pyagrum")
    original = gum.fastBN("a{x|y}->c{u|v|w}<-b[4]")
    gum.saveBN(original, str(tmp_path / f"a.{suffix}"))
    cpt = pf.read_model(tmp_path / f"a.{suffix}").cpt("c")
    np.testing.assert_allclose(
        cpt.values, original.cpt("c").reorganize(["c", *cpt.parents[::-1]]).toarray(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("suffix", "name"), [("bif", "BIF"), ("xmlbif", "XMLBIF"), ("net", "NET"), ("xdsl", "XDSL")]
)
def test_pgmpy(tmp_path, network, suffix, name):
    formats = pytest.importorskip("pgmpy.readwrite")
    seen = save(network, tmp_path / f"a.{suffix}")
    if suffix == "net" and "very low" in sum(network.states.values(), ()):
        pytest.skip("pgmpy cuts a quoted state at a space or a comma")
    loaded = getattr(formats, f"{name}Reader")(str(tmp_path / f"a.{suffix}")).get_model()
    assert set(loaded.nodes) == set(seen.variables)
    for cpt in seen.cpts:
        theirs = loaded.get_cpds(cpt.variable)
        assert (theirs.variables[1:], theirs.state_names[cpt.variable]) == (
            list(cpt.parents),
            list(cpt.states),
        )
        np.testing.assert_allclose(np.moveaxis(theirs.values, 0, -1), cpt.values)


def test_pgmpy_reads_a_markov_network(tmp_path):
    formats = pytest.importorskip("pgmpy.readwrite")
    values = [[1e-12, 2, 3], [4, 5, 1e20]]
    pf.write_model(pf.MarkovNetwork([pf.Factor({0: [0, 1], 1: [0, 1, 2]}, values)]), tmp_path / "a.uai")
    assert formats.UAIReader(str(tmp_path / "a.uai")).get_model().factors[0].values.tolist() == values


R_SCRIPT = """
library(bnlearn)
for (kind in c("bif", "net", "dsc"))
  get(paste0("write.", kind))(paste0("back.", kind), get(paste0("read.", kind))(paste0("a.", kind)))
"""


def test_bnlearn_reads_and_writes_back(tmp_path, network):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(bnlearn)"], check=False).returncode
    ):
        pytest.skip("R's bnlearn is not installed")
    seen = {kind: save(network, tmp_path / f"a.{kind}") for kind in ("bif", "net", "dsc")}
    subprocess.run(["Rscript", "-e", R_SCRIPT], cwd=tmp_path, check=True)
    for kind, expected in seen.items():
        returned = pf.read_model(tmp_path / f"back.{kind}")
        for cpt in expected.cpts:
            assert returned.cpt(cpt.variable).parents == cpt.parents
            np.testing.assert_allclose(returned.cpt(cpt.variable).values, cpt.values, atol=1e-6)
