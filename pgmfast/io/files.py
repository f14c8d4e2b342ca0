"""Reading and writing model files, in the format that a path's suffix names."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from pgmfast._kernels.scanner import TextError
from pgmfast.core.errors import FormatError
from pgmfast.data.text import PathLike, read_text

T = TypeVar("T")

_MODULES = {"bif": "bif", "dsc": "bif", "uai": "uai"}


def read_model(path: PathLike, *, encoding: str | None = None) -> Any:
    """The model in a file."""
    name = os.fspath(path).lower().removesuffix(".gz").rpartition(".")[2]
    return _parsed(path, encoding, getattr(import_module(f"pgmfast.io.{_MODULES[name]}"), f"read_{name}"))


def read_evidence(path: PathLike) -> dict[int, int]:
    """``{variable: state}`` from a UAI evidence file, with or without a leading count of samples."""
    from pgmfast.io.uai import read_uai_evidence

    return _parsed(path, None, read_uai_evidence)


def _parsed(path: PathLike, encoding: str | None, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path, encoding))
    except TextError as error:
        message, line = error.args
        raise FormatError(message, path, line) from None
