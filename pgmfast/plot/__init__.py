"""Pictures, with Matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

from importlib.util import find_spec
from typing import Any

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__ and find_spec("matplotlib") is None:
        raise ImportError("pictures need Matplotlib: pip install matplotlib")
    return _load(name)
