"""Field formulas as data: one text is scheduled for the accelerator and evaluated in Python."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from textwrap import dedent

from sidelab.gateware.curve.fields import FiniteField

#: The register that holds 0. A copy adds it, and a negation subtracts from it.
ZERO = "zero"
#: An input by name, or the result of an earlier step by its number.
Operand = str | int


@dataclass(frozen=True)
class Step:
    #: `add`, `subtract` or `multiply`.
    kind: str
    a: Operand
    b: Operand


class Formula:
    """Assignments in Python's syntax, with +, -, *, small whole factors and small whole powers.

    Lines take effect in order. A name that is read before it is assigned is an input. `outputs` are stored,
    and all other names are temporary. Equal subexpressions are computed once, and unused ones never.
    """

    def __init__(self, text: str, outputs: str) -> None:
        self.steps: list[Step] = []
        #: The step that gives each output.
        self.outputs: dict[str, int] = {}
        self._names: dict[str, Operand] = {}
        self._known: dict[Step, int] = {}
        try:
            statements = ast.parse(dedent(text)).body
        except SyntaxError as error:
            raise ValueError(f"line {error.lineno} of the formula: {error.msg}") from None
        assignments = [_assignment(statement) for statement in statements]
        last = {name: place for place, (name, _) in enumerate(assignments)}
        if missing := [name for name in outputs.split() if name not in last]:
            raise ValueError(f"the formula never assigns {', '.join(missing)}")
        stored = {last[name] for name in outputs.split()}
        for place, (name, expression) in enumerate(assignments):
            earlier = len(self.steps)
            value = self._value(expression)
            # Each output needs a step of its own, after every step that reads the name's former value.
            if isinstance(value, str) or (place in stored and value < earlier):
                self.steps.append(Step("add", value, ZERO))
                value = len(self.steps) - 1
            self._names[name] = value
            if place in stored:
                self.outputs[name] = value
        self._drop_unused()

    def _drop_unused(self) -> None:
        used: set[Operand] = set(self.outputs.values())
        for number in reversed(range(len(self.steps))):
            if number in used:
                used |= {self.steps[number].a, self.steps[number].b}
        kept = [number for number in range(len(self.steps)) if number in used]
        renumbered: dict[Operand, Operand] = {old: new for new, old in enumerate(kept)}
        steps = (self.steps[number] for number in kept)
        self.steps = [
            Step(step.kind, renumbered.get(step.a, step.a), renumbered.get(step.b, step.b)) for step in steps
        ]
        self.outputs = {name: kept.index(step) for name, step in self.outputs.items()}

    @property
    def inputs(self) -> list[str]:
        operands = (operand for step in self.steps for operand in (step.a, step.b))
        return list(dict.fromkeys(operand for operand in operands if isinstance(operand, str)))

    @property
    def products(self) -> int:
        return sum(step.kind == "multiply" for step in self.steps)

    def intermediates(self, field: FiniteField, inputs: Mapping[str, int]) -> dict[Operand, int]:
        """The value of every input and every step."""
        values: dict[Operand, int] = {ZERO: 0}
        values.update(inputs.items())
        for number, step in enumerate(self.steps):
            values[number] = getattr(field, step.kind)(values[step.a], values[step.b])
        return values

    def evaluate(self, field: FiniteField, inputs: Mapping[str, int]) -> dict[str, int]:
        values = self.intermediates(field, inputs)
        return {name: values[step] for name, step in self.outputs.items()}

    def _value(self, node: ast.expr) -> Operand:
        match node:
            case ast.Name(name):
                return self._names.get(name, name)
            case ast.UnaryOp(ast.USub(), operand):
                return self._step("subtract", ZERO, self._value(operand))
            case ast.BinOp(ast.Constant(int(factor)), ast.Mult(), operand) if factor > 0:
                return self._repeated("add", self._value(operand), factor)
            case ast.BinOp(operand, ast.Pow(), ast.Constant(int(exponent))) if exponent > 0:
                return self._repeated("multiply", self._value(operand), exponent)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as operator, right):
                kind = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply"}[type(operator)]
                return self._step(kind, self._value(left), self._value(right))
        raise ValueError(
            f"line {node.lineno} of the formula: cannot compute {ast.unparse(node)}; "
            "use names, +, -, *, and forms like 3 * x and x ** 2"
        )

    def _repeated(self, kind: str, base: Operand, count: int) -> Operand:
        value = base
        for bit in f"{count:b}"[1:]:
            value = self._step(kind, value, value)
            if bit == "1":
                value = self._step(kind, value, base)
        return value

    def _step(self, kind: str, a: Operand, b: Operand) -> int:
        step = Step(kind, a, b)
        if step not in self._known:
            self._known[step] = len(self.steps)
            if kind != "subtract":
                self._known[Step(kind, b, a)] = len(self.steps)
            self.steps.append(step)
        return self._known[step]


@cache
def for_each(line: str, names: tuple[str, ...]) -> Formula:
    """The formula that assigns each name by `line`, in which {0} stands for it."""
    return Formula("\n".join(line.format(name) for name in names), " ".join(names))


def _assignment(statement: ast.stmt) -> tuple[str, ast.expr]:
    match statement:
        case ast.Assign([ast.Name(name)], expression):
            return name, expression
    raise ValueError(f"line {statement.lineno} of the formula is not of the form name = expression")
