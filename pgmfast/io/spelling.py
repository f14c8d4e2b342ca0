"""Names that a format allows, for any label.

A label that the format cannot spell gets a legal stand-in, which is what other programs see. A comment at the
end of the file holds the real label, so that the file reads back exactly.
"""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmfast._kernels.scanner import TextError
from pgmfast.core.labels import Label, States
from pgmfast.io.label_values import from_json, states_from_json, states_to_json, to_json

if TYPE_CHECKING:
    from pgmfast.models.bayesian_network import BayesianNetwork

IDENTIFIER = r"[A-Za-z_]\w*"

_NOTE = " pgmfast labels: "
_NOTE_LINE = re.compile(rf"(?://|%|<!--){_NOTE}(.*)")
# Parsers that search the whole text must find no comment marks or keywords of theirs in a note.
_RISKY = re.compile(r"-(?<=--)|/| (?=\w)")
_compact_json = json.JSONEncoder(separators=(",", ":")).encode
_SIGNS = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "+": "plus", "%": "pct"}


class Rule:
    """What a format allows in one place: text that matches `pattern` in ASCII mode and is not `reserved`."""

    def __init__(self, pattern: str, reserved: Sequence[str] = ()):
        self._matches, self._reserved = re.compile(pattern, re.ASCII).fullmatch, frozenset(reserved)

    def allows(self, text: str) -> bool:
        legal = self._matches(text) and text not in self._reserved
        return bool(legal) and text.isprintable() and text == text.strip()

    def spell(self, labels: Sequence[Label], prefix: str) -> list[str]:
        """Distinct legal texts, in which every label that is legal already stays as it is."""
        texts = [str(label) for label in labels]
        kept = {text: i for i, text in enumerate(texts) if self.allows(text)}
        taken = set(kept)
        for i, text in enumerate(texts) if len(kept) < len(texts) else ():
            if kept.get(text) != i:
                texts[i] = next(name for name in self._stand_ins(text, prefix, i) if name not in taken)
                taken.add(texts[i])
        return texts

    def _stand_ins(self, text: str, prefix: str, position: int) -> Iterator[str]:
        for sign, word in _SIGNS.items():
            text = text.replace(sign, f" {word} ")
        text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", re.sub(r"(?<!\w)-(?=\d)", "minus ", text)))
        stem = next(
            filter(self.allows, [stem, stem and f"{stem}_", f"{prefix}_{stem}", f"{prefix}_{position}"])
        )
        yield stem
        yield from (f"{stem}_{number}" for number in count(position + 1))


class Spelling:
    """A network as one format will write it. Its lists have an entry for each variable, in order.

    Making a `CPT` of each variable would take longer than writing most tables does.
    """

    def __init__(self, network: BayesianNetwork, name_rule: Rule, state_rule: Rule):
        self._network = network
        self.names = name_rule.spell(network.variables, "v")
        spell = cache(state_rule.spell)  # a large network repeats a few lists of states many times
        self.states = [spell(tuple(map(str, own)), "s") for own in network.states.values()]
        self.parents: list[list[int]] = [[] for _ in self.names]
        position = {variable: i for i, variable in enumerate(network.variables)}
        for parent, child in network.edges:
            self.parents[position[child]].append(position[parent])
        is_plain = network.graph.n_factors == len(self.names)  # a large noisy node is held as a chain
        self._starts = network.graph.table_starts.tolist() if is_plain else None

    def cells(self, node: int) -> np.ndarray:
        """A variable's table, flat, with its own state changing fastest."""
        if self._starts is None:
            return self._network.cpt(self._network.variables[node]).values.ravel()
        return self._network.potentials.values[self._starts[node] : self._starts[node + 1]]

    def parent_names(self, node: int) -> list[str]:
        return [self.names[parent] for parent in self.parents[node]]

    def parent_cards(self, node: int) -> list[int]:
        return [len(self.states[parent]) for parent in self.parents[node]]

    def notes(self, opening: str, closing: str = "") -> Iterator[str]:
        """A comment line for each variable that its spelling alone would not restore."""
        for (variable, states), name, spelt in zip(self._network.states.items(), self.names, self.states):
            if name != variable or spelt != list(states) or states.edges:
                note = {"id": name, "ids": spelt, "name": to_json(variable), **states_to_json(states)}
                yield f"{opening}{_NOTE}{_RISKY.sub(_escaped, _compact_json(note))}{closing}\n"


def restored(text: str, spelt: dict[str, States]) -> dict[Any, States]:
    """The real labels of the variables in `spelt`, from the notes in a file's `text`.

    A note is ignored if somebody has since changed its variable's states, or renamed it.
    """
    if _NOTE not in text:
        return spelt
    real: dict[str, tuple[Label, States]] = {}
    shared: dict[str, States] = {}
    for line, content in enumerate(text.splitlines(), 1):
        if _NOTE in content and (note := _NOTE_LINE.fullmatch(content.strip().removesuffix(" -->"))):
            try:
                record = json.loads(note[1])
                name, key = from_json(record["name"]), repr((record["states"], record.get("edges")))
                states = shared[key] = shared.get(key) or states_from_json(record, name)
                if spelt.get(record["id"]) == tuple(record["ids"]) and len(states) == len(record["ids"]):
                    real[record["id"]] = name, states
            except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
                raise TextError(f"the comment that holds labels is damaged: {error}", line) from None
    labelled = dict(real.get(name, (name, states)) for name, states in spelt.items())
    if len(labelled) < len(spelt):
        raise TextError("the comments that hold labels give two variables the same name", line)
    return labelled


def _escaped(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"
