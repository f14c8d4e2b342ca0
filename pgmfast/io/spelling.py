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

from pgmfast._kernels.scanner import TextError
from pgmfast.core.labels import Label, States
from pgmfast.io.label_values import from_json, states_from_json, states_to_json, to_json

if TYPE_CHECKING:
    from pgmfast.models.bayesian_network import BayesianNetwork

IDENTIFIER = r"[A-Za-z_]\w*"

_NOTE = " pgmfast labels: "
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
    """A network's variables and states as one format will write them."""

    def __init__(self, network: BayesianNetwork, name_rule: Rule, state_rule: Rule):
        self._network = network
        self.names = dict(zip(network.variables, name_rule.spell(network.variables, "v")))
        spell = cache(state_rule.spell)  # a large network repeats a few lists of states many times
        self.states = {name: spell(tuple(map(str, own)), "s") for name, own in network.states.items()}

    def notes(self, opening: str, closing: str = "") -> Iterator[str]:
        """A comment line for each variable that its spelling alone would not restore."""
        for variable, states in self._network.states.items():
            name, spelt = self.names[variable], self.states[variable]
            if name != variable or spelt != list(states) or states.edges:
                note = {"id": name, "ids": spelt, "name": to_json(variable), **states_to_json(states)}
                # Parsers that search the whole text must find no comment marks or keywords of theirs here.
                text = re.sub(r"(?<=-)-|/| (?=\w)", _escaped, json.dumps(note, separators=(",", ":")))
                yield f"{opening}{_NOTE}{text}{closing}\n"


def restored(text: str, spelt: dict[str, States]) -> dict[Any, States]:
    """The real labels of the variables in `spelt`, from the notes in a file's `text`.

    A note is ignored if somebody has since changed its variable's states, or renamed it.
    """
    if _NOTE not in text:
        return spelt
    real: dict[str, tuple[Label, States]] = {}
    for line, content in enumerate(text.splitlines(), 1):
        if note := re.fullmatch(rf"\s*(?://|%|<!--){_NOTE}(.*?)(?: -->)?\s*", content):
            try:
                record = json.loads(note[1])
                states = states_from_json(record, name := from_json(record["name"]))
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
