"""Parse the arguments and run a command. Nothing here imports JAX, so that --help is instant."""

import argparse
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from .. import __version__
from ..errors import InputError

_FIT_EXAMPLES = """examples:
  jaxcount fit visits.csv "visits ~ age + health" --family negbin
  jaxcount fit visits.csv "visits ~ age | age" --family poisson,zinb --by region --out fits.csv
  jaxcount fit cohort.csv "~ age" --family negbin --outcomes "hpv*" --exposure months
"""
_SWEEP_EXAMPLES = """examples:
  jaxcount sweep study.py --out runs/pollution
  jaxcount sweep study.py --out runs/pollution --shard $SLURM_ARRAY_TASK_ID/20
  jaxcount sweep study.py --out runs/pollution --scheduler tcp://127.0.0.1:8786
"""
MODEL_FLAGS = {
    "zero": ("FORMULA", 'the zero part, such as "~ age"'),
    "zero_link": ("LINK", "logit (default) or probit"),
    "dispersion": ("FORMULA", "a formula for the log dispersion"),
    "exposure": ("COL", "its log is added to the count part"),
    "offset": ("COL", "added to the count part"),
    "weights": ("COL", "frequency weights"),
    "sampling_weights": ("COL", "survey or inverse-probability weights"),
    "scale": ("KIND", "pearson (default) or deviance, for quasipoisson"),
    "cov": ("KIND", "model (default), sandwich or cluster"),
    "cluster": ("COL", "cluster labels, for cluster errors"),
    "solver": ("NAME", "newton (default) or lbfgs"),
}


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _add_model_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a CSV file with a header row")
    command.add_argument(
        "formula", metavar="FORMULA", help='such as "y ~ age + site", or "y ~ age | age" with a zero part'
    )
    model = command.add_argument_group("model options")
    for name, (metavar, text) in MODEL_FLAGS.items():
        model.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="jaxcount", description="Thousands of count regressions at once.")
    top.add_argument("--version", action="version", version=f"jaxcount {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="refit a simulated HPV cohort: 37 types x 3 countries x 4 families")
    fit = commands.add_parser(
        "fit",
        help="fit models to a file",
        description="Fit each family to each outcome in each group.",
        epilog=_FIT_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_model_arguments(fit)
    many: dict[str, Any] = {"type": _listed, "action": "extend"}
    fit.add_argument("--family", metavar="F[,F...]", required=True, help="such as poisson,negbin,zinb", **many)
    fit.add_argument("--by", metavar="COL[,COL...]", help="fit each group apart", **many)
    fit.add_argument("--outcomes", metavar="PATTERN[,...]", help='columns to fit in turn, such as "hpv*"', **many)
    fit.add_argument("--level", type=float, default=0.95, help="the confidence level (default 0.95)")
    fit.add_argument("--exponentiate", action="store_true", help="give rate and odds ratios")
    fit.add_argument("--out", metavar="PATH", help="write the table of coefficients to this CSV file")
    fit.add_argument("--glance", metavar="PATH", help="write each fit's status, message and AIC to this CSV file")
    compare = commands.add_parser(
        "compare",
        help="choose a family, and write a report",
        description="Fit the candidate families, test and rank them, and recommend one.",
        epilog='example:\n  jaxcount compare visits.csv "visits ~ age + health | age" --report visits.html',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_model_arguments(compare)
    compare.add_argument("--family", metavar="F[,F...]", help="the candidates, if not the usual seven", **many)
    compare.add_argument("--criterion", default="aic", choices=["aic", "bic"], help="what to rank by (default aic)")
    compare.add_argument("--report", metavar="PATH", help="write a self-contained HTML page")
    sweep = commands.add_parser(
        "sweep",
        help="run a simulation study",
        description="Run or resume a simulation study, and write its summaries.",
        epilog=_SWEEP_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    sweep.add_argument("study", metavar="STUDY.py", help="defines generate and models, and grid, truth, tests, ...")
    sweep.add_argument("--out", metavar="DIR", required=True, help="the checkpoint folder; the same call resumes")
    sweep.add_argument("--replicates", type=int, metavar="N", help="in place of the file's")
    sweep.add_argument("--seed", type=int, metavar="N", help="in place of the file's")
    sweep.add_argument("--shard", metavar="I/N", help="do this share only, as one job of an array")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    if arguments is None:
        # Python would wait for a compiled loop or a compilation to return. Files are written atomically.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"jaxcount: {message}", file=sys.stderr)
            import_module(f".{args.command}", __package__).run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"jaxcount: error: {error}", file=sys.stderr)
        return 2
    return 0
