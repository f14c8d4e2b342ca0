"""Settings: threads, the memory limit and progress bars."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

from pgmfast.core.errors import TooLargeError
from pgmfast.core.options import as_count


class Config(NamedTuple):
    n_threads: int
    memory_limit: int
    progress: bool | None  # None: only on a terminal or in a notebook


_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}

_lasting: dict[str, Any] = {}
_scoped: ContextVar[dict[str, Any] | None] = ContextVar("pgmfast_config", default=None)


def get_config() -> Config:
    """The settings in force."""
    scoped = _scoped.get()
    return _defaults()._replace(**_lasting | (scoped or {})) if _lasting or scoped else _defaults()


def set_config(
    *, n_threads: int | None = None, memory_limit: float | str | None = None, progress: bool | None = None
) -> None:
    """Change settings for the whole process. `memory_limit` is in bytes, or text such as ``"4GB"``."""
    _lasting.update(_checked(n_threads, memory_limit, progress))


@contextmanager
def config(
    *, n_threads: int | None = None, memory_limit: float | str | None = None, progress: bool | None = None
) -> Iterator[None]:
    """Change settings inside a ``with`` block, for the thread that enters it."""
    token = _scoped.set((_scoped.get() or {}) | _checked(n_threads, memory_limit, progress))
    try:
        yield
    finally:
        _scoped.reset(token)


def check_memory(n_bytes: float, work: str, way_out: str = "") -> None:
    """Raise `TooLargeError` if `work` needs more than the memory limit. Call it before allocating."""
    if n_bytes > get_config().memory_limit:
        raise too_large(work, format_bytes(n_bytes), way_out)


def too_large(work: str, size: str, way_out: str) -> TooLargeError:
    return TooLargeError(
        f"{work} needs {size}, but the memory limit is {format_bytes(get_config().memory_limit)}. "
        f"Raise it with pgmfast.config(memory_limit=...){', or ' + way_out if way_out else ''}."
    )


def format_bytes(n_bytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes = min(n_bytes, 1e300) / 1000
    return f"{n_bytes:.3g} TB"


def _checked(
    n_threads: int | None, memory_limit: float | str | None, progress: bool | None
) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if n_threads is not None:
        changes["n_threads"] = as_count("n_threads", n_threads)
    if memory_limit is not None:
        size = re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmgt]i?|)b?\s*", str(memory_limit).lower())
        n_bytes = float(size[1]) * _UNITS[size[2]] if size else memory_limit
        if not isinstance(n_bytes, Real) or not n_bytes > 0:
            raise ValueError(f"memory_limit must be bytes, or text such as '4GB', not {memory_limit!r}")
        changes["memory_limit"] = int(min(float(n_bytes), 2**62))
    if progress is not None:
        changes["progress"] = bool(progress)
    return changes


@cache
def _defaults() -> Config:
    """The cores that this process may use, and half of its memory, container limits included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**33
    for limit in _container_limit("memory.max") + _container_limit("memory/memory.limit_in_bytes"):
        memory = min(memory, limit)
    quota = _container_limit("cpu.max") or (
        _container_limit("cpu/cpu.cfs_quota_us") + _container_limit("cpu/cpu.cfs_period_us")
    )
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, -(-quota[0] // quota[1]))
    # Process pools, joblib's among them, tell their workers their share of the cores this way.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdecimal() and int(share) > 0:
        cores = min(cores, int(share))
    return Config(cores, memory // 2, None)


def _container_limit(name: str) -> list[int]:
    """The numbers in a control-group file; none where it is absent or says "max"."""
    with suppress(OSError, ValueError), open(f"/sys/fs/cgroup/{name}") as file:
        return [int(word) for word in file.read().split()]
    return []
