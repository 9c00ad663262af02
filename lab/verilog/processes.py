"""Rewrites `always` and `initial` blocks that Yosys refuses or misreads into ones that mean the same."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any

from pyslang.ast import VariableLifetime, VisitAction
from pyslang.parsing import Token, TokenKind
from pyslang.syntax import SyntaxKind

from sidelab.lab.verilog.elaboration import Elaboration
from sidelab.lab.verilog.markers import BLOCKING
from sidelab.lab.verilog.options import CONSTANT_RESET
from sidelab.lab.verilog.printing import Parts, Printer, join_parts
from sidelab.lab.verilog.semantics import COMPARISONS, Semantics, Write, may_overlap

WAITS = (
    *(SyntaxKind.EventControl, SyntaxKind.EventControlWithExpression, SyntaxKind.ImplicitEventControl),
    *(SyntaxKind.RepeatedEventControl, SyntaxKind.CycleDelay, SyntaxKind.WaitStatement),
)
GENERATE_BRANCHES = (
    *(SyntaxKind.IfGenerate, SyntaxKind.ElseClause, SyntaxKind.LoopGenerate),
    *(SyntaxKind.StandardCaseItem, SyntaxKind.DefaultCaseItem),
)
_BRANCHES = (SyntaxKind.ConditionalStatement, SyntaxKind.CaseStatement)
_LOOPS = (SyntaxKind.ForLoopStatement, SyntaxKind.LoopStatement, SyntaxKind.ForeachLoopStatement)
_ROUTINES = (SyntaxKind.TaskDeclaration, SyntaxKind.FunctionDeclaration)
_VARIABLES = (SyntaxKind.IdentifierName, SyntaxKind.IdentifierSelectName)
_ASSERTIONS = (
    *(SyntaxKind.AssertPropertyStatement, SyntaxKind.AssumePropertyStatement),
    *(
        SyntaxKind.CoverPropertyStatement,
        SyntaxKind.CoverSequenceStatement,
        SyntaxKind.RestrictPropertyStatement,
    ),
)


def find(node: Any, *kinds: Any) -> list[Any]:
    """The nodes of these kinds in `node`, apart from those in concurrent assertions."""
    found: list[Any] = []
    skipped = dict.fromkeys(_ASSERTIONS, lambda _: VisitAction.Skip)
    node.visit(lookup_table=skipped | dict.fromkeys(kinds, found.append))
    return found


def ancestors(node: Any) -> Iterator[Any]:
    while (node := node.parent) is not None:
        yield node


def refuse_waiting(design: Elaboration, waits: list[Any]) -> None:
    if waits:
        reason = "cannot simulate a block that waits, other than for the events at its start"
        design.refuse(waits[0], reason)


class Process:
    def __init__(self, facts: Semantics, printer: Printer, syntax: Any) -> None:
        self._printer, self._syntax, self._facts = printer, syntax, facts
        self._writes = [write for write in facts.writes[syntax].values() if not self._is_shared(write)]
        self._body, self._control = syntax.statement, None
        self._attributes: Parts = []
        repeats = syntax.kind in (SyntaxKind.AlwaysBlock, SyntaxKind.AlwaysFFBlock)
        if repeats and self._body.kind == SyntaxKind.TimingControlStatement:
            self._body, self._control = self._body.statement, self._body.timingControl
        events = find(self._control, SyntaxKind.SignalEventExpression) if self._control else []
        self._edges = [event for event in events if event.edge]

    def _is_shared(self, write: Write) -> bool:
        """A non-blocking assignment in a task cannot be rewritten for one of several blocks that call it."""
        if write.blocking or write.call is None:
            return False
        others = (writes for block, writes in self._facts.writes.items() if block != self._syntax)
        return any(other.syntax == write.syntax for writes in others for other in writes.values())

    def lower(self) -> None:
        self._refuse_waiting()
        if self._syntax.kind == SyntaxKind.InitialBlock:
            self._lower_initial()
            return
        kinds = {(write.variable.name, write.blocking) for write in self._writes}
        mixed = {name for name, blocking in kinds if blocking and (name, False) in kinds}
        # What a blocking assignment clocks sees the values from before the edge's other assignments.
        if at_once := sorted(
            {name for name, _ in kinds if (name, False) not in kinds and name.isidentifier()}
        ):
            self._attributes = [f'(* {BLOCKING} = "{" ".join(at_once)}" *)']
            self._printer.wrap(self._syntax, self._attributes, [])
        if not self._edges:
            if self._syntax.kind != SyntaxKind.AlwaysLatchBlock:
                self._complete_cases()
            for name in mixed:
                self._make_blocking([write for write in self._writes if write.variable.name == name])
        elif len(self._edges) > 1:
            self._lower_asynchronous(sorted(mixed))
        else:
            self._lower_synchronous(sorted(mixed))

    def _lower_initial(self) -> None:
        read = self._facts.initial_reads[self._syntax]
        updated = {write.variable.name for write in self._writes if not write.blocking}
        self._make_blocking([write for write in self._writes if write.variable.name not in read])
        if deferred := sorted(updated.intersection(read)):
            self._printer.wrap(self._body, *self._defer_updates(deferred))
        self._use_whole(sorted(name for name, variable in read.items() if variable.type.isUnpackedArray))

    def _lower_synchronous(self, mixed: list[str]) -> None:
        (clock,) = self._edges
        if mixed or _mentions(self._body, clock.expr):
            body = partial(self._write_body, [clock], clock, "")
            before, after = self._defer_updates(mixed)
            head = *self._attributes, self._syntax.keyword, self._control
            self._printer.rewrites[self._syntax] = [*head, *before, body, *after]

    def _refuse_waiting(self) -> None:
        """Delays are ignored, which is right only where they postpone a value within its cycle."""
        waits = find(self._body, *WAITS)
        if self._syntax.kind == SyntaxKind.InitialBlock:
            delays = find(self._body, SyntaxKind.DelayControl)
            waits += [delay for delay in delays if tokens(delay) != ["#", "0"]]
        elif self._syntax.kind == SyntaxKind.AlwaysBlock and (
            self._control is None or self._control.kind == SyntaxKind.DelayControl
        ):
            waits.append(self._body)
        if self._control:
            waits += find(self._control, SyntaxKind.IffEventClause)
        # A block that only prints or asserts may wait as it likes.
        called = (
            statement.expr.getFirstToken() for statement in find(self._body, SyntaxKind.ExpressionStatement)
        )
        if waits and any(
            token.kind != TokenKind.SystemIdentifier or "readmem" in token.rawText for token in called
        ):
            refuse_waiting(self._facts.design, waits)

    def _make_blocking(self, writes: list[Write]) -> None:
        """Not where a blocking assignment can follow, as it would then win. Yosys refuses that."""
        overtaken = {
            write.syntax
            for index, write in enumerate(writes)
            if not write.blocking
            for other in writes[index:]
            if other.blocking
            and other.variable.name == write.variable.name
            and not _are_exclusive(write, other)
        }
        for syntax in {write.syntax for write in writes if not write.blocking} - overtaken:
            self._printer.rewrites[syntax] = [syntax.left, "=", syntax.right]

    def _defer_updates(self, names: list[str]) -> tuple[Parts, Parts]:
        """For variables that take both kinds of assignment: what goes before and after the block's body.

        A non-blocking assignment then notes its value and the bits that it writes, and the end applies them.
        """
        if not names:
            return [], []
        before, cleared, after = ["begin"], [], []
        updates: dict[Any, set[str]] = defaultdict(set)
        for write in self._writes:
            if not write.blocking:
                updates[write.syntax].add(write.variable.name)
        # A concatenation is deferred whole.
        while more := {n for group in updates.values() if group & set(names) for n in group} - set(names):
            names = [*names, *sorted(more)]
        for name in names:
            variable, value, mask, flat = (f"\\{name}{end} " for end in ("", "$value", "$mask", "$flat"))
            before.append(f"typedef logic [$bits({variable}) - 1:0] {flat};")
            zero = f"type({variable})'({flat}'(0))"
            in_tasks = [w for w in self._writes if w.call and not w.blocking and w.variable.name == name]
            if in_tasks:
                task = next(node for node in ancestors(in_tasks[0].syntax) if node.kind in _ROUTINES)
                self._printer.wrap(task, [f"var type({variable}) {value}, {mask};"], [])
                cleared += [f"{n} = {zero};" for n in (value, mask)]
            else:
                before += [f"var automatic type({variable}) {n} = {zero};" for n in (value, mask)]
            merged = f"{flat}'({variable}) & ~{flat}'({mask}) | {flat}'({value})"
            after.append(f"{variable} = type({variable})'({merged});")
        for update in updates:
            noted, written = (_renamed(update.left, names, end) for end in ("$value", "$mask"))
            if noted and written:
                self._printer.rewrites[update.parent] = [
                    *("begin", *noted, "=", update.right, ";"),
                    *(*written, "= '1; end"),
                ]
        return [*before, *cleared], [*after, "end"]

    def _complete_cases(self) -> None:
        """Where no item of a `full_case` or `unique case` matches, what would need a latch is x, so zero."""
        for case in find(self._body, SyntaxKind.CaseStatement):
            if not is_declared_full(case) or any(
                item.kind == SyntaxKind.DefaultCaseItem for item in case.items
            ):
                continue
            path = [case, *ancestors(case)]
            earlier = {
                item
                for inner, block in pairwise(path)
                if block.kind == SyntaxKind.SequentialBlockStatement
                for item in block.items[: block.items.index(inner)]
            }
            placed = [(write, set(ancestors(write.call or write.syntax))) for write in self._writes]
            settled = defaultdict[str, list[list[range]]](list)
            for write in (write for write, above in placed if above & earlier):
                settled[write.variable.name].append(write.indices)
            loops = [node for node in path if node.kind in _LOOPS]
            in_default: dict[str, Parts] = {}
            before_loop: dict[str, Parts] = {}
            for write, above in placed:
                variable = write.variable
                declared = set(ancestors(variable.syntax)) if variable.syntax else set()
                is_local = case in declared or variable.lifetime == VariableLifetime.Automatic
                if case not in above or is_local or write.call:
                    continue
                target, kind, indices = write.target.syntax, write.target.type, write.indices
                if target is None or any(node.kind in _LOOPS for node in above.difference(path)):
                    target, kind, indices = f"\\{variable.name} ", variable.type, []
                if any(may_overlap(indices, other) for other in settled[variable.name]):
                    continue
                zero = "'0" if kind.isIntegral else "'{default: '0}"
                # What an earlier pass of a loop has assigned must stay.
                carried = loops and loops[-1] not in declared and not _has_variable_index(target)
                zeroings = before_loop if carried else in_default
                zeroings[str(target).strip()] = [target, "=" if write.blocking else "<=", zero, ";"]
            self._printer.wrap(case.items[-1], [], ["default: begin", *chain(*in_default.values()), "end"])
            if before_loop:
                self._printer.wrap(loops[-1], ["begin", *chain(*before_loop.values())], ["end"])

    def _lower_asynchronous(self, mixed: list[str]) -> None:
        """Yosys knows one asynchronous input, tested by an `if` around all else.

        So the inputs are joined in one, and the body is written once for each that may be the first
        active one, and once for none, with their levels in place of their names.
        """
        read = [edge for edge in self._edges if _mentions(self._body, edge.expr)]
        if len(read) < len(self._edges) - 1:
            return
        tested, rest = [], self._body
        while (branch := _only_statement(rest)).kind == SyntaxKind.ConditionalStatement:
            if not (edge := next((e for e in read if e not in tested and self._tests(branch, e)), None)):
                break
            tested.append(edge)
            if not (rest := branch.elseClause and branch.elseClause.clause):
                break
        # As in `if (reset) ... else if (clock)`.
        reads_clock = len(tested) == len(self._edges)
        if reads_clock:
            read.remove(tested.pop())
        elif len(read) == len(self._edges):
            return
        (clock,) = (edge for edge in self._edges if edge not in read)
        before, after = self._defer_updates(mixed)
        edges = tested + [edge for edge in read if edge not in tested]
        active = [["(" if _rises(edge) else "!(", edge.expr, ")"] for edge in edges]
        joined = f"sidelab_reset_{len(self._printer.rewrites)}"
        statement: Parts = [self._syntax.keyword, "@(", clock, f"or posedge {joined}) if ({joined}) begin"]
        for index, condition in enumerate(active):
            copy = [*before, partial(self._write_body, edges[: index + 1], edges[index], f"_{index}"), *after]
            is_last = index == len(active) - 1
            statement += [*copy, "end else"] if is_last else ["if (", *condition, ")", *copy, "else"]
        statement += [*before, partial(self._write_body, [*edges, clock], clock, ""), *after]
        if len(tested) == len(edges) == 1 and rest and not (mixed or reads_clock):
            self._printer.rewrites[_only_statement(self._body).predicate] = active[0]
            return
        marker = [f"(* {CONSTANT_RESET} *)"] if len(tested) < len(edges) else []
        self._replace(
            [f"wire {joined} =", *join_parts("||", active), ";", *self._attributes, *marker, *statement]
        )

    def _tests(self, branch: Any, edge: Any) -> bool:
        """Whether the condition of an `if` is plainly that the edge's signal is active."""
        signal, condition = ("".join(tokens(node)) for node in (edge.expr, branch.predicate))
        levels = {signal: {True}, f"!{signal}": {False}, f"~{signal}": {False}}
        for syntax in find(branch.predicate, *COMPARISONS):
            sides = ["".join(tokens(side)) for side in (syntax.left, syntax.right)]
            if signal not in sides:
                continue
            tests = self._facts.comparisons.get(syntax, [])
            values = [self._facts.constant(test.right if sides[0] == signal else test.left) for test in tests]
            if all(value and not value.hasUnknown() and int(value.value) in (0, 1) for value in values):
                equal, text = syntax.operatorToken.rawText.startswith("="), "".join(tokens(syntax))
                levels[text] = {value.isTrue() == equal for value in values}
        return not branch.uniqueOrPriority and levels.get(condition) == {_rises(edge)}

    def _use_whole(self, arrays: list[str]) -> None:
        """Yosys cannot read back what it has put in a memory. An array that is used whole is none.

        Nor is an automatic one, which in a block that runs once is as good as a static one.
        """
        for declaration in find(self._body, SyntaxKind.DataDeclaration):
            if not declaration.modifiers and any(name.dimensions for name in declaration.declarators[::2]):
                self._printer.wrap(declaration, ["automatic"], [])
        wires: Parts = []
        for array in arrays:
            wire = f"sidelab_whole_{len(self._printer.rewrites)}_{len(wires)}"
            wires.append(f"wire [$bits(\\{array} ) - 1:0] {wire} = type({wire})'(\\{array} );")
        if wires:
            self._replace([*wires, self._syntax])

    def _replace(self, members: Parts) -> None:
        in_generate = self._syntax.parent.kind in GENERATE_BRANCHES
        self._printer.rewrites[self._syntax] = ["begin", *members, "end"] if in_generate else members

    def _write_body(self, known: list[Any], active: Any, suffix: str) -> None:
        def substitute(node: Any) -> Parts | None:
            if node.kind == SyntaxKind.NamedBlockClause:
                return [f": \\{node.name.valueText}{suffix} "]
            for edge in known:
                if _is_signal(node, edge.expr):
                    return [f"1'b{int(_rises(edge) == (edge is active))}"]
            return None

        self._printer.substitute = substitute
        self._printer.write(self._body)
        self._printer.substitute = None


def _rises(edge: Any) -> bool:
    return edge.edge.kind == TokenKind.PosEdgeKeyword


def _is_signal(node: Any, signal: Any) -> bool:
    return (
        node.kind == signal.kind and node.parent.kind != SyntaxKind.ScopedName and node.isEquivalentTo(signal)
    )


def _mentions(statement: Any, signal: Any) -> bool:
    return any(_is_signal(node, signal) for node in find(statement, signal.kind))


def _only_statement(statement: Any) -> Any:
    while statement.kind == SyntaxKind.SequentialBlockStatement:
        items = [item for item in statement.items if item.kind != SyntaxKind.DataDeclaration]
        if len(items) != 1:
            break
        (statement,) = items
    return statement


def tokens(node: Any) -> list[str]:
    found: list[str] = []
    node.visit(lambda part: found.append(part.rawText) if isinstance(part, Token) else None)
    return [text for text in found if text not in "()"]


def _renamed(left: Any, names: list[str], suffix: str) -> Parts | None:
    """The left side of an assignment with `suffix` after its variables, if they are all among `names`."""
    if left.kind == SyntaxKind.ConcatenationExpression:
        operands = [_renamed(operand, names, suffix) for operand in left.expressions[::2]]
        return ["{", *join_parts(",", filter(None, operands)), "}"] if all(operands) else None
    if left.kind == SyntaxKind.ScopedName:
        structure = _renamed(left.left, names, suffix)
        return structure and [*structure, left.separator, left.right]
    if left.kind in _VARIABLES and left.identifier.valueText in names:
        return [f"\\{left.identifier.valueText}{suffix} ", *getattr(left, "selectors", [])]
    return None


def _has_variable_index(target: Any) -> bool:
    selects = [] if isinstance(target, str) else find(target, SyntaxKind.ElementSelect)
    return any(find(select, *_VARIABLES) for select in selects)


def _are_exclusive(first: Write, second: Write) -> bool:
    above = set(ancestors(first.call or first.syntax))
    common = [node for node in ancestors(second.call or second.syntax) if node in above]
    return common[0].kind in _BRANCHES and not any(node.kind in _LOOPS for node in common)


def is_declared_full(case: Any) -> bool:
    if case.uniqueOrPriority:
        return case.uniqueOrPriority.kind != TokenKind.Unique0Keyword
    if not case.items:
        return False
    comments = " ".join(trivia.getRawText() for trivia in case.items[0].getFirstToken().trivia)
    attributes = [text for attribute in case.attributes for text in tokens(attribute)]
    return "full_case" in attributes or bool(re.search(r"\b(synopsys|synthesis)\b.*\bfull_case\b", comments))
