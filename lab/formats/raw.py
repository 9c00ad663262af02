"""Samples with nothing around them, whose type and length the user gives."""

import re
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.formats.matrix import FileMatrix
from sidelab.lab.formats.names import channel_in_name
from sidelab.lab.formats.stored import FileTraces

SUFFIXES = ".raw", ".bin"
_LAYOUT = re.compile(r"(u?int(?:8|16|32)|float(?:32|64))(le|be|)(?::([1-9]\d{0,17})(?::(\d{1,18}))?)?")


class Layout(NamedTuple):
    dtype: np.dtype
    #: Of each trace. None: a file is one trace.
    samples: int | None
    header_bytes: int

    @classmethod
    def parse(cls, written: str) -> "Layout":
        if not (match := _LAYOUT.fullmatch(str(written).lower())):
            raise UsageError(
                f"`raw=` is TYPE[:SAMPLES[:HEADER_BYTES]], such as int16:5000, not {written!r:.60}. The "
                "types are int8 to int32, uint8 to uint32, float32 and float64; int16be is big-endian"
            )
        dtype = np.dtype(match[1]).newbyteorder(">" if match[2] == "be" else "<")
        return cls(dtype, int(match[3]) if match[3] else None, int(match[4] or 0))

    def read(self, path: Path, channel: str | None) -> FileTraces:
        source = channel_in_name(path, path.stem, channel)
        held = max(0, path.stat().st_size - self.header_bytes)
        samples = self.samples or max(1, held // self.dtype.itemsize)
        count, spare = divmod(held, each := samples * self.dtype.itemsize)
        if spare:
            raise SidelabError(
                f"{path} is truncated, or `raw=` is wrong: {held:,} bytes are {count:,} traces of {each:,} "
                f"bytes, and {spare:,} more"
            )
        traces = FileTraces(FileMatrix.packed(path, self.header_bytes, (count, samples), self.dtype), path)
        traces.channel = source
        return traces


def read_unknown(path: Path, channel: str | None = None, profiling: bool = False) -> NoReturn:
    ask_for_layout(path, "does not say what it holds")


def ask_for_layout(path: Path, cause: str) -> NoReturn:
    raise UsageError(f"{path} {cause}; for bare samples, give their type and length, as in `raw=` int16:5000")
