"""jaxcount compare"""

import argparse

from ..api.comparison import compare
from . import files
from .fit import model_options


def run(args: argparse.Namespace) -> None:
    files.check_outputs(args.file, [args.report], ".html")
    table = files.read_csv(args.file, [args.cluster] if args.cluster else [])
    comparison = compare(args.formula, table, families=args.family, criterion=args.criterion, **model_options(args))
    print(comparison.summary())
    if args.report:
        comparison.report(args.report)
        print(f"\nWrote the report to {args.report}")
