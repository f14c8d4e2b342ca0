"""What the text in a cell of a CSV file means: a blank, a number or a label."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from pgmfast.core.labels import Label

BLANK_WORDS = frozenset({"NA", "N/A", "NaN", "NULL", "?"})

# A leading zero marks a code such as 007, which stays text.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.\s])\d{3}(\1\d{3})*((?!\1)[,.]\d*)?")
_FORMULA = re.compile(r"'*[=+\-@].", re.DOTALL)


@dataclass(frozen=True)
class Spelling:
    """How a text file spells its cells."""

    blank_words: frozenset[str] = BLANK_WORDS
    decimal_comma: bool = False
    thousands: str = ""  # the comma or the point, if it is known to group digits; a space always may

    def is_blank(self, text: str) -> bool:
        return not text or text in self.blank_words

    def resembles_blank(self, text: str) -> bool:
        """Whether it is a blank word in another case, such as nan: a blank where it can be no state."""
        return text.lstrip("#").casefold() in map(str.casefold, self.blank_words)

    def standard(self, text: str) -> str:
        """A number's text with a decimal point, and with no marks between its thousands."""
        grouped = _GROUPED.fullmatch(text)
        if grouped and (grouped[1].isspace() or grouped[1] == self.thousands):
            text = text.replace(grouped[1], "")
        return text.replace(",", ".") if self.decimal_comma else text

    def number(self, text: str) -> int | float | None:
        """The number that a cell spells, if any. Whole numbers are integers."""
        if len(text) > 300 or not _NUMBER.fullmatch(text := self.standard(text)):
            return None
        if text.lstrip("+-").isdigit():
            return int(text)
        value = float(text)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value

    def labels(self, texts: list[str]) -> list[Label]:
        """The labels of a column's cleaned, non-blank cells: numbers if all are numbers, else the texts."""
        numbers: list[Label] = []
        for text in texts:
            if (number := self.number(text)) is not None:
                numbers.append(number)
            elif not self.resembles_blank(text):
                return list(texts)
        return numbers or list(texts)


def clean(cell: str) -> str:
    """A cell with composed accents, without stray spaces, and without the mark that `guard` puts on it."""
    text = cell.strip()
    text = text if text.isascii() else unicodedata.normalize("NFC", text)
    if text[:1] not in "\"'":
        return text
    if text[:1] == '"' == text[-1:] and cell[0] != '"':  # a space before the quote hid it from the parser
        text = text[1:-1].replace('""', '"').strip()
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def guard(text: str) -> str:
    """Text that a spreadsheet will not run as a formula: an apostrophe goes before one that looks like it."""
    core = text.strip()
    return "'" + core if _FORMULA.match(core) and not _NUMBER.fullmatch(core) else text
