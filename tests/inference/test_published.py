"""The standard networks and the UAI competition's instances."""

import csv
import math

import numpy as np
import pytest

import pgmfast as pf
from pgmfast.data.encoding import encode

NETWORKS = (
    "alarm andes asia barley cancer child diabetes earthquake hailfinder hepar2 insurance link mildew munin "
    "munin1 munin2 munin3 munin4 pathfinder pigs sachs survey water win95pts"
)


@pytest.mark.parametrize("name", NETWORKS.split())
def test_marginals_fit_in_4_gb_and_agree_with_forward_samples(public_data, name):
    network, n = pf.read_model(public_data / "networks" / f"{name}.bif.gz"), 20_000
    with pf.config(memory_limit="4GB"):
        marginals = network.marginals()
    for variable, codes in zip(network.variables, encode(network.sample(n, rng=0)).rows().columns):
        expected = n * marginals[variable].values
        assert (abs(np.bincount(codes, minlength=len(expected)) - expected) < 5 * expected**0.5 + 4).all()


def test_uai_instances_match_their_published_answers(public_data):
    with open(public_data / "uai" / "index.csv") as index:
        instances = [row for row in csv.DictReader(index) if row["published_MAR"]]
    for instance in instances:
        if instance["name"] in ("Grids_15", "Grids_18"):  # 2 GB each
            continue
        path = public_data / "uai" / f"{instance['name']}.uai"
        model, given = pf.read_model(path), pf.read_evidence(f"{path}.evid")
        if printed := instance["published_log10_PR"] or instance["computed_log10_PR"]:
            last_digit = 10.0 ** -len(printed.partition(".")[2])
            assert model.log_partition(given) / math.log(10) == pytest.approx(
                float(printed), abs=0.6 * last_digit
            )
        if instance["name"] == "relational_3":  # see the next test
            continue
        published = iter(map(float, path.with_suffix(".uai.MAR").read_text().split()[2:]))
        marginals = model.marginals(given)
        for variable in model.variables:
            expected = [next(published) for _ in range(int(next(published)))]
            if variable not in given:
                np.testing.assert_allclose(marginals[variable].values, expected, atol=1e-5, err_msg=path.name)


def test_relational_instance_matches_enumeration(public_data):
    """Its published marginals are not those of its model, which falls into parts of ten variables."""
    model, axes = pf.read_model(public_data / "uai" / "relational_3.uai"), list(range(10))
    joint = np.ones([2] * 10)
    for factor in model.factors:
        if factor.variables[0] % 100 == 0:
            joint = np.einsum(joint, axes, factor.values, [v // 100 for v in factor.variables], axes)
    np.testing.assert_allclose(model.query(list(range(0, 1000, 100))).values, joint / joint.sum())


def test_the_widest_pedigree_reaches_its_published_optimum(public_data):
    model = pf.read_model(public_data / "uai" / "pedigree9.uai")
    assert -model.mpe().log_score == pytest.approx(282.997, abs=1e-3)
