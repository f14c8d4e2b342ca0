"""GeNIe's XDSL, with its deterministic and noisy-MAX nodes."""

from collections.abc import Iterator
from html import escape
from math import prod
from xml.etree.ElementTree import Element

import numpy as np

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import TextError
from pgmfast.core.errors import warn
from pgmfast.core.graph import topological_order
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.placing import node_places
from pgmfast.io.spelling import Rule, Spelling
from pgmfast.io.xml_tree import Document, read_xml, text_of
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.cpt import Conditional
from pgmfast.models.noisy import NoisyMax

_IDENTIFIER = Rule(r"[A-Za-z]\w*")
_TITLE = Rule(".+")
_LARGEST_EXPANDED = 4096  # cells. Other libraries drop <noisymax> nodes, so small ones are written in full.


def read_xdsl(text: str) -> BayesianNetwork:
    return read_xml(text, "smile", lambda document: _network(document, Draft(text)))


def _network(document: Document, draft: Draft) -> BayesianNetwork:
    if (temporal := document.root.find("dynamic")) is not None:
        raise document.error("a dynamic network cannot be read; unroll it in GeNIe first", temporal)
    nodes = [
        (document.attribute(node, "id"), node, document.line(node)) for node in _nodes_in_order(document)
    ]
    for name, node, line in nodes:
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            message = f"{name!r} is a {node.tag} node; only cpt, deterministic and noisymax nodes can be read"
            raise TextError(message, line)
        draft.add_variable(name, [document.attribute(state, "id") for state in node.findall("state")], line)
    for name, node, line in nodes:
        parents = _words(node, "parents")
        if node.tag == "cpt":
            draft.add_table(name, Table(parents, document.numbers(node, "probabilities"), line))
        elif node.tag == "deterministic":
            draft.add_function(name, parents, _words(node, "resultingstates"), line)
        else:
            shape = draft.shape(name, parents, line)
            draft.spend(shape[-1] ** 2 * sum(shape), name, line)  # its chain of small tables
            cells = _effects(document, node, shape)
            draft.add_table(name, Table(parents, cells, line, noisy=True))
    network = draft.network()
    if _pictures_by(document, "aGrUM") and any(len(network.parents(name)) > 1 for name in network.variables):
        warn(
            "pyAgrum wrote this XDSL file, and may list a node's parents in another order than its table has "
            "them: check the tables, or save the network as BIF"
        )
    return network


def _nodes_in_order(document: Document) -> list[Element]:
    """Nodes are listed parents first; a file of ours keeps the model's own order in its picture."""
    shown = [node for picture in _pictures_by(document, "pgmfast") for node in picture]
    rank = {node.get("id"): i for i, node in enumerate(shown)}
    return sorted(document.one(document.root, "nodes"), key=lambda node: rank.get(node.get("id"), len(rank)))


def _pictures_by(document: Document, program: str) -> list[Element]:
    pictures = document.root.iterfind("extensions/genie")
    return [picture for picture in pictures if picture.get("app", "").startswith(program)]


def _words(node: Element, tag: str) -> list[str]:
    return " ".join(map(text_of, node.findall(tag))).split()


def _effects(document: Document, node: Element, shape: list[int]) -> np.ndarray:
    """A noisy node's rows in the order of its parents' states; <strengths> gives the file's order."""
    *cards, width = shape
    cells, strengths = document.numbers(node, "parameters"), _words(node, "strengths")
    if len(cells) != (sum(cards) + 1) * width:
        return cells  # to be refused with every other table of the wrong size
    order: list[int] = []
    for card in cards:
        start, codes = len(order), [str(code) for code in range(card)]
        ranked = strengths[start : start + card] if strengths else codes
        if sorted(ranked) != sorted(codes) or len(strengths) > sum(cards):
            raise document.error(
                f"the strengths of {node.get('id')!r} must list each parent's states once", node
            )
        order += [start + int(code) for code in ranked]
    return cells.reshape(-1, width)[np.argsort([*order, len(order)])].ravel()


def write_xdsl(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _IDENTIFIER, _IDENTIFIER)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<smile version="1.0" id="unknown">\n<nodes>\n'
    for node in topological_order(spelling.parents):  # GeNIe needs parents first
        is_large = prod(spelling.parent_cards(node)) * len(spelling.states[node]) > _LARGEST_EXPANDED
        noisy = _noisy_elements(network.cpt(network.variables[node])) if is_large else None
        tag, numbers = (
            ("noisymax", noisy) if noisy else ("cpt", _element("probabilities", spelling.cells(node)))
        )
        states = "".join([f'    <state id="{state}" />\n' for state in spelling.states[node]])
        parents = " ".join(spelling.parent_names(node))
        parents = parents and f"    <parents>{parents}</parents>\n"
        yield f'  <{tag} id="{spelling.names[node]}">\n{states}{parents}{numbers}  </{tag}>\n'
    yield '</nodes>\n<extensions>\n<genie version="1.0" app="pgmfast" name="unknown">\n'
    titles = _TITLE.spell(network.variables, "v")
    for name, title, (x, y) in zip(spelling.names, titles, node_places(spelling.parents)):
        yield (
            f'  <node id="{name}"><name>{escape(title)}</name><interior color="e5f6f7" />'
            '<outline color="000080" /><font color="000000" name="Arial" size="8" />'
            f"<position>{x} {y} {x + 100} {y + 40}</position></node>\n"
        )
    yield "</genie>\n</extensions>\n</smile>\n"
    yield from spelling.notes("<!--", " -->")


def _noisy_elements(cpt: Conditional) -> str | None:
    """The elements that hold a noisy node's numbers, if it is of the kind that GeNIe has."""
    if not isinstance(cpt, NoisyMax) or cpt.order != cpt.states[::-1]:
        return None
    effects = list(cpt.effects.values())
    if not all(rows[:, -1].max() == 1 for rows in effects):
        return None
    orders = [np.argsort(rows[:, -1], kind="stable") for rows in effects]  # the state of no effect comes last
    strengths = " ".join(map(str, np.concatenate(orders)))
    rows = np.vstack([*(rows[order] for rows, order in zip(effects, orders)), cpt.leak])
    return f"    <strengths>{strengths}</strengths>\n{_element('parameters', rows)}"


def _element(tag: str, values: np.ndarray) -> str:
    return f"    <{tag}>{format_rows(values.ravel(), values.size, ' ')[0]}</{tag}>\n"
