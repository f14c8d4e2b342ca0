"""Netica's DNET text format, for reading."""

from math import prod
from typing import Any

import numpy as np

from pgmfast._kernels.scanner import Scanner, TextError
from pgmfast.core.errors import listing, warn
from pgmfast.core.labels import States
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.fields import FieldReaders, bins, number_list
from pgmfast.io.limits import MAX_STATES
from pgmfast.models.bayesian_network import BayesianNetwork

_FIELDS: FieldReaders = {
    **dict.fromkeys(("kind", "discrete", "numstates", "equation"), Scanner.label),
    **dict.fromkeys(("title", "value"), Scanner.label_list),
    **dict.fromkeys(
        ("states", "statetitles", "levels", "parents", "functable", "delays"), Scanner.label_list
    ),
    "probs": number_list,
}


def read_dne(text: str) -> BayesianNetwork:
    scanner, draft = Scanner(text, "{}(),;=", "//"), Draft(text)
    nodes = _nodes(scanner)
    notes = [name for name, fields, _ in nodes if _is_note(fields)]
    nodes = [node for node in nodes if not _is_note(node[1])]
    for name, fields, line in nodes:
        _declare(draft, name, fields, line)
    for name, fields, line in nodes:
        parents = fields.get("parents", [])
        if "probs" in fields:
            cells = _with_last_state(fields["probs"], draft.shape(name, parents, line))
            draft.add_table(name, Table(parents, cells, line))
        elif "functable" in fields:
            draft.add_function(name, parents, _results(draft.states[name], fields), line)
        elif "equation" in fields:
            raise TextError(f"{name!r} has only an equation; use Equation to Table in Netica first", line)
    network = draft.network()
    if notes:
        warn(f"{listing(notes)}: text on Netica's canvas is not a variable, and was left out")
    return network


def _is_note(fields: dict[str, Any]) -> bool:
    """Netica saves a caption as a constant node with a title, and with no states, value or links."""
    is_text = "title" in fields and fields.keys() <= {"kind", "title", "discrete", "parents"}
    return is_text and fields.get("kind") == "CONSTANT" and not fields.get("parents")


def _nodes(scanner: Scanner) -> list[tuple[str, dict[str, Any], int]]:
    """Each node's name, fields and line. ``define node`` makes a class, whose fields others inherit."""
    nodes = []
    classes: dict[str, dict[str, Any]] = {}
    scanner.expect("bnet")
    scanner.label()
    scanner.expect("{")
    while not scanner.accept("}"):
        line, is_class = scanner.line, scanner.accept("define")
        if not scanner.accept("node"):
            scanner.skip_statement()
            continue
        name = scanner.label()
        fields: dict[str, Any] = {}
        if scanner.accept("("):
            for base in scanner.labels():
                if base not in classes:
                    raise TextError(f"{name!r} inherits from {base!r}, which is not defined", line)
                fields |= classes[base]
            scanner.expect(")")
        classes[name] = fields | scanner.fields(_FIELDS)
        if not is_class:
            nodes.append((name, classes[name], line))
    scanner.accept(";")
    if scanner.peek():
        raise scanner.unexpected("the end of the file after its one bnet")
    return nodes


def _declare(draft: Draft, name: str, fields: dict[str, Any], line: int) -> None:
    if (kind := fields.get("kind", "NATURE")) != "NATURE":
        raise TextError(
            f"{name!r} is a {kind} node; only NATURE nodes can be read, "
            "each with a table (probs or functable) rather than an equation",
            line,
        )
    if any(delay != "0" for delay in fields.get("delays", [])):
        raise TextError(f"{name!r} has links with time delays; use Expand Time in Netica first", line)
    levels = fields.get("levels", [])
    values, edges = bins(levels, line) if fields.get("discrete") == "FALSE" else (levels, [])
    labels = fields.get("states") or fields.get("statetitles") or values
    if not labels:
        count = fields.get("numstates", "")
        if not (count.isdecimal() and len(count) < 9 and int(count) <= MAX_STATES):
            raise TextError(f"{name!r} needs states, levels, or a numstates of at most {MAX_STATES}", line)
        draft.spend(int(count), name, line)
        labels = [str(code) for code in range(int(count))]
    draft.add_variable(name, labels, line, edges)


def _with_last_state(cells: np.ndarray, shape: list[int]) -> np.ndarray:
    """Older files leave out each row's last probability."""
    n_rows, width = prod(shape[:-1]), shape[-1]
    if width == 1 or len(cells) != n_rows * (width - 1):
        return cells
    rows = cells.reshape(n_rows, width - 1)
    last = rows[:, -1:].copy()
    with np.errstate(all="ignore"):  # a row of huge numbers is refused later
        last["value"] = np.maximum(1 - rows["value"].sum(axis=1, keepdims=True), 0)
    return np.hstack([rows, last]).ravel()


def _results(states: States, fields: dict[str, Any]) -> list[str]:
    """A deterministic node's results are state names, positions such as #0, or numeric values."""
    names = {f"#{code}": state for code, state in enumerate(states)}
    if not states.edges:
        names |= dict(zip(fields.get("levels", []), states))
    return [names.get(result, result) for result in fields["functable"]]
