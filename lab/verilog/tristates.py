"""Puts a wire in the place of each z that is assigned, since Yosys would read x there."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pyslang.ast import ExpressionKind, SymbolKind
from pyslang.syntax import SyntaxKind

from sidelab.lab.verilog.markers import FLOATING
from sidelab.lab.verilog.printing import Parts, Printer
from sidelab.lab.verilog.processes import ancestors, find
from sidelab.lab.verilog.semantics import Semantics

_LITERALS = (SyntaxKind.IntegerVectorExpression, SyntaxKind.UnbasedUnsizedLiteralExpression)
_ASSIGNMENTS = (SyntaxKind.AssignmentExpression, SyntaxKind.NonblockingAssignmentExpression)
_CHOICES = (SyntaxKind.ParenthesizedExpression, SyntaxKind.ConditionalExpression)
_JOINS = (SyntaxKind.ConcatenationExpression, SyntaxKind.MultipleConcatenationExpression)
_DRIVING = (
    *(SyntaxKind.ContinuousAssign, SyntaxKind.NetDeclaration, SyntaxKind.AlwaysBlock),
    *(SyntaxKind.AlwaysCombBlock, SyntaxKind.AlwaysFFBlock, SyntaxKind.AlwaysLatchBlock),
)
_CASE_EQUALITIES = (SyntaxKind.CaseEqualityExpression, SyntaxKind.CaseInequalityExpression)
_SWITCH = re.compile(r"(buf|not)if[01]|r?[npc]mos")
_DIGIT_BITS = {"b": 1, "o": 3, "h": 4, "d": 1}
_LITERAL = re.compile(r"(\d*)'s?([bohd]?)([0-9a-fxz]+)")


def lower_floating(facts: Semantics, printer: Printer) -> None:
    """Only a net with several drivers needs it. With one, z is as good as x."""
    unused = set(facts.design.unused_modules())
    used = [member for member in facts.design.syntax.members if member not in unused]
    assigned = [found for member in used for found in _assigned_floats(member)]
    gates = (gate for member in used for gate in find(member, SyntaxKind.PrimitiveInstantiation))
    floats = bool(assigned) or any(_SWITCH.fullmatch(gate.type.rawText) for gate in gates)
    if floats:
        _refuse_tests_for_z(facts)
    for member in used:
        _refuse_other_resolutions(facts, member, floats)
    modules = set()
    for literal, target, module in assigned if facts.overlaps() else ():
        printer.rewrites[literal] = _with_wire(literal, target)
        modules.add(module)
    for module in modules:
        printer.wrap(module.header, [], [f"wire {FLOATING};"])


def _text(literal: Any) -> str:
    parts = (
        (literal.size, literal.base, literal.value) if literal.kind == _LITERALS[0] else (literal.literal,)
    )
    return "".join(part.rawText for part in parts if part).lower().replace("_", "").replace("?", "z")


def _assigned_floats(root: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each literal with a z, with the left side whose width it takes, if any, and its module."""
    for literal in (literal for literal in find(root, *_LITERALS) if "z" in _text(literal)):
        node, fills = literal, True
        while node.parent.kind in (*_CHOICES, *_JOINS):
            node = node.parent
            fills &= node.kind in _CHOICES
        above = list(ancestors(node))
        if node.parent.kind in _ASSIGNMENTS:
            target = node.parent.left
        elif node.parent.kind == SyntaxKind.EqualsValueClause and above[2].kind == SyntaxKind.NetDeclaration:
            target = above[1].name
        else:
            continue
        module = next((outer for outer in above if outer.kind == SyntaxKind.ModuleDeclaration), None)
        if module and any(outer.kind in _DRIVING for outer in above):
            yield literal, target if fills else None, module


def _with_wire(literal: Any, target: Any) -> Parts:
    size, base, digits = _LITERAL.findall(_text(literal))[0]
    each = _DIGIT_BITS.get(base, 1)
    bits = "".join(d * each if d in "xz" else f"{int(d, 16):0{each}b}" for d in digits)
    width = int(size or (max(32, len(bits)) if base else 1))
    bits = bits.rjust(width, bits[0] if bits[0] in "xz" else "0")[-width:]
    runs = [(digit, len(list(run))) for digit, run in groupby(bits)]
    parts: Parts = [", ".join(f"{{{n}{{{FLOATING}}}}}" if d == "z" else f"{n}'b{d * n}" for d, n in runs)]
    if not size and bits[0] == "z" and target is not None:
        # Without a size, it fills whatever it is assigned to.
        parts = [
            "{($bits(",
            target,
            f") > {width} ? $bits(",
            target,
            f") - {width} : 0){{{FLOATING}}}}},",
            *parts,
        ]
    return ["$signed({" if "s" in _text(literal) else "({", *parts, "})"]


def _refuse_tests_for_z(facts: Semantics) -> None:
    """Two states cannot tell a floating net from a low one."""
    for syntax, instances in facts.comparisons.items():
        for comparison in instances if syntax.kind in _CASE_EQUALITIES else ():
            for one, other in ((comparison.left, comparison.right), (comparison.right, comparison.left)):
                value = facts.constant(one) if one.type.isIntegral else None
                names = (
                    facts.design.collect(other, ExpressionKind.NamedValue)
                    if value and value.value.countZs()
                    else []
                )
                if any(name.symbol.kind == SymbolKind.Net for name in names):
                    facts.design.refuse(
                        syntax, "cannot simulate a test for z in a design with tristate drivers"
                    )


def _refuse_other_resolutions(facts: Semantics, member: Any, floats: bool) -> None:
    """All drivers of a net are taken to be equally strong, and z is low in a gate."""
    for strength in find(member, SyntaxKind.DriveStrength):
        kinds = {token.rawText[:-1] for token in (strength.strength0, strength.strength1)}
        if "highz" in kinds or (floats and kinds != {"strong"} and facts.overlaps()):
            facts.design.refuse(strength, "cannot simulate this drive strength")
    for net in find(member, SyntaxKind.NetDeclaration) if floats else ():
        if (kind := net.netType.rawText) in ("wand", "triand"):
            facts.design.refuse(net, f"cannot simulate a {kind} net in a design with tristate drivers")
