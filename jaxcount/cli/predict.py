"""jaxcount predict"""

import argparse

from ..api.fits import Fits, load
from ..files.write import write
from ..inputs.lags import unlagged
from . import paths


def run(args: argparse.Namespace) -> None:
    paths.check_outputs([args.model, args.file, args.catalog], [(args.out, paths.TABLES)])
    saved = load(args.model)
    by = saved.group_keys if isinstance(saved, Fits) else []
    # Columns that were text keep their spelling.
    fitted = [own.data for own, _ in saved._fitted_models]
    codings = [design.coding for data in fitted if data.source for design in data.source.designs.values()]
    text = unlagged(name for coding in codings for name in coding.variables if name not in coding.kinds)
    models = [data.model for data in fitted]
    groups = [name for model in models for name in model.group_columns if args.random == "fitted" or model.absorb]
    columns = list(dict.fromkeys([*saved.predictors, *groups, *args.keep]))
    table = paths.read_table(args, columns=columns, by=[*{*by, *args.keep, *text, *groups}])
    found = saved.predictions(table, args.kind, level=args.level, random=args.random)
    found = found.sort_values("row", kind="stable", ignore_index=True)
    for name in (name for name in args.keep[::-1] if name not in by):
        found.insert(0, name, table[name].array.take(found.row), allow_duplicates=True)
    # Messages about a file count its rows from 1, so this does too.
    write(found.assign(row=found.row + 1), args.out)
