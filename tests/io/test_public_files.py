"""Files made by other people's programs."""

import re

import numpy as np
import pytest

import pgmfast as pf
from oracles.files import assert_same_model, joint_table

pytestmark = pytest.mark.filterwarnings("ignore::pgmfast.DataWarning")

DEFECTIVE = {
    "repository_carpo.bif": "line 495: 'N117' is declared, but has no probability table",
    "lagt_repeated_rows.dsc": r"line 500: the row \(0, 0\) is repeated",
    "netica_equation.dne": "line 91: 'A1' is a CONSTANT node",
    "javabayes_old_asia.xmlbif": "line 1: .*XML",
}
DECLARATIONS = r"^\s*(?:variable|node) |<VARIABLE[ >]|<(?:cpt|noisymax|deterministic) "


@pytest.mark.parametrize("kind", ["bif", "dne", "dsc", "net", "xdsl", "xmlbif"])
def test_each_file_loads_with_all_its_nodes_or_is_refused_for_its_fault(public_data, round_trip, kind):
    for path in sorted((public_data / "formats" / kind).iterdir()):
        if path.name in DEFECTIVE:
            with pytest.raises(pf.FormatError, match=DEFECTIVE[path.name]):
                pf.read_model(path)
            continue
        network = pf.read_model(path)
        assert len(network.variables) == len(re.findall(DECLARATIONS, path.read_text("latin1"), re.M))
        assert_same_model(round_trip(network, "net" if kind == "dne" else kind), network)


@pytest.mark.parametrize(
    ("name", "n_variables", "n_edges", "n_parameters"),
    [
        ("alarm", 37, 46, 509),
        ("child", 20, 25, 230),
        ("barley", 48, 84, 114005),
        ("munin", 1041, 1397, 80592),
    ],
)
def test_standard_networks_have_their_published_sizes(public_data, name, n_variables, n_edges, n_parameters):
    network = pf.read_model(public_data / "networks" / f"{name}.bif.gz")
    assert (len(network.variables), len(network.edges), network.n_parameters) == (
        n_variables,
        n_edges,
        n_parameters,
    )


@pytest.mark.parametrize(
    "name",
    [
        *["bif/javabayes_asia.bif", "net/hugin_chest_clinic.net"],
        *[
            "xdsl/genie_asia_diagnosis.xdsl",
            "dsc/bnlearn_asia.dsc",
            "dne/chest_clinic.dne",
            "dne/old_asia.dne",
        ],
        *["uai/agrum_asia.uai", "uai/merlin_chest_clinic.uai"],
    ],
)
def test_asia_is_one_distribution_whatever_its_names_and_order(public_data, name):
    expected = joint_table(pf.read_model(public_data / "networks/asia.bif.gz"))
    actual = joint_table(pf.read_model(public_data / "formats" / name))
    np.testing.assert_allclose(np.sort(actual, axis=None), np.sort(expected, axis=None), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "twin", "tolerance"),
    [
        ("dsc/causaliq_alarm.dsc", "networks/alarm.bif.gz", 1e-7),
        ("xmlbif/samiam_alarm.xmlbif", "networks/alarm.bif.gz", 1e-7),
        ("net/bnlearn_child.net", "networks/child.bif.gz", 1e-7),
        ("net/pigs_8bit.net", "formats/bif/repository_pigs_utf8.bif", 0),
        ("dsc/bnlearn_sachs.dsc", "networks/sachs.bif.gz", 1e-7),
        ("dne/lagt_expected.dne", "formats/dsc/lagt_expected.dsc", 1e-6),
        ("dne/old_hailfinder25.dne", "formats/bif/javabayes_hailfinder25.bif", 1e-6),
        ("xdsl/genie_hepar2.xdsl", "networks/hepar2.bif.gz", 1e-6),
        ("xdsl/genie_noisyor_cancer.xdsl", "formats/xdsl/genie_noisyor_cancer_cpt.xdsl", 1e-12),
    ],
)
def test_twins_in_other_formats_have_the_same_tables(public_data, name, twin, tolerance):
    network, other = pf.read_model(public_data / "formats" / name), pf.read_model(public_data / twin)
    assert len(network.variables) == len(other.variables)
    for cpt in network.cpts:
        theirs = other.cpt(cpt.variable).to_factor()
        axes = [theirs.variables.position(variable) for variable in (*cpt.parents, cpt.variable)]
        np.testing.assert_allclose(
            cpt.values, theirs.values.transpose(axes), atol=tolerance, err_msg=cpt.variable
        )


def test_genies_alarm_shares_tables_with_hugins(public_data):
    """They are different editions, whose other tables differ."""
    path = public_data / "formats/xdsl/genie_alarm.xdsl"
    ids = {name: id for id, name in re.findall(r'<node id="(\w+)">\s*<name>(\w+)', path.read_text())}
    genie, hugin = pf.read_model(path), pf.read_model(public_data / "formats/net/hugin_alarm.net")
    for name in ("StrokeVolume", "VentLung", "MinVol", "HRBP", "HREKG", "BP"):
        cpt, twin = hugin.cpt(name), genie.cpt(ids[name.upper()])
        axes = [twin.parents.index(ids[parent.upper()]) for parent in cpt.parents]
        np.testing.assert_allclose(twin.values.transpose([*axes, len(axes)]), cpt.values, atol=1e-6)


@pytest.mark.parametrize("name", ["chest_clinic", "netica_airid_levels", "netica_camml", "netica_threat"])
def test_marginals_match_the_beliefs_that_netica_stored(public_data, name):
    path = public_data / "formats/dne" / f"{name}.dne"
    marginals = pf.read_model(path).marginals()
    stored = re.findall(r"^node (\w+) (?:(?!^node ).)*?belief = \((.*?)\)", path.read_text(), re.M | re.S)
    assert len(stored) >= 7
    for variable, belief in stored:
        np.testing.assert_allclose(marginals[variable].values, np.array(belief.split(","), float), atol=1e-6)


def test_uai_instances_have_their_listed_sizes(public_data):
    for record in (public_data / "uai/index.csv").read_text().splitlines()[1:]:
        name, _, n_variables, _, n_factors, n_observed = record.split(",")[:6]
        network = pf.read_model(public_data / "uai" / f"{name}.uai")
        assert (len(network.variables), network.graph.n_factors) == (int(n_variables), int(n_factors))
        if int(n_observed):
            assert len(pf.read_evidence(public_data / "uai" / f"{name}.uai.evid")) == int(n_observed)
