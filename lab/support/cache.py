"""The one cache, for whatever is slow to build: Verilog, netlists, firmware and machine code."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from sidelab._cache import cache_folder
from sidelab.lab.errors import SidelabError
from sidelab.lab.support.files import written_atomically

_DIGEST_BYTES = 32


def digest(*parts: object) -> str:
    """A hash of bytes, and of values whose `repr` says all about them."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()


def source_digest(files: Iterable[Path]) -> str:
    """A hash of the code that builds an entry, so that changing the code retires the entry."""
    return digest(*(file.read_bytes() for file in sorted(files)))


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for `key`, built by one process at a time when it is missing or damaged."""
    path = cache_folder() / kind / key
    if (data := _read_entry(path)) is not None:
        return data
    with ExitStack() as stack:
        with _writing():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if (data := _read_entry(path)) is None:
            data = build()
            with _writing(), written_atomically(path, replace=True) as temporary:
                temporary.write_bytes(hashlib.sha256(data).digest() + data)
    return data


def cached_if_possible(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """For what is quick enough to build that a cache which cannot be written is no reason to fail."""
    try:
        return cached(kind, key, build)
    except SidelabError:
        return build()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SidelabError(
            f"cannot write to the cache {cache_folder()}: {error.strerror}; SIDELAB_CACHE chooses another"
        ) from error


def _read_entry(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    if not path.exists():
        return None
    stored = path.read_bytes()
    data = stored[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == stored[:_DIGEST_BYTES] else None
