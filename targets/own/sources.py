"""Gathers a user's files with all that they include, so that a design builds in any folder on any machine."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sidelab.lab.errors import SidelabError

MAX_SOURCE_BYTES = 1 << 26
_INCLUDE = re.compile(
    rb'((?:`include|(?:^|\r|\xef\xbb\xbf)[ \t]*#[ \t]*include)[ \t]*)(?:"([^"\r\n]+)"|<([^>\r\n]+)>)',
    re.MULTILINE,
)
_FILE_NAME = re.compile(rb'(\$readmem[hb]\s*\(\s*|(?="[^"\r\n]+\.\w+"))"([^"\r\n]{1,200})"()')


class Sources:
    """Files by their names below their common folder. Includes are rewritten to those names, in place."""

    def __init__(self, paths: Sequence[Path], folder: Path, include: Sequence[Path], extra: str = "") -> None:
        """`extra` is text of the description that may name a file for $readmemh, as parameters do."""
        self._search = [*include, folder]
        self._contents: dict[Path, bytes] = {}
        self._gather(paths, _INCLUDE)
        self._patterns = [_INCLUDE]
        code = list(self._contents)
        if any(b"$readmem" in content for content in self._contents.values()):
            self._patterns.append(_FILE_NAME)
            naming = [(extra.encode(), folder), *((self._contents[path], path.parent) for path in code)]
            for content, beside in naming:
                self._gather(self._named(content, beside, _FILE_NAME), None)
        self._folder, self._compiled = folder, set(paths)
        self._root = Path(os.path.commonpath([path.parent for path in self._contents] or [folder]))
        #: Of `paths`, in order.
        self.names = [self._name(path) for path in paths]
        #: Of the files that are only named in strings, as those for $readmemh are.
        self.data = {self._name(path) for path in self._contents.keys() - code}
        #: As bytes, because the bytes of a string literal are part of the program.
        self.files = {
            self._name(path): self.rewritten(content, path.parent) if path in code else content
            for path, content in self._contents.items()
        }

    def rewritten(self, content: bytes, beside: Path | None = None) -> bytes:
        def renamed(match: re.Match[bytes]) -> bytes:
            path = self._find(match, beside or self._folder)
            return b'%b"%b"' % (match[1], self._name(path).encode()) if path in self._contents else match[0]

        for pattern in reversed(self._patterns):
            content = pattern.sub(renamed, content)
        return content

    def _gather(self, paths: Sequence[Path], naming: re.Pattern[bytes] | None) -> None:
        for path in paths:
            if path not in self._contents:
                if path.stat().st_size > MAX_SOURCE_BYTES:
                    raise SidelabError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
                self._contents[path] = path.read_bytes()
                if naming:
                    self._gather(self._named(self._contents[path], path.parent, naming), naming)

    def _named(self, content: bytes, beside: Path, pattern: re.Pattern[bytes]) -> list[Path]:
        """A name that is not found may be in a comment or a branch not taken, so it is left to the tools."""
        return [path for match in pattern.finditer(content) if (path := self._find(match, beside))]

    def _find(self, match: re.Match[bytes], beside: Path) -> Path | None:
        before = match.string[max(0, match.start() - 80) : match.start()]
        if match.re is _FILE_NAME and before.rstrip().endswith(b"`include"):
            return None
        folders = [beside, *self._search] if match[2] else self._search[:-1]
        candidates = (folder / os.fsdecode(match[2] or match[3]) for folder in folders)
        return next((path.resolve() for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113

    def _name(self, path: Path) -> str:
        # No name can end a quotation or pass for an option, and included C is not compiled a second time.
        name = re.sub(r'^[-@]|["\\\n\ud800-\udfff]', "_", path.relative_to(self._root).as_posix())
        return f"{name}.inc" if path.suffix in (".c", ".S") and path not in self._compiled else name
