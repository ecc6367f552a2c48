"""jaxcount compare"""

import argparse

from ..api.comparison import candidates, compare
from . import paths
from .fit import model_options


def run(args: argparse.Namespace) -> None:
    paths.check_outputs([args.file, args.catalog], [(args.report, (".html",))])
    table = paths.read_table(args, candidates(args.formula, args.family, model_options(args)))
    comparison = compare(args.formula, table, families=args.family, criterion=args.criterion, **model_options(args))
    print(comparison.summary())
    if args.report:
        comparison.report(args.report)
        print(f"\nWrote the report to {args.report}")
