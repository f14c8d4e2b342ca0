"""A progress bar that appears only when work turns out to be long."""

import sys
import time
from typing import Any, Self

from pgmfast.core.config import get_config

_DELAY_SECONDS = 1.0


class Progress:
    """Use as a context manager, and call `advance` after each step."""

    def __init__(self, description: str, total: int | None = None, unit: str = "step"):
        self._options = {"desc": description, "total": total, "unit": unit, "leave": False}
        self._steps = 0
        self._bar: Any = None
        wanted = get_config().progress
        watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        delay = 0 if wanted else _DELAY_SECONDS if wanted is None and watched else float("inf")
        self._due = time.monotonic() + delay

    def advance(self, steps: int = 1, note: str = "") -> None:
        if self._bar is None:
            if time.monotonic() < self._due:
                self._steps += steps
                return
            from tqdm.auto import tqdm  # slow to import, and most calls end before it is needed

            self._bar = tqdm(initial=self._steps, **self._options)
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
