"""jaxcount fit"""

import argparse
import fnmatch
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ..api.fitting import fit_many
from ..errors import FitWarning, InputError, unknown
from ..tables.model import by_family
from . import files
from .main import MODEL_FLAGS

_MOST_SHOWN = 5


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in MODEL_FLAGS if getattr(args, name) is not None}


def _outcomes(patterns: Sequence[str], columns: Sequence[str]) -> list[str]:
    found = []
    for pattern in patterns:
        matches = [pattern] if pattern in columns else fnmatch.filter(columns, pattern)
        if not matches:
            raise unknown("column or pattern", pattern, columns)
        found += matches
    return list(dict.fromkeys(found))


def run(args: argparse.Namespace) -> None:
    models = by_family(args.formula, args.family, model_options(args))
    if not 0 < args.level < 1:
        raise InputError(f"--level must lie between 0 and 1, such as 0.95, not {args.level}.")
    files.check_outputs(args.file, [args.out, args.glance], ".csv")
    table = files.read_csv(args.file, [*(args.by or []), *([args.cluster] if args.cluster else [])])
    outcomes = args.outcomes and _outcomes(args.outcomes, list(table.columns))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        fits = fit_many(models, table, outcomes=outcomes, by=args.by)
    tidy, glance = fits.tidy(level=args.level, exponentiate=args.exponentiate), fits.glance()
    if args.glance:
        files.write_csv(glance, args.glance)
    if args.out:
        files.write_csv(tidy, args.out)
        print(fits.summary(), f"\n\nWrote {len(tidy):,} coefficients to {args.out}")
    elif len(fits) == 1 and not args.exponentiate:
        print(fits[0].summary(level=args.level))
    else:
        print(tidy.to_string(index=False, float_format="{:.5g}".format))
    for warning in caught:
        print("jaxcount:", str(warning.message).replace("glance() has", "--glance PATH writes"), file=sys.stderr)
    for _, row in glance[glance.message != "Converged."].head(_MOST_SHOWN if len(fits) > 1 else 0).iterrows():
        print(f"  {', '.join(str(row[key]) for key in fits.keys)}: {row.status}. {row.message}", file=sys.stderr)
