"""Write a file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary name that becomes ``path`` if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"The folder of {path} does not exist.")
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield partial
        # Otherwise a power cut could leave the name without the contents.
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        # The error would name the temporary file.
        reason = error.strerror if error.filename == str(partial) else error
        locked = " If another program has it open, close it there." if isinstance(error, PermissionError) else ""
        raise type(error)(f"Cannot write {path}: {reason}. Any earlier file is unchanged.{locked}") from None
    finally:
        partial.unlink(missing_ok=True)
