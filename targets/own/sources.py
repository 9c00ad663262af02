"""Gathers a user's files with all that they include, so that a design builds in any folder on any machine."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sidelab.lab.errors import SidelabError

MAX_SOURCE_BYTES = 1 << 26
_INCLUDE = re.compile(r'((?:`include|^[ \t]*#[ \t]*include)[ \t]*)(?:"([^"\n]+)"|<([^>\n]+)>)', re.MULTILINE)
_FILE_NAME = re.compile(r'()"([^"\n]{1,200}\.\w+)"()')


class Sources:
    """Files by their names below their common folder. Includes are rewritten to those names, in place."""

    def __init__(self, paths: Sequence[Path], folder: Path, include: Sequence[Path], extra: str = "") -> None:
        """`extra` is text of the description that may name a file for $readmemh, as parameters do."""
        self._search = [*include, folder]
        self._texts: dict[Path, str] = {}
        self._gather(paths, _INCLUDE)
        self._patterns = [_INCLUDE]
        code = list(self._texts)
        if any("$readmem" in text for text in self._texts.values()):
            self._patterns.append(_FILE_NAME)
            for text, beside in [(extra, folder), *((self._texts[path], path.parent) for path in code)]:
                self._gather(self._named(text, beside, _FILE_NAME), None)
        self._folder, self._compiled = folder, set(paths)
        self._root = Path(os.path.commonpath([path.parent for path in self._texts] or [folder]))
        #: Of `paths`, in order.
        self.names = [self._name(path) for path in paths]
        self.files = {
            self._name(path): self.rewritten(text, path.parent) if path in code else text
            for path, text in self._texts.items()
        }

    def rewritten(self, text: str, beside: Path | None = None) -> str:
        def renamed(match: re.Match[str]) -> str:
            path = self._find(match, beside or self._folder)
            return f'{match[1]}"{self._name(path)}"' if path in self._texts else match[0]

        for pattern in reversed(self._patterns):
            text = pattern.sub(renamed, text)
        return text

    def _gather(self, paths: Sequence[Path], naming: re.Pattern[str] | None) -> None:
        for path in paths:
            if path not in self._texts:
                if path.stat().st_size > MAX_SOURCE_BYTES:
                    raise SidelabError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
                self._texts[path] = path.read_text(encoding="utf-8-sig", errors="replace")
                if naming:
                    self._gather(self._named(self._texts[path], path.parent, naming), naming)

    def _named(self, text: str, beside: Path, pattern: re.Pattern[str]) -> list[Path]:
        """A name that is not found may be in a comment or a branch not taken, so it is left to the tools."""
        return [path for match in pattern.finditer(text) if (path := self._find(match, beside))]

    def _find(self, match: re.Match[str], beside: Path) -> Path | None:
        before = match.string[max(0, match.start() - 80) : match.start()]
        if match.re is _FILE_NAME and before.rstrip().endswith("`include"):
            return None
        folders = [beside, *self._search] if match[2] else self._search[:-1]
        candidates = (folder / (match[2] or match[3]) for folder in folders)
        return next((path.resolve() for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113

    def _name(self, path: Path) -> str:
        # No name can end a quotation or pass for an option, and included C is not compiled a second time.
        name = re.sub(r'^[-@]|["\\\n]', "_", path.relative_to(self._root).as_posix())
        return name + ".inc" * (path.suffix in (".c", ".S") and path not in self._compiled)
