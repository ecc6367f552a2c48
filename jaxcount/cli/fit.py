"""jaxcount fit"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from ..api import paper
from ..api.fits import Fits
from ..api.fitting import fit_many
from ..errors import FitWarning, InputError, unknown
from ..files.atomic import replacing
from ..files.write import write
from ..inputs.model import by_family
from ..reports.paper_formats import ENDINGS
from ..results.adjust import METHODS
from ..results.tidy import checked_level
from . import paths
from .arguments import MODEL_FLAGS

_MOST_SHOWN = 5
_FAILED, STRICT_STATUS = {"degenerate", "not_converged", "separated", "approximate"}, 3


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in MODEL_FLAGS if getattr(args, name) is not None}
    options |= {name: int(text) for name, text in options.items() if MODEL_FLAGS[name].is_number and text.isdecimal()}
    if args.small_sample is not None:
        options["small_sample"] = args.small_sample
    if args.order:
        options["order"] = [level.strip() for level in args.order.split(",")]
    if args.absorb:
        options["absorb"] = [name.strip() for name in args.absorb.split(",")]
    if odd := [given for given in args.reference if "=" not in given]:
        raise InputError(f"--reference takes COLUMN=LEVEL, such as site=Tampa, not {odd[0]!r}.")
    return options | ({"reference": dict(given.split("=", 1) for given in args.reference)} if args.reference else {})


def _notes(fits: Fits, tidy: pd.DataFrame, glance: pd.DataFrame, args: argparse.Namespace) -> list[str]:
    found = []
    if dropped := glance.n_dropped.max():
        found.append(
            f"Rows with missing values were left out: {'up to ' if len(fits) > 1 else ''}{dropped:,} in a fit."
        )
    if args.adjust:
        slopes = tidy[(tidy.n_tests > 0) & (tidy.part == "count")]
        sizes = " to ".join(dict.fromkeys(f"{size:,.0f}" for size in slopes.n_tests.agg(["min", "max"]).fillna(0)))
        found.append(
            f"p_adjusted is {METHODS[args.adjust]}'s, over {sizes} tests in each set of the count part. A fit that "
            "gave a term no p-value is not counted as a test: see the columns n_tests and n_untested."
        )
    for _, row in glance[glance.message != "Converged."].head(_MOST_SHOWN).iterrows():
        message = row.message.removeprefix("Converged. ")
        found.append(f"  {', '.join(str(row[key]) for key in fits.keys)}: {row.status}. {message}")
    return found


def _save_picture(figure: Any, path: str) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format=path.rpartition(".")[2].lower(), dpi=150)


def _curve_options(args: argparse.Namespace) -> dict[str, Any]:
    if not args.curve_of:
        raise InputError("A curve needs its variable, as in --curve-of temp=20.")
    x, _, reference = args.curve_of.partition("=")
    try:
        values = {
            "reference": float(reference) if reference else None,
            "at": args.curve_at and [*map(float, args.curve_at)],
        }
    except ValueError:
        raise InputError("The reference after --curve-of, and the values of --curve-at, must be numbers.") from None
    return {"x": x, "lag": "each" if args.curve_lags else None, "pool": args.curve_pool, "level": args.level} | values


def _outputs(
    fits: Fits, tidy: pd.DataFrame, glance: pd.DataFrame, args: argparse.Namespace
) -> list[Callable[[], None]]:
    """All worked out before any is written, so that a refusal leaves no half of a set behind."""
    found: list[Callable[[], None]] = [partial(fits.save, args.save)] if args.save else []
    found += [partial(fits.report, args.report, adjust=args.adjust or "holm", term=args.term)] if args.report else []
    found += [partial(write, tidy, args.out)] if args.out else []
    found += [partial(write, glance, args.glance)] if args.glance else []
    if args.table:
        found.append(partial(paper.table(fits, term=args.term, level=args.level).save, args.table))
    if args.random_effects:
        found.append(partial(write, fits.random_effects(level=args.level), args.random_effects))
    if args.pool:
        pooled = fits.pool(
            args.pool_method,
            cluster_sites=args.cluster_sites,
            level=args.level,
            exponentiate=args.exponentiate,
            adjust=args.adjust,
        )
        found.append(partial(write, pooled, args.pool))
    if args.curve:
        found.append(partial(write, fits.curve(**_curve_options(args)), args.curve))
    if args.observed_expected:
        found.append(partial(write, fits.observed_expected(args.sites, level=args.level), args.observed_expected))
    if args.plot:
        special = {"poch_grid": {}, "caterpillar": {}, "funnel": {"by": args.sites, "level": args.level}}
        options = (
            _curve_options(args) if args.plot_kind == "curve" else special.get(args.plot_kind, {"term": args.term})
        )
        found.append(partial(_save_picture, fits.plot(args.plot_kind, **options), args.plot))
    return found


def run(args: argparse.Namespace) -> int:
    models = by_family(args.formula, args.family, model_options(args))
    checked_level(args.level)
    if args.adjust not in (None, *METHODS):
        raise unknown("adjustment", args.adjust, METHODS)
    if args.curve or args.plot_kind == "curve":
        _curve_options(args)
    if (args.observed_expected or args.plot_kind == "funnel") and not args.sites:
        raise InputError("To compare sites, name their column with --sites.")
    written = args.out, args.glance, args.pool, args.random_effects, args.curve, args.observed_expected
    tables = [(path, paths.TABLES) for path in written]
    others: list[tuple[Any, Any]] = [
        (args.plot, (".png", ".svg", ".pdf")),
        (args.report, (".html",)),
        (args.save, (".json",)),
        (args.table, ENDINGS),
    ]
    paths.check_outputs([args.file, args.catalog], tables + others)
    patterns = [*(args.outcomes or ()), *(args.screen or ())]
    table = paths.read_table(
        args, models, by=[*(args.by or ()), *filter(None, [args.sites])], outcomes=[*dict.fromkeys(patterns)]
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        fits = fit_many(models, table, outcomes=args.outcomes, by=args.by, screen=args.screen)
    fits = fits.best(args.best) if args.best else fits
    tidy = fits.tidy(level=args.level, exponentiate=args.exponentiate, adjust=args.adjust)
    glance = fits.glance()
    for output in _outputs(fits, tidy, glance, args):
        output()
    if "-" not in written:
        if args.out:
            print(fits.summary(), f"\n\nWrote {len(tidy):,} coefficients to {args.out}")
        elif len(fits) == 1 and not (args.exponentiate or args.adjust):
            print(fits[0].summary(level=args.level))
        else:
            print(tidy.to_string(index=False, float_format="{:.5g}".format))
    notes = [str(warning.message).replace("glance() has", "--glance PATH writes") for warning in caught]
    for note in notes + _notes(fits, tidy, glance, args):
        print(note if note.startswith(" ") else f"jaxcount: {note}", file=sys.stderr)
    return STRICT_STATUS * bool(args.strict and _FAILED & set(fits.status_counts()))
