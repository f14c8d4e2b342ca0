"""Compiled hot loops. They trust their arguments: callers validate first.

Arithmetic kernels exist once per instruction set, under ``isa/``. Putting the chosen folder on this
package's path makes ``from pgmfast._kernels import counting`` load the right one.
"""

import os

from pgmfast._kernels import cpu

_VARIANTS = os.path.join(__path__[0], "isa")

AVAILABLE = [name for name in cpu.supported() if os.path.isdir(os.path.join(_VARIANTS, name))]
INSTRUCTION_SET = os.environ.get("PGMFAST_ISA") or AVAILABLE[-1]
if INSTRUCTION_SET not in AVAILABLE:
    raise ImportError(f"PGMFAST_ISA={INSTRUCTION_SET} cannot run here; choose one of {', '.join(AVAILABLE)}")

__path__.append(os.path.join(_VARIANTS, INSTRUCTION_SET))
