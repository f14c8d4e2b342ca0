"""The errors and warnings that pgmfast raises."""

import os
import sys
import warnings
from collections.abc import Iterable
from itertools import islice

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class DataError(ValueError):
    """A table, a label or a piece of evidence cannot be used as given."""


class ModelError(ValueError):
    """A model, a graph or an option is not valid."""


class FormatError(ValueError):
    """A file cannot be read, or a model cannot be written in the format asked for."""

    def __init__(self, message: str, file: str | os.PathLike[str] | None = None, line: int | None = None):
        super().__init__(message, file, line)
        self.message, self.file, self.line = message, file, line

    def __str__(self) -> str:
        place = [os.fspath(self.file)] if self.file is not None else []
        place += [f"line {self.line}"] if self.line is not None else []
        return f"{', '.join(place)}: {self.message}" if place else self.message


class ImpossibleEvidenceError(ValueError):
    """The evidence has probability zero, so nothing can be conditioned on it."""

    row: int | None = None  # its position in the table, for a batch call


class TooLargeError(MemoryError):
    """The work would pass the memory limit. Raised before anything is allocated."""


class PgmfastWarning(UserWarning):
    """The base of pgmfast's warnings."""


class DataWarning(PgmfastWarning):
    """The data were read in a way worth checking, or say too little about the model."""


class ConvergenceWarning(PgmfastWarning):
    """An iteration stopped early, or an approximate result cannot be trusted."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line of the user's code that called into pgmfast."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], limit: int = 20) -> str:
    """Items for a message, cut short after `limit`."""
    shown = [repr(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit] + ["..."] * (len(shown) > limit))
