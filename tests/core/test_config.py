import pytest

import pgmfast as pf
from pgmfast.core.config import check_memory
from pgmfast.core.progress import Progress


def test_settings_nest_and_are_restored():
    before = pf.get_config()
    with pf.config(n_threads=7, memory_limit="1.5 GiB"):
        with pf.config(memory_limit=1e6):
            assert pf.get_config()[:2] == (7, 10**6)
        assert pf.get_config().memory_limit == 3 * 2**29
    assert pf.get_config() == before


def test_a_lasting_setting_yields_to_a_scoped_one(monkeypatch):
    monkeypatch.setattr("pgmfast.core.config._lasting", {})
    pf.set_config(n_threads=5)
    with pf.config(n_threads=3):
        assert pf.get_config().n_threads == 3
    assert pf.get_config().n_threads == 5


@pytest.mark.parametrize("setting", [{"n_threads": 0}, {"n_threads": 1.5}, {"memory_limit": "lots"}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        pf.set_config(**setting)


def test_a_refusal_gives_the_size_and_the_way_out():
    with pf.config(memory_limit="1MB"), pytest.raises(pf.TooLargeError, match="2.5 GB.*1 MB.*or ask less"):
        check_memory(2.5e9, "This", "ask less")


@pytest.mark.parametrize("wanted", [True, False])
def test_progress_shows_only_when_wanted(wanted, capsys):
    with pf.config(progress=wanted), Progress("counting", 3) as progress:
        progress.advance()
    assert ("counting" in capsys.readouterr().err) == wanted
