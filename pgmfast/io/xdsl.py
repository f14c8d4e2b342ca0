"""GeNIe's XDSL, with its deterministic and noisy-MAX nodes."""

from collections.abc import Iterator
from html import escape

import numpy as np

from pgmfast._kernels.number_text import format_rows
from pgmfast._kernels.scanner import TextError
from pgmfast.core.errors import warn
from pgmfast.io.assembly import Draft, Table
from pgmfast.io.placing import node_places
from pgmfast.io.spelling import Rule, Spelling
from pgmfast.io.xml_tree import Element, parse_xml
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.cpt import Conditional
from pgmfast.models.noisy import NoisyMax

_IDENTIFIER = Rule(r"[A-Za-z]\w*")
_TITLE = Rule(".+")
_LARGEST_EXPANDED = 4096  # cells. Other libraries drop <noisymax> nodes, so small ones are written in full.


def read_xdsl(text: str) -> BayesianNetwork:
    root, draft = parse_xml(text), Draft(text)
    if root.tag != "smile":
        raise TextError(f"the root of an XDSL file is <smile>, not <{root.tag}>", root.line)
    for temporal in root.all("dynamic"):
        raise TextError("a dynamic network cannot be read; unroll it in GeNIe first", temporal.line)
    nodes = _nodes_in_order(root)
    for node in nodes:
        name = node.attribute("id")
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            message = f"{name!r} is a {node.tag} node; only cpt, deterministic and noisymax nodes can be read"
            raise TextError(message, node.line)
        draft.add_variable(name, [state.attribute("id") for state in node.all("state")], node.line)
    for node in nodes:
        name, parents = node.attribute("id"), _words(node, "parents")
        if node.tag == "cpt":
            draft.add_table(name, Table(parents, node.one("probabilities").numbers(), node.line))
        elif node.tag == "deterministic":
            draft.add_function(name, parents, _result_codes(node, draft), node.line)
        else:
            cells = _effects(node, draft.shape(name, parents, node.line))
            draft.add_table(name, Table(parents, cells, node.line, noisy=True))
    if _pictures_by(root, "aGrUM") and any(len(_words(node, "parents")) > 1 for node in nodes):
        warn(
            "pyAgrum wrote this XDSL file, and may list a node's parents in another order than its table has "
            "them: check the tables, or save the network as BIF"
        )
    return draft.network()


def _nodes_in_order(root: Element) -> list[Element]:
    """Nodes are listed parents first; a file of ours keeps the model's own order in its picture."""
    shown = [node for picture in _pictures_by(root, "pgmfast") for node in picture.children]
    rank = {node.attributes.get("id"): i for i, node in enumerate(shown)}
    return sorted(root.one("nodes").children, key=lambda node: rank.get(node.attribute("id"), len(rank)))


def _pictures_by(root: Element, program: str) -> list[Element]:
    pictures = (genie for extensions in root.all("extensions") for genie in extensions.all("genie"))
    return [picture for picture in pictures if picture.attributes.get("app", "").startswith(program)]


def _words(node: Element, tag: str) -> list[str]:
    return [word for element in node.all(tag) for word in element.text.split()]


def _result_codes(node: Element, draft: Draft) -> list[int]:
    name = node.attribute("id")
    codes = {state: code for code, state in enumerate(draft.states[name])}
    try:
        return [codes[result] for result in _words(node, "resultingstates")]
    except KeyError as unknown:
        raise TextError(f"{name!r} has no state {unknown}", node.line) from None


def _effects(node: Element, shape: list[int]) -> np.ndarray:
    """A noisy node's rows in the order of its parents' states; <strengths> gives the file's order."""
    *cards, width = shape
    cells, strengths = node.one("parameters").numbers(), _words(node, "strengths")
    if len(cells) != (sum(cards) + 1) * width:
        return cells  # to be refused with every other table of the wrong size
    order: list[int] = []
    for card in cards:
        start, codes = len(order), [str(code) for code in range(card)]
        ranked = strengths[start : start + card] if strengths else codes
        if sorted(ranked) != sorted(codes) or len(strengths) > sum(cards):
            message = f"the strengths of {node.attribute('id')!r} must list each parent's states once"
            raise TextError(message, node.line)
        order += [start + int(code) for code in ranked]
    return cells.reshape(-1, width)[np.argsort([*order, len(order)])].ravel()


def write_xdsl(network: BayesianNetwork) -> Iterator[str]:
    spelling = Spelling(network, _IDENTIFIER, _IDENTIFIER)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<smile version="1.0" id="unknown">\n<nodes>\n'
    for variable in network.topological_order():  # GeNIe needs parents first
        cpt = network.cpt(variable)
        tag, numbers = _numbers(cpt)
        yield f'  <{tag} id="{spelling.names[variable]}">\n'
        yield from (f'    <state id="{state}" />\n' for state in spelling.states[variable])
        if cpt.parents:
            yield f"    <parents>{' '.join(spelling.names[parent] for parent in cpt.parents)}</parents>\n"
        yield f"{numbers}  </{tag}>\n"
    yield '</nodes>\n<extensions>\n<genie version="1.0" app="pgmfast" name="unknown">\n'
    titles = _TITLE.spell(network.variables, "v")
    for name, title, (x, y) in zip(spelling.names.values(), titles, node_places(network)):
        yield (
            f'  <node id="{name}"><name>{escape(title)}</name><interior color="e5f6f7" />'
            '<outline color="000080" /><font color="000000" name="Arial" size="8" />'
            f"<position>{x} {y} {x + 100} {y + 40}</position></node>\n"
        )
    yield "</genie>\n</extensions>\n</smile>\n"
    yield from spelling.notes("<!--", " -->")


def _numbers(cpt: Conditional) -> tuple[str, str]:
    """A node's tag, and the elements that hold its numbers."""
    if isinstance(cpt, NoisyMax) and cpt.n_cells > _LARGEST_EXPANDED and cpt.order == cpt.states[::-1]:
        # GeNIe lists last each parent's state of no effect.
        effects = list(cpt.effects.values())
        if all(rows[:, -1].max() == 1 for rows in effects):
            orders = [np.argsort(rows[:, -1], kind="stable") for rows in effects]
            strengths = " ".join(map(str, np.concatenate(orders)))
            rows = np.vstack([*(rows[order] for rows, order in zip(effects, orders)), cpt.leak])
            return "noisymax", f"    <strengths>{strengths}</strengths>\n{_element('parameters', rows)}"
    return "cpt", _element("probabilities", cpt.values)


def _element(tag: str, values: np.ndarray) -> str:
    return f"    <{tag}>{format_rows(values.ravel(), values.size, ' ')[0]}</{tag}>\n"
