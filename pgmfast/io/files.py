"""Reading and writing model files, in the format that a path's suffix names."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from pgmfast._kernels.scanner import TextError
from pgmfast.core.errors import FormatError, ModelError
from pgmfast.core.labels import Label
from pgmfast.core.options import check_choice
from pgmfast.data.atomic import replacing
from pgmfast.data.text import PathLike, is_packed, read_text
from pgmfast.models.bayesian_network import BayesianNetwork
from pgmfast.models.markov_network import MarkovNetwork

if TYPE_CHECKING:
    from pgmfast.models.ising import Ising

T = TypeVar("T")

# Each format's module, which has read_<format> and, if it can be written, write_<format>.
_FORMATS = {
    "bif": "bif",
    "xmlbif": "xmlbif",
    "net": "net",
    "xdsl": "xdsl",
    "dsc": "bif",
    "dne": "dne",
    "uai": "uai",
    "json": "json_format",
}
_OTHER_SUFFIXES = {"xml": "xmlbif", "bifxml": "xmlbif", "dnet": "dne"}


def read_model(path: PathLike, *, format: str | None = None, encoding: str | None = None) -> Any:
    """The `BayesianNetwork`, `MarkovNetwork` or `Ising` model in a file.

    The suffix, before any ``.gz``, names the format: ``.bif``, ``.xmlbif`` or ``.xml``, ``.net``, ``.xdsl``,
    ``.dsc``, ``.dne``, ``.uai`` or ``.json``; `format` (such as ``"bif"``) overrides it. A UAI file's
    variables and states are 0, 1, ... A file that cannot be read in full raises `FormatError`, with the line
    and the cause.
    """
    name, module = _format(path, format)
    return _parsed(path, encoding, getattr(module, f"read_{name}"))


def write_model(
    model: BayesianNetwork | MarkovNetwork | Ising, path: PathLike, *, format: str | None = None
) -> None:
    """Save a model in full precision, in any format of `read_model` but ``.dne``.

    ``.json`` holds every model exactly. ``.uai`` holds every model but no labels, and warns when it drops
    some. The rest hold Bayesian networks: a label that the format does not allow gets a legal stand-in, and
    a comment from which `read_model` restores it. The file appears whole or not at all.
    """
    from pgmfast.models.ising import Ising

    name, write = find_writer(path, format)
    if not isinstance(model, BayesianNetwork | MarkovNetwork | Ising):
        hint = "; pass its model_" if hasattr(model, "model_") else ""
        raise TypeError(
            f"write_model saves a BayesianNetwork, MarkovNetwork or Ising, not {type(model)}{hint}"
        )
    if name not in ("json", "uai") and not isinstance(model, BayesianNetwork):
        raise FormatError(f"{name} files hold only Bayesian networks; use .json or .uai", path)
    if name == "uai" and isinstance(model, Ising):
        model = model.to_markov_network()
    _save(path, write(model))


def read_evidence(path: PathLike) -> dict[int, int]:
    """``{variable: state}`` from a UAI evidence file, with or without a leading count of samples."""
    from pgmfast.io.uai import read_uai_evidence

    return _parsed(path, None, read_uai_evidence)


def write_evidence(
    given: Mapping[Any, Label],
    path: PathLike,
    *,
    model: BayesianNetwork | MarkovNetwork | None = None,
    sample_count: bool = False,
) -> None:
    """Save ``{variable: state}`` as a UAI evidence file.

    The file holds positions: with `model`, labels are turned into them. `sample_count` asks for the older
    layout, which starts with the number of samples.
    """
    from pgmfast.io.uai import write_uai_evidence

    if model is not None:
        names = {model.variables[model.variables.position(name)]: label for name, label in given.items()}
        given = {model.variables.position(v): model.states[v].code(label, v) for v, label in names.items()}
    _save(path, write_uai_evidence(given, sample_count))


def find_writer(path: PathLike, format: str | None = None) -> tuple[str, Callable[[Any], Iterable[str]]]:
    """The format for `path`, and the function that spells a model in it."""
    name, module = _format(path, format)
    if not hasattr(module, f"write_{name}"):
        raise FormatError(f"{name} files can be read but not written; use .net or .dsc", path)
    return name, getattr(module, f"write_{name}")


def _suffix_format(path: PathLike) -> str:
    suffix = os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1][1:]
    if suffix not in _FORMATS | _OTHER_SUFFIXES:
        known = " ".join(f".{name}" for name in _FORMATS | _OTHER_SUFFIXES)
        raise FormatError(f"the name of a model file must end in one of {known}, or in that and .gz", path)
    return _OTHER_SUFFIXES.get(suffix, suffix)


def _format(path: PathLike, name: str | None) -> tuple[str, ModuleType]:
    name = name or _suffix_format(path)
    check_choice("format", name, _FORMATS)
    return name, import_module(f"pgmfast.io.{_FORMATS[name]}")


def _parsed(path: PathLike, encoding: str | None, parse: Callable[[str], T]) -> T:
    try:
        return parse(read_text(path, encoding))
    except TextError as error:
        message, line = error.args
        raise FormatError(message, path, line) from None
    except ModelError as error:
        raise FormatError(str(error), path) from None


def _save(path: PathLike, pieces: Iterable[str]) -> None:
    try:
        with (
            replacing(path) as raw,
            gzip.GzipFile("", "wb", 3, raw, 0) if is_packed(path) else nullcontext(raw) as file,
        ):
            # A lone surrogate can occur only inside a JSON string, where this escape is the right one.
            file.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)
    except FormatError as error:
        raise FormatError(error.message, path) from None
