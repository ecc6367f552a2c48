"""Parse the arguments and run a command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from ..errors import InputError
from .arguments import parser
lazy from ..runtime.cache import enable_cache


def main(arguments: Sequence[str] | None = None) -> int:
    args = parser().parse_args(arguments)
    if arguments is None:
        # Python would wait for a compiled loop or a compilation to return. Files are written atomically.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Labels must reach a pipe intact, and must not stop a terminal that cannot show them.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        # JAX would take three quarters of a GPU's memory, whatever the job needs.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if not args.no_cache:
            enable_cache()
        else:
            os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    status = None
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"jaxcount: {message}", file=sys.stderr)
            status = import_module(f".{args.command}", __package__).run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"jaxcount: error: {error}", file=sys.stderr)
        return 2
    return status or 0
