"""Seeded random modules in Verilog-2005, for `many_modules`."""

import random

from support.many_modules import PORTS, Y_BITS

_WIDTHS = (1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 31, 32, 33, 40)
_UNARY = ("-", "+", "~", "!", "&", "|", "^", "~&", "~|", "~^")
_BINARY = ("+", "-", "&", "|", "^", "~^") * 3 + ("<", "<=", ">", ">=", "==", "!=", "===", "!==", "&&", "||")
_SHIFTS = ("<<", ">>", "<<<", ">>>")


def random_modules(seeds):
    return {f"m{seed}": _Module(seed).text() for seed in seeds}


class _Module:
    def __init__(self, seed):
        self.name, self.random = f"m{seed}", random.Random(seed)
        self.lines, self.others, self.outputs = [], [], []
        #: (name, left, right) of what expressions may read.
        self.signals, self.parameters = [], []
        self.names = (f"n{number}" for number in range(1000))

    def text(self):
        for _ in range(4):
            self.net(f"{self.pick('a', 'b')} >> {self.random.randrange(24)}")
        self.parameters = [self.parameter("localparam", self.lines) for _ in range(2)]
        kinds = (
            self.assignment,
            self.instance,
            self.array,
            self.register,
            self.process,
            self.function,
            self.select,
        )
        for kind in self.random.choices(kinds, k=4):
            self.outputs.append(kind())
        # Each result has its own part of `y`, and is widened as its sign says.
        share = Y_BITS // len(self.outputs)
        self.lines += [f"assign y[{i * share} +: {share}] = {name};" for i, name in enumerate(self.outputs)]
        return "\n".join([*self.others, f"module {self.name}({PORTS});", *self.lines, "endmodule"])

    def pick(self, *choices):
        return self.random.choice(choices)

    def bounds(self, size):
        low = self.pick(0, 0, 0, 1, 3, 8, -1, -size // 2, -size - 2)
        return self.pick((low + size - 1, low), (low + size - 1, low), (low, low + size - 1))

    def shape(self, widths=_WIDTHS):
        """The text of a type, and its bounds."""
        left, right = self.bounds(self.pick(*widths))
        return f"{self.pick('', 'signed ')}[{left}:{right}]", left, right

    def literal(self):
        width = self.pick(*_WIDTHS)
        sign, value = self.pick("", "s"), self.random.getrandbits(width)
        word = self.pick(0xFFFFFFFF, 0x80000000, self.random.getrandbits(32), self.random.getrandbits(8))
        return self.pick(
            *(f"{width}'{sign}h{value:x}", f"{width}'{sign}d{value}", f"{width}'{sign}b{value:b}"),
            *(f"'h{word:x}", f"'d{word}", f"'sh{word >> 1:x}", f"'o{word >> 2:o}", str(word >> 1)),
            f"(-{self.random.randrange(9)})",
        )

    def parameter(self, keyword, lines):
        name = next(self.names)
        kind = self.pick("", "", "integer", "signed", self.shape()[0])
        lines.append(f"{keyword} {kind} {name} = {self.literal()};")
        return name

    def part(self):
        name, left, right = self.pick(*self.signals)
        low, high = sorted(self.random.randint(min(left, right), max(left, right)) for _ in range(2))
        span = f"{high}:{low}" if left >= right else f"{low}:{high}"
        return f"{name}[{self.pick(span, low, f'{low} +: {high - low + 1}', f'{high} -: {high - low + 1}')}]"

    def sized(self):
        return self.pick(self.part(), self.pick(*self.signals)[0])

    def narrow(self, bits):
        """A wire of so many bits, which an index or a divisor can be."""
        name = next(self.names)
        source = f"{self.pick('a', 'b')} >> {self.random.randrange(56)}"
        self.lines.append(f"wire {self.pick('', 'signed')} [{bits - 1}:0] {name} = {source};")
        return name

    def expression(self, depth=3):
        if depth == 0 or self.random.random() < 0.1:
            constant = self.pick(self.literal(), self.literal(), *self.parameters)
            return self.pick(self.sized(), self.pick(*self.signals)[0], self.pick(*self.signals)[0], constant)

        def inner():
            return self.expression(depth - 1)

        forms = (
            *[lambda: f"({inner()} {self.pick(*_BINARY)} {inner()})"] * 8,
            *[lambda: f"({self.pick(*_UNARY)}{inner()})"] * 2,
            *[
                lambda: (
                    f"({inner()} {self.pick(*_SHIFTS)} {self.pick(self.part(), self.random.randrange(40))})"
                )
            ]
            * 2,
            lambda: f"({inner()} ? {inner()} : {inner()})",
            lambda: f"{self.pick('$signed', '$unsigned')}({inner()})",
            lambda: f"{{{self.sized()}, {self.sized()} {self.pick('+', '-', '^')} {self.sized()}}}",
            lambda: f"{{{self.random.randint(1, 3)}{{{self.part()}}}}}",
            lambda: f"({inner()} * {self.pick('3', '-5', self.part())})",
        )
        return self.pick(*forms)()

    def net(self, value):
        name, (kind, left, right) = next(self.names), self.shape()
        self.lines.append(f"wire {kind} {name}{f' = {value}' if value else ''};")
        self.signals.append((name, left, right))
        return name

    def assignment(self):
        if self.random.random() < 0.8:
            return self.net(self.expression())
        name, operator = next(self.names), self.pick("/", "%")
        self.lines.append(
            f"wire {self.shape((3, 6, 9))[0]} {name} = {self.narrow(6)} {operator} {self.narrow(3)};"
        )
        return name

    def instance(self):
        """Ports and parameters whose widths and signs differ from those of what they are given."""
        module, outer = f"{self.name}_{next(self.names)}", (self.signals, self.parameters)
        values, lines = [self.expression(2), self.expression(1)], []
        shapes = {"p": self.shape(), "q": self.shape()}
        self.signals = [(name, left, right) for name, (_, left, right) in shapes.items()]
        self.parameters = [self.parameter("parameter", lines)]
        ports = [f"input {kind} {name}" for name, (kind, _, _) in shapes.items()]
        self.others += [f"module {module}({', '.join(ports)}, output {self.shape()[0]} r);", *lines]
        self.others += [f"assign r = {self.expression(2)};", "endmodule"]
        override = self.pick("", f"#({self.literal()})", f"#(.{self.parameters[0]}({self.literal()}))")
        self.signals, self.parameters = outer
        result = self.net(None)
        instance = f"{module} {override} {result}_from(.p({{}}), .q({{}}), .r({result}));"
        # A connection is a continuous assignment (IEEE 1800, 23.3.3). Icarus and Verilator size some
        # expressions there by themselves, so the one that decides is given that assignment.
        pairs = zip(shapes.items(), values, strict=True)
        wires = [f"wire {kind} {result}_{name} = {value};" for (name, (kind, _, _)), value in pairs]
        self.lines += ["`ifdef __ICARUS__", *wires, instance.format(f"{result}_p", f"{result}_q")]
        self.lines += ["`else", instance.format(*values), "`endif"]
        return result

    def index(self, left, right):
        """It is often within the bounds, and not always."""
        size, low = abs(left - right) + 1, min(left, right)
        bits = max((size - 1).bit_length(), 1)
        wide = max(abs(left), abs(right)).bit_length() + 1
        moved = f"$signed({{1'b0, {self.narrow(bits)}}}) + ({low})"
        return self.pick(
            moved, moved, self.narrow(self.pick(bits, wide)), self.random.randint(low, low + size - 1)
        )

    def index_within(self, left, right):
        """With several dimensions, both Verilator and Icarus let one index overflow into the next."""
        name, low = next(self.names), min(left, right)
        size = abs(left - right) + 1
        drawn = self.narrow((size - 1).bit_length())
        row = f"{drawn} < 5'd{size} ? {drawn} : 5'd0"
        sign = "signed" if low < 0 else self.pick("", "signed")
        kind = f"{sign} [{max(abs(left), abs(right)).bit_length()}:0]"
        self.lines.append(f"wire {kind} {name} = {{{row}}} + ({low});")
        return self.pick(name, name, f"{name} + 0", self.random.randint(low, max(left, right)))

    def array(self):
        name, counters = next(self.names), []
        sizes = self.pick(
            *([size] for size in (2, 3, 8, 13, 17, 32, 37)), [2, 3], [4, 4], [5, 2], [18, 2], [2, 3, 2]
        )
        dimensions = [self.bounds(size) for size in sizes]
        kind = self.shape((1, 3, 4, 8))[0]
        self.lines.append(f"reg {kind} {name} {''.join(f'[{left}:{right}]' for left, right in dimensions)};")
        loops = ""
        for left, right in dimensions:
            counters.append(counter := next(self.names))
            self.lines.append(f"integer {counter};")
            low, high = sorted((left, right))
            loops += f"for ({counter} = {low}; {counter} <= {high}; {counter} = {counter} + 1) "
        word = name + "".join(f"[{counter}]" for counter in counters)
        self.lines.append(f"initial {loops}{word} = {' * 5 + '.join(counters)} * 3 + 1;")

        def element():
            index = self.index if len(dimensions) == 1 else self.index_within
            return name + "".join(f"[{index(*dimension)}]" for dimension in dimensions)

        operator = self.pick("<=", "<=", "<=", "=")
        writes = [
            f"if ({self.part()}) {element()} {operator} {self.expression(1)};" for _ in range(self.pick(1, 2))
        ]
        result, read = next(self.names), element()
        self.lines.append(f"reg {kind} {result} = 0;")
        self.lines.append(f"always @(posedge clk) if (!rst) begin {' '.join(writes)} {result} <= {read}; end")
        return result

    def select(self):
        """Reads and writes parts of a vector at places that vary."""
        name, left, right = self.pick(*self.signals)
        width = self.random.randint(1, min(abs(left - right) + 1, 5))
        index = self.index(left, right)
        place = self.pick(index, f"{index} +: {width}", f"{index} -: {width}")
        result = next(self.names)
        self.lines.append(f"reg [{left}:{right}] {result};")
        written = f"{result} = {name}; {result}[{place}] = {self.expression(1)};"
        self.lines.append(f"always @* begin {self.pick(f'{result} = {name}[{place}];', written)} end")
        return result

    def statement(self, target, operator, depth=2):
        def inner():
            return self.statement(target, operator, depth - 1)

        def case():
            keyword = self.pick("case", "casez", "casex")
            digits = "01" if keyword == "case" else "0101?"
            # Verilator and Icarus both extend a signed selector with its sign among unsigned labels.
            sign, selector = self.pick("", "s"), self.pick(*self.signals)[0]
            selector = f"$signed({selector})" if sign else f"{{{selector}}}"
            labels = [
                f"3'{sign}b{self.pick(0, 1)}" + "".join(self.random.choices(digits, k=2)) for _ in range(3)
            ]
            labels += [self.pick("1", "-1", "-3'sd2", f"'{sign}h2")]
            items = " ".join(f"{label}: {inner()}" for label in labels)
            default = self.pick("", f"default: {inner()}")
            return f"{keyword} ({selector}) {items} {default} endcase"

        def assign():
            return f"{target} {operator} {self.expression(2)};"

        forms = (
            assign,
            lambda: f"begin if ({self.expression(1)}) {inner()} end",
            lambda: f"if ({self.expression(1)}) begin {inner()} end else {inner()}",
            lambda: f"begin {inner()} {inner()} end",
            lambda: f"repeat ({self.pick(0, 1, 2)}) {target} {operator} {target} + {self.expression(0)};",
            *([case] if depth == 1 else []),
        )
        return (self.pick(*forms) if depth else assign)()

    def register(self):
        name, (kind, left, right) = next(self.names), self.shape()
        self.lines.append(f"reg {kind} {name};")
        self.signals.append((name, left, right))
        events, update = self.pick("", " or posedge rst"), self.statement(name, "<=")
        self.lines.append(f"always @(posedge clk{events}) if (rst) {name} <= {self.literal()}; else {update}")
        return name

    def process(self):
        name, (kind, left, right) = next(self.names), self.shape()
        first, rest = f"{name} = {self.sized()} + {self.expression(1)};", self.statement(name, "=")
        self.lines += [f"reg {kind} {name};", f"always @* begin {first} {rest} end"]
        self.signals.append((name, left, right))
        return name

    def function(self):
        name, outer, argument = next(self.names), self.signals, self.expression(2)
        kind, left, right = self.shape()
        self.signals = [("given", left, right)]
        body = f"{name} = {self.expression(2)}; {self.statement(name, '=', 1)}"
        self.lines.append(
            f"function {self.shape()[0]} {name}(input {kind} given); begin {body} end endfunction"
        )
        self.signals = outer
        return self.net(f"{name}({argument}) {self.pick('+', '^', '>')} {self.expression(0)}")
