"""Rewrites comparisons, `case` and `if` for two states, and so that their gates stay as written."""

from collections import defaultdict
from typing import Any

from pyslang.ast import ExpressionKind
from pyslang.syntax import SyntaxKind

from sidelab.lab.verilog.printing import Printer, join_parts
from sidelab.lab.verilog.processes import find
from sidelab.lab.verilog.semantics import NAMES, Semantics
from sidelab.lab.verilog.tristates import lower_floating

_WILDCARDS = {"case": set(), "casez": {"z"}, "casex": {"x", "z"}}


def lower_conditions(facts: Semantics, printer: Printer) -> None:
    lower_floating(facts, printer)
    for syntax, instances in facts.comparisons.items():
        _lower_comparison(facts, printer, syntax, instances)
    impossible = _impossible_labels(facts)
    for case in find(facts.design.syntax, SyntaxKind.CaseStatement):
        _lower_case(case, impossible, printer)
    # With a net of its own, no branch is pruned for what another one tests.
    wide = {case.syntax for case in facts.cases if not _is_signal_bit(case.expr)}
    selectors = [case.expr for case in {case.syntax for case in facts.cases} - wide]
    predicates = [branch.predicate for branch in find(facts.design.syntax, SyntaxKind.ConditionalStatement)]
    for condition in (*selectors, *predicates):
        printer.wrap(condition, ["!(!("], ["))"])


def _is_signal_bit(expression: Any) -> bool:
    while expression.kind == ExpressionKind.Conversion and expression.isImplicit:
        expression = expression.operand
    is_signal = expression.kind in (*NAMES, ExpressionKind.ElementSelect)
    return is_signal and expression.type.bitWidth == 1 and not expression.type.isSigned


def _unknown_digits(facts: Semantics, expression: Any) -> set[str]:
    """Those of a constant, or of the constants in a concatenation."""
    if not expression.type.isIntegral:
        return set()
    if value := facts.constant(expression):
        counts = {"x": value.value.countXs(), "z": value.value.countZs()}
        return {digit for digit, count in counts.items() if count}
    if expression.kind == ExpressionKind.Concatenation:
        return set().union(*(_unknown_digits(facts, operand) for operand in expression.operands))
    inner = {ExpressionKind.Conversion: "operand", ExpressionKind.Replication: "concat"}.get(expression.kind)
    return _unknown_digits(facts, getattr(expression, inner)) if inner else set()


def _lower_comparison(facts: Semantics, printer: Printer, syntax: Any, instances: list[Any]) -> None:
    """No signal equals x or z. Were those digits read as zero, one would."""
    for comparison in instances:
        operands = (comparison.left, syntax.left, syntax.right), (comparison.right, syntax.right, syntax.left)
        for operand, unknown, other in operands:
            if not _unknown_digits(facts, operand) or facts.constant(comparison):
                continue
            if not facts.constant(operand):
                facts.design.refuse(syntax, "cannot compare signals that are joined with x or z")
            if syntax.kind == SyntaxKind.InequalityExpression:
                printer.rewrites[syntax] = ["((", other, ") !=? (", unknown, "))"]
                return
            # In another instance the constant may be known, and the argument of a function may well be x.
            stands = ["!$isunknown(", unknown, ") || ((", other, ") == (", other, ")) !== 1'b1"]
            differs = syntax.kind == SyntaxKind.CaseInequalityExpression
            printer.rewrites[syntax] = ["(", *stands, "? (", syntax, f") : 1'b{differs:d})"]
            return


def _impossible_labels(facts: Semantics) -> set[Any]:
    """The syntax of those with an x or z that is no wildcard."""
    outcomes = defaultdict[Any, set[bool]](set)
    for case in facts.cases:
        syntax = case.syntax
        if _unknown_digits(facts, case.expr):
            facts.design.refuse(syntax.expr, "cannot simulate a `case` that selects by x or z")
        if syntax.matchesOrInside:
            continue
        items = (item for item in syntax.items if item.kind == SyntaxKind.StandardCaseItem)
        for item, group in zip(items, case.items, strict=True):
            for label, value in zip(item.expressions[::2], group.expressions, strict=True):
                outcomes[label].add(_unknown_digits(facts, value) <= _WILDCARDS[syntax.caseKeyword.rawText])
                if len(outcomes[label]) > 1:
                    facts.design.refuse(label, "this label has x or z in only some instances")
    return {label for label, possible in outcomes.items() if not any(possible)}


def _lower_case(case: Any, impossible: set[Any], printer: Printer) -> None:
    """The first item that matches is taken, whatever the designer has promised."""
    kept = [case.caseKeyword, case.openParen, case.expr, case.closeParen, case.matchesOrInside or None]
    printer.rewrites[case] = [*kept, *case.items, case.endcase]
    for item in case.items:
        if item.kind == SyntaxKind.StandardCaseItem and impossible.intersection(item.expressions[::2]):
            possible = [label for label in item.expressions[::2] if label not in impossible]
            listed = join_parts(",", ([label] for label in possible))
            printer.rewrites[item] = [*listed, item.colon, item.clause] if possible else []
