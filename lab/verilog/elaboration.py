"""Parses and elaborates a design, and refuses what the standard does not allow."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pyslang import DiagnosticSeverity, Diags
from pyslang.ast import SymbolKind, VisitAction
from pyslang.driver import Driver
from pyslang.syntax import SyntaxKind

from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.options import RELAXATIONS

#: Files that each include the next one twice take time exponential in the depth, so it grows in steps.
_INCLUDE_DEPTHS = range(8, 65, 4)
_SHOWN_ERRORS = 8
_SYNTHESIS = " ".join(
    f"--translate-off-format {tool},{word}_off,{word}_on"
    for tool in ("pragma", "synopsys", "synthesis", "xilinx")
    for word in ("translate", "synthesis")
)
#: A comma at the end of a list, which is dropped; Yosys refuses whatever else causes the first two.
#: A `translate_off` without its counterpart lasts to the end of its file.
_TOLERATED = (Diags.MisplacedTrailingSeparator, Diags.MixingOrderedAndNamedPorts, Diags.UnclosedTranslateOff)
_FAILURES = (DiagnosticSeverity.Error, DiagnosticSeverity.Fatal)
_KEYWORDS_FILE = "sidelab_keywords.v"


class Elaboration:
    def __init__(self, sources: Sequence[str], top: str) -> None:
        self.top = top
        system_verilog = any(name.endswith(".sv") for name in sources)
        if errors := self._parse(sources, system_verilog):
            if not system_verilog and not self._parse(sources, True):
                errors.append(
                    "If this is SystemVerilog, end a file name in .sv, "
                    'or set language = "systemverilog" in the description.'
                )
            raise SidelabError("\n".join(errors))
        self.syntax: Any = self._driver.syntaxTrees[0].root
        self.compilation = self._driver.createCompilation()
        self.root = self.compilation.getRoot()
        #: The names of the modules that the top instantiates, however deep.
        self.modules: set[str] = set()
        self.visit_all({SymbolKind.Instance: lambda found: self.modules.add(found.definition.name)})

    def _parse(self, sources: Sequence[str], system_verilog: bool) -> list[str]:
        for depth in _INCLUDE_DEPTHS:
            diagnostics = self._parse_to_depth(sources, system_verilog, depth)
            cut = [found.location for found in diagnostics if found.code == Diags.ExceededMaxIncludeDepth]
            if not cut:
                break
            self._refuse_cycle(cut[0])
        return self._errors(diagnostics)

    def _refuse_cycle(self, location: Any) -> None:
        """Under guards, a file may be entered a second time, but not a third."""
        entered: Counter[str] = Counter()
        while location:
            file, _ = self.line(location)
            entered[file] += 1
            if entered[file] == 3:
                self.refuse(location, "this file includes itself, directly or through others")
            location = self.manager.getIncludedFrom(self.manager.getFullyExpandedLoc(location).buffer)

    def _parse_to_depth(self, sources: Sequence[str], system_verilog: bool, depth: int) -> Any:
        options = f"slang {RELAXATIONS} {_SYNTHESIS} -DSYNTHESIS=1 -DSIDELAB=1 --single-unit -j1 -I."
        options += f" --top {self.top} --max-include-depth {depth} --error-limit 0"
        driver = self._driver = Driver()
        driver.addStandardArgs()
        if not system_verilog:
            # Words that only SystemVerilog reserves are names here.
            Path(_KEYWORDS_FILE).write_text('`begin_keywords "1364-2001-noconfig"\n`define YOSYS 1\n')
            sources = [_KEYWORDS_FILE, *sources]
        for name in sources:
            driver.sourceLoader.addFiles(name)
        if not (driver.parseCommandLine(options) and driver.processOptions() and driver.parseAllSources()):
            raise SidelabError(f"slang cannot read {', '.join(sources)}")
        self.manager = driver.sourceManager
        return driver.syntaxTrees[0].diagnostics

    def check(self) -> None:
        if errors := self._errors(self._diagnostics()):
            raise SidelabError("\n".join(errors))

    def reports(self, *codes: Any) -> bool:
        return any(found.code in codes for found in self.compilation.getSemanticDiagnostics())

    def reported_at(self, *codes: Any) -> set[Any]:
        """Where these errors, and the ranges that they mark, begin."""
        errors = [error for error in self._diagnostics() if error.code in codes]
        return {at for error in errors for at in (error.location, *(part.start for part in error.ranges))}

    def _diagnostics(self) -> list[Any]:
        """Errors in modules that nothing instantiates, such as test benches, do not count."""
        return [found for found in self.compilation.getSemanticDiagnostics() if self._is_used(found.symbol)]

    def _is_used(self, symbol: Any) -> bool:
        if symbol is None:
            return True
        definition = (
            symbol.definition if symbol.kind == SymbolKind.InstanceBody else symbol.declaringDefinition
        )
        return definition is None or definition.name in self.modules

    def _errors(self, diagnostics: Iterable[Any]) -> list[str]:
        engine, errors = self._driver.diagEngine, dict[str, None]()
        for found in diagnostics:
            severity = engine.getSeverity(found.code, found.location)
            if severity in _FAILURES and found.code not in _TOLERATED:
                errors[f"{self.place(found.location)}: {engine.formatMessage(found)}"] = None
        return list(errors)[:_SHOWN_ERRORS]

    def visit(self, node: Any, handlers: dict[Any, Any]) -> None:
        """Visits what is elaborated, which a generate block under a false condition is not."""

        def enter(block: Any) -> VisitAction:
            return VisitAction.Skip if block.isUninstantiated else VisitAction.Advance

        node.visit(lookup_table={SymbolKind.GenerateBlock: enter, **handlers})

    def collect(self, node: Any, *kinds: Any) -> list[Any]:
        """What `visit` finds of these kinds."""
        found: list[Any] = []
        self.visit(node, dict.fromkeys(kinds, found.append))
        return found

    def visit_all(self, handlers: dict[Any, Any]) -> None:
        for scope in (*self.root.compilationUnits, *self.root.topInstances):
            self.visit(scope, handlers)

    def line(self, location: Any) -> tuple[str, int]:
        """For the text of a macro, where it is used."""
        location = self.manager.getFullyExpandedLoc(location)
        return self.manager.getFileName(location), self.manager.getLineNumber(location)

    def place(self, where: Any) -> str:
        """Of a location, or of the start of a node."""
        location = where.sourceRange.start if hasattr(where, "sourceRange") else where
        return "{}:{}".format(*self.line(location))

    def refuse(self, where: Any, reason: str) -> NoReturn:
        raise SidelabError(f"{self.place(where)}: {reason}")

    def unused_modules(self) -> list[Any]:
        kinds = SyntaxKind.ModuleDeclaration, SyntaxKind.ProgramDeclaration
        declarations = (member for member in self.syntax.members if member.kind in kinds)
        return [module for module in declarations if module.header.name.valueText not in self.modules]
