"""Repairs declarations that the standard forbids, but that have one plain meaning to synthesis tools."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pyslang import Diags
from pyslang.syntax import SyntaxKind

from sidelab.lab.verilog.elaboration import Elaboration
from sidelab.lab.verilog.printing import Parts, Printer
from sidelab.lab.verilog.processes import GENERATE_BRANCHES, ancestors, find, tokens

_PORTS = (SyntaxKind.PortDeclaration, SyntaxKind.ImplicitAnsiPort)
_DECLARATIONS = (*_PORTS, SyntaxKind.NetDeclaration, SyntaxKind.DataDeclaration)
_VECTORS = (SyntaxKind.ImplicitType, SyntaxKind.RegType, SyntaxKind.LogicType, SyntaxKind.IntegerType)
_SCOPES = (
    *(SyntaxKind.ModuleDeclaration, SyntaxKind.GenerateBlock, SyntaxKind.SequentialBlockStatement),
    *(SyntaxKind.FunctionDeclaration, SyntaxKind.TaskDeclaration, SyntaxKind.CompilationUnit),
    *(SyntaxKind.PackageDeclaration, SyntaxKind.InterfaceDeclaration, *GENERATE_BRANCHES),
)
_REDECLARED = (Diags.Redefinition, Diags.RedefinitionDifferentType, Diags.PortDeclDimensionsMismatch)


class _Declared:
    """One name of a declaration, in parts that a repair may change."""

    def __init__(self, declarator: Any) -> None:
        self.declarator, self.is_port, self.dropped = declarator, declarator.parent.kind in _PORTS, False
        head = declarator.parent
        if head.kind == SyntaxKind.ImplicitAnsiPort:
            ports = list(head.parent.ports[::2])
            head = next((p for p in ports[ports.index(head) :: -1] if tokens(p.header)), head)
        head = head.header if self.is_port else head
        field = "dataType" if self.is_port else "type"
        self.type: Any = getattr(head, field, head)
        self.direction = [head.direction.rawText] if hasattr(head, "direction") else []
        self.kind = [head.netType.rawText] if hasattr(head, "netType") else []
        self.ranges: Parts = list(getattr(self.type, "dimensions", []))
        self.is_plain = self.type.kind in _VECTORS and self.kind in ([], ["wire"])
        self.is_plain &= not getattr(head, "modifiers", None)
        if self.is_plain and self.type.kind != SyntaxKind.ImplicitType:
            self.kind.append(self.type.keyword.rawText.replace("reg", "logic"))

    def shape(self) -> list[list[str]]:
        dimensions = (*self.ranges, *self.declarator.dimensions)
        return [
            [self.type.signing.rawText, *{"integer"}.intersection(self.kind)],
            *(tokens(dimension) for dimension in dimensions),
        ]

    def parts(self) -> Parts:
        return [*self.direction, *self.kind, self.type.signing or None, *self.ranges, self.declarator]


def repair_declarations(design: Elaboration, printer: Printer) -> None:
    if not design.reports(*_REDECLARED, Diags.AssignToNet, Diags.CannotIndexScalar):
        return
    names: dict[tuple[Any, str], list[_Declared]] = defaultdict(list)
    every: dict[Any, list[_Declared]] = defaultdict(list)
    for declarator in find(design.syntax, SyntaxKind.Declarator):
        if declarator.parent.kind in _DECLARATIONS:
            every[declarator.parent].append(declared := _Declared(declarator))
            names[_scope(declarator), declarator.name.valueText].append(declared)

    def used_at(code: Any) -> Iterator[list[_Declared]]:
        places = design.reported_at(code)
        for use in find(design.syntax, SyntaxKind.IdentifierName, SyntaxKind.IdentifierSelectName):
            if use.identifier.location in places:
                groups = (names.get((scope, use.identifier.valueText)) for scope in ancestors(use))
                if (group := next(filter(None, groups), None)) and all(one.is_plain for one in group):
                    yield group

    changed: list[_Declared] = []
    places = design.reported_at(*_REDECLARED)
    for group in names.values():
        starts = (part.sourceRange.start for one in group for part in (one.declarator, *one.ranges))
        if all(one.is_plain for one in group) and not places.isdisjoint(starts):
            changed += _merge(group)
    _drop_repeated_genvars(design, printer)
    # Until each name is declared once, slang may have taken the wrong declaration for it.
    if not changed:
        for group in used_at(Diags.CannotIndexScalar):
            for one in (one for one in group if not one.ranges):
                one.ranges = ["[0:0]"]
                changed.append(one)
        for group in used_at(Diags.AssignToNet):
            one = min(group, key=lambda one: one.is_port)
            if not one.declarator.initializer and all(other.direction in ([], ["output"]) for other in group):
                one.kind = ["logic"]
                changed.append(one)
    for declaration in {one.declarator.parent for one in changed}:
        if declaration.kind == SyntaxKind.ImplicitAnsiPort:
            # The ports that follow it must not inherit the change.
            ports = list(declaration.parent.ports[::2])
            for port in ports[ports.index(declaration) :][:2]:
                if port == declaration or (port in every and not tokens(port.header)):
                    printer.rewrites[port] = every[port][0].parts()
        else:
            kept = (one for one in every[declaration] if not one.dropped)
            printer.rewrites[declaration] = [part for one in kept for part in (*one.parts(), ";")]


def _drop_repeated_genvars(design: Elaboration, printer: Printer) -> None:
    seen: set[tuple[Any, str]] = set()
    for declaration in find(design.syntax, SyntaxKind.GenvarDeclaration):
        names = {(_scope(name), name.identifier.valueText): name for name in declaration.identifiers[::2]}
        if not seen.isdisjoint(names):
            new = (name for key, name in names.items() if key not in seen)
            printer.rewrites[declaration] = [part for name in new for part in ("genvar", name, ";")]
        seen.update(names)


def _scope(declared: Any) -> Any:
    return next(node for node in ancestors(declared) if node.kind in _SCOPES)


def _merge(group: list[_Declared]) -> list[_Declared]:
    """Leaves a name one port declaration and one other, if all agree. Returns those that it changes."""
    ports, others = ([one for one in group if one.is_port == wanted] for wanted in (True, False))
    if ports and ports[0].ranges and (bare := [one for one in others if not one.ranges]):
        for one in bare:
            one.ranges = ports[0].ranges
        return bare
    initialised = [one for one in group if one.declarator.initializer]
    alike = all(one.shape() == group[0].shape() for one in group)
    if not alike or len(initialised) > 1 or any(port.direction != ports[0].direction for port in ports):
        return []
    others.sort(key=lambda one: one not in initialised)
    ports.sort(key=lambda one: one not in initialised)
    changed = [*ports[1:], *others[1:]]
    if ports and others and ports[0].kind:
        if others[0] in initialised:
            ports[0].kind = []
            return ports[:1]
        changed.append(others[0])
    for one in changed:
        one.dropped = True
    return changed
