"""From what was typed to the library's arguments."""

import os
from argparse import Namespace
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import pgmfast as pf


def check_output(output: str | None, inputs: Iterable[str | None]) -> None:
    """Refuse, before any work, an output that cannot be made or that is one of the inputs."""
    if output is None:
        return
    if not os.path.isdir(folder := os.path.dirname(output) or "."):
        raise ValueError(f"{output}: there is no folder {folder}")
    if os.path.isdir(output):
        raise ValueError(f"{output} is a folder")
    if os.path.exists(output) and any(path and os.path.samefile(path, output) for path in inputs):
        raise ValueError(f"{output} is also an input; choose another name for the output")


def labelled_model(path: str) -> Any:
    """A file's model, as one that answers by label."""
    model = pf.read_model(path)
    return model if isinstance(model, pf.BayesianNetwork | pf.MarkovNetwork) else model.to_markov_network()


def reading_options(options: Namespace) -> dict[str, Any]:
    return {
        "missing": options.missing,
        "encoding": options.encoding,
        "separator": "\t" if options.separator == r"\t" else options.separator,
        "decimal": options.decimal,
        "empty_rows": options.empty_rows,
        "header": not options.no_header,
    }


def evidence(options: Namespace, model: Any) -> dict[Any, Any]:
    """The observations, under the model's own labels."""
    observed: list[tuple[Any, Any]] = [_observation(text, model) for text in options.given or []]
    for variable, code in pf.read_evidence(options.evidence).items() if options.evidence else ():
        if variable >= len(model.variables) or code >= len(model.states[model.variables[variable]]):
            raise ValueError(f"{options.evidence}: the model has no variable {variable} with a state {code}")
        observed.append((name := model.variables[variable], model.states[name][code]))
    given: dict[Any, Any] = {}
    for name, state in observed:
        if given.setdefault(name, state) != state:
            raise ValueError(f"{name!r} is given as both {given[name]!r} and {state!r}")
    return given


def _observation(text: str, model: Any) -> tuple[Any, Any]:
    """Names and states may hold "=" too, as in ``CO2=>=7.5``: cut where the left is a variable."""
    cuts = [(text[:i], text[i + 1 :]) for i, character in enumerate(text) if character == "="]
    if not cuts:
        raise ValueError(f"--given takes NAME=STATE, not {text!r}; name the variables to query before it")
    name, state = next((cut for cut in cuts if model.variables.find(cut[0]) is not None), cuts[0])
    name = model.variables[model.variables.position(name)]
    return name, model.states[name][model.states[name].code(state, name)]


def edges(texts: list[str]) -> list[tuple[str, str]]:
    """``a->b``, or a chain such as ``a->b->c``."""
    chains = [[name.strip() for name in text.split("->")] for text in texts]
    for text, chain in zip(texts, chains):
        if len(chain) < 2 or not all(chain):
            raise ValueError(f"--edges takes 'PARENT->CHILD' in quotes, not {text!r}")
    return [edge for chain in chains for edge in pairwise(chain)]


def numbers_by_name(texts: list[str] | None, option: str) -> dict[str, Any] | None:
    """``name=3`` as a count, and ``name=0,1.5,4`` as a list of numbers."""
    found: dict[str, Any] = {}
    for text in texts or []:
        name, _, numbers = text.rpartition("=")
        try:
            found[name] = [float(number) for number in numbers.split(",")] if "," in numbers else int(numbers)
        except ValueError:
            name = ""
        if not name:
            raise ValueError(f"{option} takes NAME=NUMBER, not {text!r}")
    return found or None
