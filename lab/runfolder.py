"""A run on disk: a manifest, shards of finished batches, and the result. See docs/runs.md."""

import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import h5py
from filelock import FileLock, Timeout

from sidelab.lab.errors import SidelabError
from sidelab.lab.files import PARTIAL_PREFIX, partial_file, publish, written_atomically
from sidelab.lab.hdf5 import new_hdf5

FORMAT_VERSION = 1
MANIFEST, RESULT, REPORT = "manifest.json", "result.json", "report.html"
_PACKAGES = ("sidelab", "litex", "migen", "llvmlite", "numba", "numpy", "ziglang")
_SHARD_NAME = re.compile(r"(\d+)-(\d+)\.([0-9a-f]{8})\.h5")


@dataclass(frozen=True)
class Shard:
    """The results for the indices `batch`. Its name holds them, and the CRC-32 of the file."""

    batch: range
    path: Path

    def is_intact(self) -> bool:
        status = self.path.stat()
        return _known_checksum(self.path, status.st_mtime_ns, status.st_size) in self.path.suffixes[-2]

    def open(self) -> h5py.File:
        if not self.is_intact():
            run = self.path.parents[1]
            raise SidelabError(f"the shard {self.path} is damaged; `sidelab resume` on {run} makes it again")
        return h5py.File(self.path, "r", locking=False)


def write_shard(folder: Path, batch: range, write: Callable[[h5py.File], None]) -> Shard:
    """Has `write` fill a shard, which appears in `folder` only when it is whole."""
    with partial_file(folder, ".h5") as temporary:
        with new_hdf5(temporary) as file:
            write(file)
        return _published(temporary, batch)


def store_shard(folder: Path, batch: range, contents: bytes) -> Shard:
    """As `write_shard`, for a shard that was filled on another machine."""
    with partial_file(folder, ".h5") as temporary:
        temporary.write_bytes(contents)
        return _published(temporary, batch)


def _published(temporary: Path, batch: range) -> Shard:
    path = temporary.with_name(f"{batch.start:09}-{batch.stop:09}.{_checksum(temporary)}.h5")
    publish(temporary, path)
    return Shard(batch, path)


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


@lru_cache(maxsize=1 << 16)
def _known_checksum(path: Path, modified: int, size: int) -> str:
    return _checksum(path)


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            raise SidelabError(f"{path} is not a run folder: it has no {MANIFEST}")
        try:
            self.manifest: dict[str, Any] = json.loads((self.path / MANIFEST).read_bytes())
            self.campaign: str = self.manifest["campaign"]
            newer = self.manifest["format_version"] > FORMAT_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise SidelabError(f"{self.path / MANIFEST} is damaged: {error!r}") from None
        if newer:
            raise SidelabError(f"{path} was written by a later sidelab; upgrade to open it")

    @staticmethod
    def check_free(path: Path | str | None) -> None:
        """Lets a campaign refuse a folder before it spends time on building."""
        if path is not None and Path(path).exists() and (Path(path).is_file() or any(Path(path).iterdir())):
            raise SidelabError(
                f"{path} is in use, and nothing is overwritten; "
                "choose another folder, or finish a run with `sidelab resume`"
            )

    @classmethod
    def create(cls, path: Path | str | None, campaign: str, settings: Mapping[str, Any]) -> "RunFolder":
        """A new run in `path`, which must be empty, or by default in a new folder under `runs`."""
        cls.check_free(path)
        folder = _new_folder(campaign) if path is None else Path(path)
        folder.mkdir(parents=True, exist_ok=True)
        manifest = {
            "format_version": FORMAT_VERSION,
            "campaign": campaign,
            "created": datetime.now().astimezone().isoformat(timespec="seconds"),
            **settings,
            "packages": {name: version(name) for name in _PACKAGES},
        }
        with _locked(folder), written_atomically(folder / MANIFEST) as temporary:
            temporary.write_text(json.dumps(manifest, indent=2), encoding="utf-8")
        return cls(folder)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps other commands out, and clears away what a killed one left half written."""
        with _locked(self.path):
            for partial in [*self.path.glob(f"{PARTIAL_PREFIX}*"), *self.path.glob(f"*/{PARTIAL_PREFIX}*")]:
                partial.unlink(missing_ok=True)
            yield

    def shards(self, part: str) -> list[Shard]:
        """The finished batches of one part of the run, in order."""
        names = (_SHARD_NAME.fullmatch(path.name) for path in (self.path / part).glob("*.h5"))
        shards = [
            Shard(range(int(name[1]), int(name[2])), self.path / part / name[0]) for name in names if name
        ]
        # A worker that outlives a killed run may finish a batch that a later run has cut differently.
        distinct: list[Shard] = []
        for shard in sorted(shards, key=lambda shard: (shard.batch.start, -shard.batch.stop, shard.path)):
            if not distinct or distinct[-1].batch.stop <= shard.batch.start:
                distinct.append(shard)
        return distinct

    def missing(self, part: str, total: int) -> list[range]:
        """The indices below `total` that no shard holds. Damaged shards are set aside first."""
        for shard in self.shards(part):
            if not shard.is_intact():
                shard.path.replace(shard.path.with_suffix(".damaged"))
        gaps, covered = [], 0
        for batch in [*(shard.batch for shard in self.shards(part)), range(total, total)]:
            gaps.append(range(covered, min(batch.start, total)))
            covered = max(covered, batch.stop)
        return [gap for gap in gaps if gap]

    @property
    def finished(self) -> bool:
        return (self.path / RESULT).exists()

    def write_once(self, name: str, text: Callable[[], str]) -> None:
        """Writes a file of the result, unless an earlier attempt at this run already has."""
        if not (self.path / name).exists():
            with written_atomically(self.path / name) as temporary:
                temporary.write_text(text(), encoding="utf-8", newline="")


def _new_folder(campaign: str) -> Path:
    stem = f"{campaign}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        if not folder.exists():
            try:
                folder.mkdir(parents=True)
                break
            except FileExistsError:
                if not folder.exists():
                    raise
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise SidelabError(f"{folder} is in use by another sidelab command") from None
    try:
        yield
    finally:
        lock.release()
