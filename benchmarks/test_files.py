"""Reading and writing networks, beside pyAgrum. Both sides start from the same file on disk."""

import gzip

import numpy as np
import pytest

import pgmfast as pf

gum = pytest.importorskip("pyagrum")

LARGE = [
    *["andes", "barley", "diabetes", "link", "mildew", "munin", "munin1"],
    *["munin2", "munin3", "munin4", "pathfinder", "pigs", "water", "hailfinder", "hepar2", "win95pts"],
]
OTHER_FORMATS = ["net", "bifxml", "xdsl", "uai"]

pytestmark = pytest.mark.filterwarnings("ignore:a UAI file has no labels")


def readable_bif(public_data, tmp_path, name):
    """The network unpacked; where pyAgrum refuses its states' names, written again with legal ones."""
    packed, path = public_data / "networks" / f"{name}.bif.gz", tmp_path / f"{name}.bif"
    path.write_bytes(gzip.decompress(packed.read_bytes()))
    try:
        gum.loadBN(str(path))
    except gum.GumException:
        pf.write_model(pf.read_model(packed), path)
    return path


def assert_same_numbers(ours, theirs):
    """Sorted, since pyAgrum arranges the cells of XDSL and UAI tables in its own way."""
    their_cells = np.concatenate([theirs.cpt(node).toarray().ravel() for node in theirs.nodes()])
    np.testing.assert_allclose(np.sort(ours.potentials.values), np.sort(their_cells), atol=1e-3)


@pytest.mark.parametrize("name", LARGE)
def test_read_bif(race, public_data, tmp_path, name):
    path = readable_bif(public_data, tmp_path, name)
    ours, theirs = race(
        f"Read {name}, BIF", lambda: pf.read_model(path), "pyAgrum", lambda: gum.loadBN(str(path)), target=3
    )
    assert_same_numbers(ours, theirs)


@pytest.mark.parametrize("suffix", OTHER_FORMATS)
@pytest.mark.parametrize("name", ["barley", "munin"])
def test_read_other_formats(race, public_data, tmp_path, name, suffix):
    path = tmp_path / f"{name}.{suffix}"
    pf.write_model(pf.read_model(public_data / "networks" / f"{name}.bif.gz"), path)
    work = f"Read {name}, {suffix.upper()}"
    ours, theirs = race(work, lambda: pf.read_model(path), "pyAgrum", lambda: gum.loadBN(str(path)), target=3)
    assert_same_numbers(ours, theirs)


@pytest.mark.parametrize("name", ["barley", "munin"])
def test_write_bif(race, public_data, tmp_path, name):
    path, first, second = readable_bif(public_data, tmp_path, name), tmp_path / "a.bif", tmp_path / "b.bif"
    ours, theirs = pf.read_model(path), gum.loadBN(str(path))
    race(
        f"Write {name}, BIF",
        lambda: pf.write_model(ours, first),
        "pyAgrum",
        lambda: gum.saveBN(theirs, str(second)),
        target=2,
    )
    np.testing.assert_allclose(pf.read_model(first).potentials.values, ours.potentials.values)
    assert_same_numbers(pf.read_model(second), theirs)
