"""The manual's code, the examples and the docstrings all run, and the reference is current."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import pgmfast

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(pgmfast.__path__, "pgmfast.")]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@pytest.mark.filterwarnings("ignore::pgmfast.core.errors.PgmfastWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "manual"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        exec(compile(block, str(page), "exec"), namespace)
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", text, flags=re.M | re.S)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_an_example_runs(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_docstring_examples():
    names = [name for name in MODULES if "._kernels" not in name and not name.endswith("__main__")]
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = {name: doctest.testmod(importlib.import_module(name), optionflags=flags) for name in names}
    assert [name for name, result in results.items() if result.failed] == []


def test_the_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    assert reference == (ROOT / "docs" / "reference.md").read_text("utf-8"), "run `make reference`"


def test_the_demo_finds_the_graph_that_its_survey_came_from(capsys):
    from pgmfast import demo

    demo.main()
    found = re.findall(r"(\w+) -> (\w+)", capsys.readouterr().out)
    assert set(map(frozenset, found)) == set(map(frozenset, demo.clinic_network().edges))
