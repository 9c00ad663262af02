"""Writing files so that a kill or a full disk leaves either all of one or none of it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sidelab.lab.errors import SidelabError

PARTIAL_PREFIX = ".partial-"


@contextmanager
def partial_file(folder: Path, suffix: str) -> Iterator[Path]:
    """A temporary path in `folder`, removed at the end unless it has been published."""
    temporary = folder / f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{suffix}"
    try:
        yield temporary
    except OSError as error:
        error.filename = error.filename or str(folder)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def publish(temporary: Path, path: Path) -> None:
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())
    temporary.replace(path)


@contextmanager
def written_atomically(path: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which becomes `path` when the block succeeds."""
    if not replace and path.exists():
        raise SidelabError(f"{path} exists already, and nothing is overwritten; choose another name")
    if not path.parent.is_dir():
        raise SidelabError(f"cannot write {path}: there is no folder {path.parent}")
    with partial_file(path.parent, path.suffix) as temporary:
        yield temporary
        publish(temporary, path)
