"""Compiles the Cython kernels; the package's metadata is in pyproject.toml.

A kernel whose first line is ``# instruction sets: all`` is translated to C once and compiled once per
instruction set, into ``pgmfast/_kernels/isa/<name>/``. Three variables help while developing:

PGMFAST_KERNELS   build only these kernels (names separated by spaces)
PGMFAST_ISA       build only this instruction set
PGMFAST_SANITIZE  turn on bounds checks and the address and undefined-behaviour sanitizers
"""

import os
import platform
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "pgmfast._kernels"
KERNELS = Path("pgmfast/_kernels")
GENERATED = Path("build/generated")
SANITIZE = bool(os.environ.get("PGMFAST_SANITIZE"))
JOBS = os.cpu_count() or 1

AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [f"-mavx512{part}" for part in ("f", "dq", "bw", "vl", "vbmi", "vpopcntdq")]
INSTRUCTION_SETS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64") and not sysconfig.get_platform().endswith("arm64"):
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": [*AVX2, *AVX512, "-mprefer-vector-width=512"]}
if only := os.environ.get("PGMFAST_ISA"):
    INSTRUCTION_SETS = {only: INSTRUCTION_SETS[only]}

# Loops with comparisons vectorise only under -fno-trapping-math, and sqrt only under -fno-math-errno.
# Neither changes a result, as -ffast-math would.
FLAGS = ["-O3", "-g0", "-fno-trapping-math", "-fno-math-errno", "-Wno-psabi"]
SANITIZERS = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if SANITIZE else []


def extension(name, sources, flags=(), depends=()):
    return Extension(
        f"{PACKAGE}.{name}",
        sources,
        include_dirs=["csrc"],
        depends=[*depends, *map(str, Path("csrc").glob("*.h"))],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        extra_compile_args=[*FLAGS, *flags, *SANITIZERS],
        extra_link_args=SANITIZERS,
    )


def per_instruction_set(name, c_file):
    """The kernel's variants. Each compiles a one-line file of its own, so object files do not collide."""
    for isa, flags in INSTRUCTION_SETS.items():
        shim = GENERATED / f"{name}_{isa}.c"
        if not shim.exists():
            shim.write_text(f'#include "{Path(c_file).relative_to(GENERATED).as_posix()}"\n')
        yield extension(f"isa.{isa}.{name}", [str(shim)], flags, [c_file])


def extensions():
    wanted = os.environ.get("PGMFAST_KERNELS", "").split()
    sources = [path for path in sorted(KERNELS.glob("*.pyx")) if not wanted or path.stem in wanted]
    vectorised = {
        path.stem for path in sources if path.read_text("utf-8").startswith("# instruction sets: all")
    }
    translated = cythonize(
        [extension("_cython", []), *(extension(path.stem, [str(path)]) for path in sources)],
        build_dir=str(GENERATED),
        nthreads=JOBS if len(sources) > 8 else 0,
        shared_utility_qualified_name=f"{PACKAGE}._cython",  # one copy of the memoryview code
        compiler_directives={
            "language_level": 3,
            "boundscheck": SANITIZE,
            "initializedcheck": SANITIZE,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "show_performance_hints": not SANITIZE,
        },
    )
    for module in translated:
        name = module.name.rpartition(".")[2]
        yield from per_instruction_set(name, module.sources[0]) if name in vectorised else [module]


class BuildKernels(build_ext):
    def run(self):
        self.parallel = self.parallel or JOBS
        for isa in INSTRUCTION_SETS:
            (KERNELS / "isa" / isa).mkdir(parents=True, exist_ok=True)
        super().run()


if __name__ == "__main__":  # the translating processes import this file
    setup(
        ext_modules=list(extensions()),
        cmdclass={"build_ext": BuildKernels},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
