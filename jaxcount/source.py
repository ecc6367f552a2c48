"""The files that compiled programs come from, as they were when the package was imported."""

import hashlib
from functools import cache
from pathlib import Path


def _stamps() -> list[tuple[Path, int, int]]:
    # All of them, so that a kernel is never served stale wherever it is written.
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return [(file, (found := file.stat()).st_mtime_ns, found.st_size) for file in files]


_AT_IMPORT = _stamps()


@cache
def _digest() -> bytes:
    return hashlib.sha256(b"".join(file.read_bytes() for file, *_ in _AT_IMPORT)).digest()


def digest() -> bytes | None:
    """None once they have changed, as in an upgrade: this process then runs old code, or some of each."""
    return _digest() if _stamps() == _AT_IMPORT else None
