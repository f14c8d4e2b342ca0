"""``python -m pgmfast`` is the ``pgmfast`` command."""

from pgmfast.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
