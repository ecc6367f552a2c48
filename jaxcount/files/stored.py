"""Open a JSON file that jaxcount wrote, and say what is wrong if it cannot be used."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError


@contextmanager
def opened(path: Path, kind: str, version: int, what: str) -> Iterator[Any]:
    """The contents, if of this ``kind`` and no newer than ``version``. A failure to use them means damage."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != kind:
            raise ValueError(f"its format is {stored['format']!r}")
        if stored["version"] > version:
            raise InputError(f"{path} has format version {stored['version']}, from a newer jaxcount. Upgrade it.")
        yield stored
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not {what} ({error!r:.200}). Nothing was changed.") from None
