"""The command line's options and help."""

from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NoReturn

from pgmfast import __version__

SEARCHES = {
    "hill": "HillClimbing",
    "order": "OrderSearch",
    "exact": "ExactSearch",
    "tree": "ChowLiu",
    "pc": "PC",
}

_MODEL_HELP = "a .json, .bif, .xmlbif, .net, .xdsl, .dsc, .dne or .uai file, which may be gzipped"
_TABLE_OUTPUT_HELP = "a .csv, .tsv (either also .gz) or .parquet file; by default, CSV on standard output"
_MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pgmfast: error: {message} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="pgmfast",
        description="Learn a Bayesian network from a table, blanks and all, and ask it questions.",
        epilog=f"example:\n  pgmfast fit {_COMMANDS['fit'][1]}\n  pgmfast query {_COMMANDS['query'][1]}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"pgmfast {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, example, add_options) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  pgmfast {name} {example}",
            formatter_class=RawDescriptionHelpFormatter,
        )
        add_options(command)
        _add_settings(command)
    return parser


def _fit(parser: ArgumentParser) -> None:
    _add_data(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="where to save the network")
    parser.add_argument("--columns", metavar="NAME", help="use only these columns", **_MANY)
    parser.add_argument("--weight", metavar="NAME", help="the column that says how often each row counts")
    parser.add_argument(
        "--bins", metavar="NAME=BINS", help="cut a numeric column: age=4, or age=0,18,65,120", **_MANY
    )
    parser.add_argument("--stream", action="store_true", help="never hold all the rows in memory")
    graph = parser.add_argument_group("the graph (by default, it is searched for)")
    source = graph.add_mutually_exclusive_group()
    source.add_argument(
        "--edges", metavar="PARENT->CHILD", nargs="*", action="extend", help="its edges, each in quotes"
    )
    source.add_argument("--structure", metavar="MODEL", help="a network whose graph and states to use")
    source.add_argument("--search", choices=SEARCHES, help="how to search")
    graph.add_argument("--latent", metavar="NAME=STATES", help="a hidden variable, such as class=3", **_MANY)
    tables = parser.add_argument_group("the tables")
    tables.add_argument(
        "--estimate",
        choices=["bayes", "map", "ml"],
        help="posterior mean (the default), posterior mode, or maximum likelihood",
    )
    tables.add_argument("--prior", metavar="COUNT", type=float, help="every cell's count (default: BDeu 1)")
    tables.add_argument(
        "--n-init", metavar="N", type=int, help="starts of EM (default: 10 with --latent, else 1)"
    )
    tables.add_argument("--max-iter", metavar="N", type=int, help="the most passes of EM (default: 1000)")
    tables.add_argument("--tol", type=float, help="stop when EM gains less than this per row (default: 1e-8)")
    _add_seed(parser)
    _add_json(parser)


def _query(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL_HELP)
    parser.add_argument(
        "variables", nargs="*", metavar="variable", help="by default, all that are not observed"
    )
    _add_evidence(parser)
    answer = parser.add_mutually_exclusive_group()
    answer.add_argument("--joint", action="store_true", help="one joint table, not one for each variable")
    answer.add_argument("--mpe", action="store_true", help="the variables' most probable joint state")
    parser.add_argument(
        "--method",
        default="exact",
        choices=["exact", "loopy", "mean_field", "gibbs", "importance", "dual"],
        help="approximate, for a model too wide to be exact; --mpe takes dual or loopy",
    )
    _add_seed(parser)
    _add_json(parser)


def _impute(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL_HELP)
    _add_data(parser)
    parser.add_argument("-o", "--output", metavar="TABLE", help=_TABLE_OUTPUT_HELP)


def _score(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL_HELP)
    _add_data(parser)
    parser.add_argument(
        "-o", "--output", metavar="TABLE", help="also save the rows, each with its log_likelihood"
    )
    _add_json(parser)


def _sample(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL_HELP)
    parser.add_argument("-n", "--rows", metavar="N", type=int, default=1000, help="how many (default: 1000)")
    parser.add_argument("-o", "--output", metavar="TABLE", help=_TABLE_OUTPUT_HELP)
    _add_evidence(parser)
    _add_seed(parser)


def _convert(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL_HELP)
    output = parser.add_mutually_exclusive_group(required=True)
    output.add_argument("target", nargs="?", help="the new file; its suffix names the format")
    output.add_argument("-o", "--output", metavar="TARGET", help="the same, as an option")
    parser.add_argument("--encoding", help="the model's encoding, if it is not found rightly")


def _show(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=_MODEL_HELP)
    parser.add_argument("variables", nargs="*", metavar="variable", help="print these variables' tables")
    parser.add_argument("-o", "--output", metavar="PICTURE", help="draw the network, as .png, .svg or .pdf")
    _add_evidence(parser)
    _add_json(parser)


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="+", help="CSV, TSV or Parquet files with the same columns, or a folder"
    )
    reading = parser.add_argument_group("reading text files (by default, all is found from the file)")
    reading.add_argument(
        "--missing", metavar="WORD", nargs="*", help="the words for a blank (default: NA N/A NaN NULL ?)"
    )
    reading.add_argument("--separator", metavar="CHAR", help="what stands between cells")
    reading.add_argument("--decimal", metavar="MARK", choices=[".", ","], help="a point or a comma")
    reading.add_argument("--encoding", help="such as utf-8 or cp1250")
    reading.add_argument(
        "--empty-rows",
        choices=["auto", "keep", "drop"],
        default="auto",
        help="keep them as rows of blanks, or drop them (default: keep if every column has other gaps)",
    )
    reading.add_argument("--no-header", action="store_true", help="name the columns 0, 1, ...")


def _add_evidence(parser: ArgumentParser) -> None:
    parser.add_argument("-g", "--given", metavar="NAME=STATE", help="what was observed", **_MANY)
    parser.add_argument("--evidence", metavar="FILE", help="the same, from a UAI evidence file")


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="N", type=_natural, help="makes the result repeatable")


def _add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_settings(parser: ArgumentParser) -> None:
    settings = parser.add_argument_group("resources")
    settings.add_argument("--threads", metavar="N", type=int, help="default: every core")
    settings.add_argument("--memory-limit", metavar="SIZE", help="such as 4GB (default: half of the memory)")
    settings.add_argument(
        "--no-progress", dest="progress", action="store_false", default=None, help="show no progress bar"
    )


_COMMANDS: dict[str, tuple[str, str, Callable[[ArgumentParser], None]]] = {
    "fit": ("learn a Bayesian network from a table", "survey.csv -o model.json", _fit),
    "query": ("print probabilities, given evidence", "model.json flu --given cough=yes smoker=no", _query),
    "impute": (
        "fill each row's blanks with their most probable states",
        "model.json in.csv -o out.csv",
        _impute,
    ),
    "score": ("print the log-likelihood of a table", "model.json test.csv -o scored.csv", _score),
    "sample": ("draw rows from a model", "model.json -n 10000 --seed 0 -o rows.csv", _sample),
    "convert": ("save a model in another format", "alarm.bif alarm.xdsl", _convert),
    "show": (
        "describe a model, print its tables, or draw it",
        "model.json --given cough=yes -o net.png",
        _show,
    ),
}
