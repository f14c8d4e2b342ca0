"""Keeps BLAS on the calling thread while pgmfast's own threads share the cores.

BLAS's idle threads spin. Between many small matrix products they then take the cores from the pool, and on a
busy machine each product waits a time slice for them.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limit = ExitStack()
_holders: set[object] = set()


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Also a decorator. The limit is the whole process's, so the last of any concurrent holders lifts it."""
    holder = object()
    try:
        with _lock:
            if not _holders:
                _limit.enter_context(_libraries().limit(limits=1))
            _holders.add(holder)
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()
