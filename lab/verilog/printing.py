"""Writes a syntax tree out with its macros expanded and some nodes rewritten. Each token keeps its line."""

from collections.abc import Callable, Iterable
from typing import Any

from pyslang.ast import VisitAction
from pyslang.parsing import Token, TokenKind

from sidelab.lab.verilog.elaboration import Elaboration

#: Text, nodes and tokens, and functions that write by themselves.
Parts = list[Any]


def join_parts(separator: str, items: Iterable[Parts]) -> Parts:
    return [part for item in items for part in (separator, *item)][1:]


class Printer:
    def __init__(self, design: Elaboration) -> None:
        self._design = design
        #: What is written in place of a node. The node itself, among its parts, stands for its own text.
        self.rewrites: dict[Any, Parts] = {}
        #: Asked first, while it is set. None leaves the node alone.
        self.substitute: Callable[[Any], Parts | None] | None = None
        #: What is written in place of a name, wherever it stands.
        self.renamed: dict[str, str] = {}
        self._pieces: list[str] = []
        self._line = "", 0
        self._end: Any = None
        self._inside: set[Any] = set()

    def wrap(self, node: Any, before: Parts, after: Parts) -> None:
        self.rewrites[node] = [*before, *self.rewrites.get(node, [node]), *after]

    def text(self) -> str:
        """Without the modules that nothing instantiates."""
        self.rewrites |= {module: [] for module in self._design.unused_modules()}
        self.write(self._design.syntax)
        return "".join(self._pieces) + "\n"

    def write(self, *parts: Any) -> None:
        for part in parts:
            if isinstance(part, str):
                self._pieces.append(f" {part} ")
            elif isinstance(part, Token):
                self._token(part)
            elif callable(part):
                part()
            elif part is not None:
                part.visit(self._visit)

    def _visit(self, node: Any) -> VisitAction | None:
        if type(node) is Token:
            self._token(node)
            return None
        parts = self.substitute(node) if self.substitute else None
        if parts is None:
            parts = self.rewrites.get(node)
        if parts is None or node in self._inside:
            return None
        self._inside.add(node)
        self.write(*parts)
        self._inside.remove(node)
        return VisitAction.Skip

    def _token(self, token: Token) -> None:
        if not (text := token.rawText):
            return
        pieces, kind, extent = self._pieces, token.kind, token.range
        if (start := extent.start) != self._end:
            file, number = line = self._design.line(start)
            if line == self._line:
                pieces.append(" ")
            else:
                follows = line == (self._line[0], self._line[1] + 1)
                pieces.append("\n" if follows else f'\n`line {number} "{file}" 0\n')
                self._line = line
        self._end = extent.end
        # Escaped, a name is never taken for a keyword.
        if kind == TokenKind.Identifier:
            text = f"\\{self.renamed.get(name := token.valueText, name)} "
        pieces.append(text)
