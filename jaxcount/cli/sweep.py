"""jaxcount sweep"""

import argparse
import runpy
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import InputError, ReplicateError, need
from ..files.write import write
from ..studies.sweep import sweep

_NAMES = (
    *("generate", "models", "family", "small_sample", "grid", "replicates"),
    *("seed", "truth", "tests", "methods", "by", "outcomes", "holdout", "chunk"),
)


def _definition(path: Path) -> dict[str, Any]:
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"{path} is not a Python file.")
    # As when Python runs a script, it may import the files beside it.
    sys.path.insert(0, str(path.resolve().parent))
    try:
        found = runpy.run_path(str(path), run_name="study")
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise InputError(f"{path}{where}: {type(error).__name__}: {error}") from None
    # A name in capitals that was passed over would silently leave its default in force.
    given = {name: found[spelling] for name in _NAMES for spelling in (name.upper(), name) if spelling in found}
    if "generate" not in given:
        raise InputError(f"{path} must define generate and models. It may also define: {', '.join(_NAMES[2:])}.")
    return given


def run(args: argparse.Namespace) -> None:
    given = _definition(Path(args.study))
    given |= {name: getattr(args, name) for name in ("replicates", "seed") if getattr(args, name) is not None}
    with ExitStack() as stack:
        client = args.scheduler and stack.enter_context(
            need("distributed", "dask", "A scheduler").Client(args.scheduler)
        )
        try:
            study = sweep(**given, checkpoint=args.out, executor=client, shard=args.shard)
        except ReplicateError as error:
            raise InputError(f"{error}\nFinished replicates are kept in {args.out}.") from None
    if not study.complete:
        left = study.scenarios.n_unfinished.sum()
        print(f"Shard {args.shard} is done. {left:,} replicates are left. The last shard writes the summaries.")
        return
    tables = {"performance": study.performance(), "models": study.models()}
    tables |= {"tests": study.tests()} if given.get("tests") else {}
    for name, table in tables.items():
        write(table, f"{args.out}/{name}.csv")
    print(study.summary(), f"\n\nWrote {', '.join(f'{name}.csv' for name in tables)} to {args.out}")
