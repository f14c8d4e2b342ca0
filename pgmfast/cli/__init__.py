"""The ``pgmfast`` command. Nothing heavy is imported until a command needs it."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pgmfast.cli.arguments import build_parser
from pgmfast.core.config import config

_OPTIONS = {
    "bins": "--bins NAME=5",
    "missing": "--missing",
    "separator": "--separator",
    "encoding": "--encoding",
    "empty_rows": "--empty-rows keep",
    "columns": "--columns",
    "header": "--no-header",
    "memory_limit": "--memory-limit",
    "method": "--method",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 0, 1 for an error, or 130 after Ctrl-C."""
    options = build_parser().parse_args(argv)
    try:
        from pgmfast.cli import commands

        settings = config(
            n_threads=options.threads, memory_limit=options.memory_limit, progress=options.progress
        )
        with settings, warnings.catch_warnings(), _unwinding_when_terminated():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            getattr(commands, options.command)(options)
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader, such as `head`, has had enough; Python must not flush again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, MemoryError, OSError, ImportError) as error:
        _tell("error", _cause(error))
        return 1
    return 0


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _tell(kind: str, message: object) -> None:
    """One line. Where the library's advice names an argument, add the option that stands for it."""
    text = " ".join(str(message).splitlines())
    options = [option for argument, option in _OPTIONS.items() if f"{argument}=" in text]
    hint = f" (on the command line: {', '.join(options)})" if options else ""
    print(f"pgmfast: {kind}: {text}{hint}", file=sys.stderr)


@contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """Turn `kill` into an exit, so that a half-written temporary file is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
