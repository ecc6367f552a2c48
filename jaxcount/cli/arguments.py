"""The commands and their flags. Nothing here imports JAX, so that --help is instant."""

import argparse
from typing import Any

from .. import __version__
from ..options import OPTIONS

_EXAMPLES = {
    "fit": (
        'visits.csv "visits ~ age + health" --family negbin',
        'visits.xlsx "visits ~ age | age" --family poisson,zinb --by region --out fits.csv',
        'cohort.sav "~ age + arm" --family poisson,negbin --outcomes "hpv*" --best --adjust holm --report hpv.html',
        'sites.csv "y ~ arm" --family poisson --by site --reference arm=placebo --pool pooled.csv --plot forest.png',
    ),
    "compare": ('visits.csv "visits ~ age + health | age" --report visits.html',),
    "predict": ("model.json patients.csv --keep id --out predictions.csv",),
    "sweep": (
        "study.py --out runs/pollution",
        "study.py --out runs/pollution --shard $SLURM_ARRAY_TASK_ID/20",
        "study.py --out runs/pollution --scheduler tcp://127.0.0.1:8786",
    ),
    "demo": ("",),
}
_TABLE = "a .csv, .tsv, .xlsx, .parquet or .json file, or - for CSV on standard output"
MODEL_FLAGS = {name: option for name, option in OPTIONS.items() if option.metavar}


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


_MANY: dict[str, Any] = {"type": _listed, "action": "extend"}


def _add_file(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", metavar="FILE", help="CSV, TSV, Excel, Parquet, SAS, Stata or SPSS; - is standard input"
    )
    group = command.add_argument_group("if the file leaves it in doubt")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet")
    group.add_argument("--decimal", metavar="MARK", help=". or ,")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1250")
    group.add_argument("--missing", metavar="WORD", action="append", help="stands for no value; may be repeated")
    group.add_argument("--catalog", metavar="PATH", help="SAS's value labels")
    group.add_argument("--codes", action="store_true", help="ignore value labels")


def _add_model(command: argparse.ArgumentParser) -> None:
    _add_file(command)
    command.add_argument(
        "formula", metavar="FORMULA", help='such as "y ~ age + site", or "y ~ age | age" with a zero part'
    )
    model = command.add_argument_group("model options")
    for name, option in MODEL_FLAGS.items():
        model.add_argument(f"--{name.replace('_', '-')}", metavar=option.metavar, help=option.about)
    model.add_argument(
        "--small-sample",
        action=argparse.BooleanOptionalAction,
        help=OPTIONS["small_sample"].about,
    )
    model.add_argument("--reference", metavar="COL=LEVEL", action="append", default=[], help=OPTIONS["reference"].about)


def _fit(command: argparse.ArgumentParser) -> None:
    _add_model(command)
    add = command.add_argument
    add("--family", metavar="F[,F...]", required=True, help="such as poisson,negbin,zinb", **_MANY)
    add("--by", metavar="COL[,COL...]", help="fit each group apart", **_MANY)
    add("--outcomes", metavar="PATTERN[,...]", help='columns to fit in turn, such as "hpv*"', **_MANY)
    add("--screen", metavar="PATTERN[,...]", help='columns to add to the formula in turn, such as "snp*"', **_MANY)
    add("--best", nargs="?", const="aic", choices=["aic", "bic"], help="keep the best family of each group and outcome")
    add("--strict", action="store_true", help="exit with 3 if a fit is other than converged or boundary")
    add = command.add_argument_group("results").add_argument
    add("--out", metavar="PATH", help=f"the coefficients: {_TABLE}")
    add("--glance", metavar="PATH", help="each fit's status, message and AIC")
    add("--random-effects", metavar="PATH", help="each level's estimated effects")
    add("--pool", metavar="PATH", help="the coefficients pooled over the groups")
    add("--pool-method", choices=["joint", "fixed", "random"], help="the default is joint for ratios of means and odds")
    add("--cluster-sites", action=argparse.BooleanOptionalAction, help="without it, the joint fit assumes one effect")
    add("--level", type=float, default=0.95, help="the confidence level (default 0.95)")
    add("--exponentiate", action="store_true", help="give rate and odds ratios")
    add("--adjust", metavar="METHOD", type=str.lower, help="holm, bonferroni, bh or by, also for --pool")
    add("--report", metavar="PATH", help="an HTML page that starts with the answer for --term")
    add("--table", metavar="PATH", help="a table for a paper: .docx, .tex, .md or .html")
    add("--plot", metavar="PATH", help="a .png, .svg or .pdf picture")
    add(
        "--plot-kind",
        default="overview",
        choices=["overview", "forest", "heatmap", "poch_grid", "caterpillar", "curve", "funnel"],
        help="what to draw",
    )
    add("--term", help="the coefficient for a picture, report or table, if there are several")
    add("--save", metavar="PATH", help="the models, as a .json file for jaxcount predict")
    add = command.add_argument_group("curves and sites").add_argument
    add("--curve", metavar="PATH", help="the ratio at each value of --curve-of")
    add("--curve-of", metavar="COL[=REFERENCE]", help="the variable, and the value to set it against")
    add("--curve-at", metavar="V[,V...]", help="the values, if not a grid", **_MANY)
    add("--curve-lags", action="store_true", help="give each lag, and not their sum")
    add("--curve-pool", action="store_true", help="pool the curve over the groups")
    add("--observed-expected", metavar="PATH", help="each of the --sites' risk-adjusted ratio, limits and flag")
    add("--sites", metavar="COL", help="the column of sites to compare")


def _compare(command: argparse.ArgumentParser) -> None:
    _add_model(command)
    command.add_argument("--family", metavar="F[,F...]", help="the candidates, or all, if not the usual seven", **_MANY)
    command.add_argument("--criterion", default="aic", choices=["aic", "bic"], help="what to rank by (default aic)")
    command.add_argument("--report", metavar="PATH", help="write a self-contained HTML page")


def _predict(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a file from jaxcount fit --save")
    _add_file(command)
    command.add_argument("--kind", default="mean", help="mean (default), prob_zero, outcome, ...")
    command.add_argument("--level", type=float, default=0.95, help="the confidence level (default 0.95)")
    command.add_argument(
        "--random", default="fitted", choices=["fitted", "average", "zero"], help="what to take for random effects"
    )
    command.add_argument("--keep", metavar="COL[,COL...]", default=[], help="columns to copy, such as an ID", **_MANY)
    command.add_argument("--out", metavar="PATH", default="-", help=f"{_TABLE} (default)")


def _sweep(command: argparse.ArgumentParser) -> None:
    command.add_argument("study", metavar="STUDY.py", help="defines generate and models, and grid, truth, tests, ...")
    command.add_argument("--out", metavar="DIR", required=True, help="the checkpoint folder; the same call resumes")
    command.add_argument("--replicates", type=int, metavar="N", help="in place of the file's")
    command.add_argument("--seed", type=int, metavar="N", help="in place of the file's")
    command.add_argument("--shard", metavar="I/N", help="do this share only, as one job of an array")
    command.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")


def parser() -> argparse.ArgumentParser:
    def examples(*names: str, most: int = 9) -> dict[str, Any]:
        lines = [f"  jaxcount {name} {line}".rstrip() for name in names for line in _EXAMPLES[name][:most]]
        return {"epilog": "\n".join(["examples:", *lines]), "formatter_class": argparse.RawDescriptionHelpFormatter}

    about = "Thousands of count regressions at once."
    top = argparse.ArgumentParser(prog="jaxcount", description=about, **examples(*_EXAMPLES, most=1))
    top.add_argument("--version", action="version", version=f"jaxcount {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, text in (
        ("fit", _fit, "fit each family to each outcome in each group"),
        ("compare", _compare, "fit, test and rank the candidate families, and recommend one"),
        ("predict", _predict, "apply a saved model to new rows"),
        ("sweep", _sweep, "run or resume a simulation study"),
        ("demo", lambda _: None, "refit a simulated HPV cohort: 37 types x 3 countries x 4 families"),
    ):
        command = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.", **examples(name))
        add_arguments(command)
        command.add_argument("--no-cache", action="store_true", help="neither keep nor reuse compiled code")
    return top
