"""Small masked circuits, built by the rules of domain-oriented masking with slips at random."""

import random
from dataclasses import dataclass, field

#: Each is high in the window's first cycle alone, public, a mask that lasts, or new in each cycle.
START, PUBLIC, MASK, FRESH = "start", "p", "m", "f"
_VERILOG = {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}", "not": "~{}", "mux": "{2} ? {1} : {0}"}


@dataclass
class Gadget:
    """Its secrets `a` and `b` have one bit. `nets` has each one's kind and operands, which come before it."""

    shares: int
    cycles: int
    masks: list[str]
    nets: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def shares_of(self, secret):
        return [f"{secret}{share}" for share in range(self.shares)]

    def add(self, kind, *operands):
        """Never twice, nor with operands that synthesis would simplify."""
        bases = [self.nets[each][1] if each.startswith("not") else each for each in operands]
        if len(set(bases)) < len(bases) or (kind == "not" and bases != list(operands)):
            return operands[0]
        definition = (kind, *(operands if kind == "mux" else sorted(operands)))
        known = {each: name for name, each in self.nets.items()}
        self.nets[name := known.get(definition, f"{kind}{len(self.nets)}")] = definition
        return name

    def write(self, folder):
        """Returns the path of its description."""
        read = {operand for _, *operands in self.nets.values() for operand in operands}
        outputs = [name for name in self.nets if name not in read]
        inputs = ", ".join(["clk", START, PUBLIC, *self.shares_of("a"), *self.shares_of("b"), *self.masks])
        lines = [f"module gadget(input {inputs}, output [{len(outputs) - 1}:0] y);"]
        for name, (kind, *operands) in self.nets.items():
            if kind == "reg":
                lines.append(f"reg {name} = 0; always @(posedge clk) {name} <= {operands[0]};")
            else:
                lines.append(f"wire {name} = {_VERILOG[kind].format(*operands)};")
        (folder / "gadget.v").write_text(
            "\n".join([*lines, f"assign y = {{{', '.join(outputs)}}};", "endmodule"])
        )
        description = [
            '[core]\nfiles = ["gadget.v"]\ntop = "gadget"\nclock = "clk"\nsecond_operation = false',
            f'start = "{START}"\ncycles = {self.cycles - 1}\n[ports]\n{PUBLIC} = "public"\ny = "output"',
            *(f'{name} = {{ role = "secret", shares = {self.shares_of(name)} }}' for name in "ab"),
            *(f'{name} = "{"fresh" if name.startswith(FRESH) else "random"}"' for name in self.masks),
        ]
        (folder / "gadget.toml").write_text("\n".join(description))
        return str(folder / "gadget.toml")


def random_gadget(seed, order):
    rng, count = random.Random(seed), order + 1
    fresh = rng.choice([0, 0, 1, 2])
    masks = [f"{FRESH if index < fresh else MASK}{index}" for index in range(3)]
    gadget = Gadget(count, rng.choice([2, 3]), masks)
    add, unused = gadget.add, rng.sample(masks, len(masks))
    slips = rng.choice([0, 0.1, 0.3])

    def slip():
        return rng.random() < slips

    def mask():
        return rng.choice([*masks, "a0", "b1"]) if slip() or not unused else unused.pop()

    def register(net):
        return net if slip() else add("reg", net)

    def control():
        return rng.choice([PUBLIC, START, add("reg", START), add("reg", PUBLIC)])

    def sharewise(x, y):
        kind = rng.choice(["xor", "xor", "and", "or"])
        return [add(kind, *pair) for pair in zip(x, y[::-1] if slip() else y, strict=True)]

    def delay(x, _):
        return [register(add("not", share) if rng.random() < 0.2 else share) for share in x]

    def refresh(x, _):
        x = list(x)
        for share in range(1, count):
            bit = mask()
            x[0], x[share] = add("xor", x[0], bit), add("xor", x[share], bit)
        return list(map(register, x))

    def multiply(x, y):
        z = [add("and", *pair) for pair in zip(x, y, strict=True)]
        for i in range(count):
            for j in range(i):
                bit = mask()
                for own, other in ((i, j), (j, i)):
                    z[own] = add("xor", z[own], register(add("xor", add("and", x[own], y[other]), bit)))
        return z

    def select(x, y):
        when = control()
        return [add("mux", *pair, when) for pair in zip(x, y[::-1] if slip() else y, strict=True)]

    def steer(x, y):
        """Joins two domains behind a gate that the public bit closes, or one that is never open."""
        when = control()
        never = add("and", add("reg", START), add("reg", add("reg", START)))
        closed = rng.choice([add("reg", never), add("not", when)])
        return [add("or", add("and", x[0], when), add("and", x[1], closed)), *x[1:]]

    def recombine(x, _):
        """Sound without glitches."""
        return [add("xor", add("xor", x[0], mask()), x[1]), *x[1:]]

    values = [gadget.shares_of("a"), gadget.shares_of("b")]
    values.append(rng.choice([multiply, sharewise, refresh, select])(*values))
    for _ in range(rng.randrange(3)):
        step = rng.choice([sharewise, delay, delay, refresh, select, steer, steer, recombine, multiply])
        values.append(step(*rng.sample(values, 2)))
    return gadget
