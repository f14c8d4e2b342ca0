"""Writes docs/performance.md and its chart from the ratios that the benchmarks left in results/."""

import json
import re
import subprocess
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from cpuinfo import get_cpu_info
from matplotlib.figure import Figure

import pgmfast
from pgmfast._kernels import INSTRUCTION_SET

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
PACKAGES = "numpy scipy scikit-learn pandas pyarrow pyagrum KDEpy boost-histogram pykdtree numba stepmix"
PACKAGES += " PyMaxflow dwave-samplers"

INTRODUCTION = """# Performance

Each figure is the peer's time divided by pgmfast's, from one run. Above 1, pgmfast is faster.

![The geometric mean of each benchmark's ratios](performance.png)

## Method

`make bench` installs the Python peers, runs `benchmarks/` and writes this page. R's bnlearn must be installed
apart, and the cases that read the public data in `../shared/data` skip without it. One case runs as
`pytest benchmarks/FILE -k NAME -s`, with the file and name given below.

Both sides start from the same object, the peer has its best setting, and the answers are checked to agree.
A time is the best of up to seven rounds. A slow peer is timed on a sample of the rows, and a time per pass is
a whole fit, encoding and planning included, divided by its passes. On a shared virtual machine, ratios move
by about a quarter from run to run. The time shown is per row, query or pass where the peer ran on a sample.
Where the peer is pgmfast itself or a bare read, the goal can be below 1.

Figures that are not ratios stand with their topics: [EM's passes and memory](learning.md#costs),
[search quality](structure.md#quality), [streams and Dask](large-data.md#costs) and
[density benchmarks](mixtures.md).

{machine}

## Known losses

These were timed apart, on the same machine, and are not among the cases below.

| Work | Against | Ratio |
|---|---|--:|
| Parquet with hundreds of states a column, thousands of columns or small row groups | pyarrow | 0.2 to 0.5x |
| A CSV file of 100 rows (1.5 ms) | pyarrow | 0.13x |
| Writing UAI, NET or XMLBIF for networks of many tiny tables | pyAgrum | 0.5 to 1.1x |
| Reading XMLBIF or XDSL for win95pts and andes | pyAgrum | 1.2 to 2.6x |
| Gibbs on graphs of under a hundred sites, or of a few hundred with high degree | dwave-samplers | 2 to 3x |
| A Gaussian kernel sum in 64 dimensions on data without clusters | NumPy matrix product | 3.2 to 3.7x |
"""


def machine():
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES.split())
    bnlearn = subprocess.getstatusoutput("""Rscript -e 'cat(format(packageVersion("bnlearn")))'""")
    versions += f", R bnlearn {bnlearn[1]}" if bnlearn[0] == 0 else ""
    cpu = get_cpu_info()
    hardware = f"{cpu['brand_raw']}, {pgmfast.get_config().n_threads} cores, {INSTRUCTION_SET} kernels"
    return f"Measured on {hardware}; Python {cpu['python_version'].split('.final')[0]}, {versions}."


def duration(seconds):
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)]
    unit, size = next((entry for entry in units if seconds >= entry[1]), units[-1])
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def times(ratio):
    return f"{float(f'{ratio:.3g}' if ratio > 10 else f'{ratio:.2g}'):,g}x"


def load():
    """The records, by file and then by benchmark."""
    files = defaultdict(lambda: defaultdict(list))
    for path in sorted((HERE / "results").glob("*.json")):
        record = json.loads(path.read_text())
        file, name = re.match(r".*?(\w+\.py)::test_(\w+)", record["test"]).groups()
        files[file][name].append(record)
    return files


def table(file, benchmarks):
    yield f"\n## {file.removeprefix('test_').removesuffix('.py').replace('_', ' ').capitalize()}\n"
    yield f"In `{file}`.\n"
    yield "| Name | Work | pgmfast | Peer | Ratio | Goal |\n|---|---|--:|---|--:|--:|"
    for name, records in benchmarks.items():
        for i, record in enumerate(records):
            goal = record["target"]
            verdict = "" if goal is None else times(goal) + ", missed" * (record["ratio"] < goal)
            cells = [f"`{name}`" * (i == 0), record["work"], duration(record["seconds"]), record["peer"]]
            yield f"| {' | '.join(cells)} | {times(record['ratio'])} | {verdict} |"
        if len(records) > 5:
            yield f"| | *geometric mean* | | | {times(geometric_mean(r['ratio'] for r in records))} | |"


def chart(files):
    groups = [
        (f"{file[5:-3]}: {name}".replace("_", " "), [record["ratio"] for record in records])
        for file, benchmarks in files.items()
        for name, records in benchmarks.items()
    ]
    groups.sort(key=lambda group: geometric_mean(group[1]))
    figure = Figure(figsize=(9, 1 + 0.2 * len(groups)), layout="constrained")
    axes = figure.subplots()
    for y, (_, ratios) in enumerate(groups):
        mean = geometric_mean(ratios)
        axes.barh(y, mean - 1, left=1, color="#4c78a8" if mean >= 1 else "#e45756")
        axes.plot(ratios, [y] * len(ratios), "k|", markersize=4)
        axes.annotate(
            times(mean), (max(*ratios, 1), y), (4, 0), textcoords="offset points", va="center", size=7
        )
    axes.set_yticks(range(len(groups)), [label for label, _ in groups], size=8)
    axes.set(xscale="log", ylim=(-1, len(groups)), xlabel="peer's time / pgmfast's (bar: mean; ticks: cases)")
    every = [ratio for _, ratios in groups for ratio in ratios]
    axes.set_xlim(min(*every, 1) / 1.5, max(every) * 4)
    figure.savefig(DOCS / "performance.png", dpi=90)


if __name__ == "__main__":
    files = load()
    lines = [line for file, benchmarks in files.items() for line in table(file, benchmarks)]
    page = INTRODUCTION.format(machine=machine()) + "\n".join(lines) + "\n"
    (DOCS / "performance.md").write_text(page, "utf-8")
    chart(files)
