"""Temporary files. They can be as large as a capture, so the next command clears those of a killed one."""

import atexit
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from sidelab.lab.errors import SidelabError, is_full_disk

_PREFIX = "sidelab-scratch-"
#: The folder of this process in each temporary folder, and the lock that says that it is alive.
_own: dict[tuple[int, str], tuple[Path, FileLock]] = {}


def scratch_folder() -> Path:
    key = os.getpid(), tempfile.gettempdir()
    if key not in _own or not _own[key][0].exists():
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        lock = FileLock(folder / "lock", thread_local=False)
        lock.acquire()
        _own[key] = folder, lock
        atexit.register(_remove, folder, lock)
        _clear_abandoned(folder)
        (folder / "locked").touch()
    return _own[key][0]


def _remove(folder: Path, lock: FileLock) -> None:
    lock.release()
    shutil.rmtree(folder, ignore_errors=True)


def _clear_abandoned(own: Path) -> None:
    for folder in own.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == own.stat().st_uid and (folder / "locked").exists():
                (lock := FileLock(folder / "lock", timeout=0)).acquire()
                _remove(folder, lock)


@contextmanager
def needing_room(purpose: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise _no_room(purpose, error.strerror) from error


def _no_room(purpose: str, cause: str | None) -> SidelabError:
    return SidelabError(
        f"no room in {tempfile.gettempdir()} for {purpose}: {cause}; set TMPDIR to a larger disk"
    )


class Scratch:
    """A temporary file that lasts as long as something refers to it."""

    def __init__(self, purpose: str, size: int = 0) -> None:
        self._purpose = purpose
        with needing_room(purpose):
            if size > (free := shutil.disk_usage(folder := scratch_folder()).free):
                raise _no_room(purpose, f"it takes {size:,} bytes, and {free:,} are free")
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                self.path = Path(file.name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    def __fspath__(self) -> str:
        return str(self.path)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with needing_room(self._purpose), self.path.open("wb") as file:
            yield file
