"""Seeded masked pipelines in Verilog and C: each sound, or with one first-order flaw.

The state is the secret XOR a public value, so no flaw shows unless the public inputs are held.
"""

from dataclasses import dataclass

import numpy as np

FLAWS = {"verilog": ("register", "gate", "overwrite", "no refresh"), "c": ("join", "overwrite")}


@dataclass(frozen=True)
class Pipeline:
    language: str
    width: int
    #: For each, the rotation of its linear layer, and whether (in Verilog) an AND gadget follows.
    stages: tuple[tuple[int, bool], ...]
    #: The stage before which it waits for a random time, or None.
    stall: int | None
    #: Whether (in Verilog) the registers load in every cycle, and not only as the operation passes them.
    free_running: bool
    flaw: str
    flawed_stage: int
    flawed_bits: int
    #: The flaw is active if the public input has these (bit, level).
    condition: tuple[tuple[int, int], ...]

    @classmethod
    def draw(cls, language, seed):
        rng = np.random.default_rng([seed, len(language)])
        width = int(rng.choice([8, 16, 32, 64, 128] if language == "verilog" else [32, 64, 128]))
        count = int(rng.integers(2, 6 if language == "verilog" else 4))
        stages = [(int(rng.integers(1, min(width, 32) // 2)), bool(rng.random() < 0.4)) for _ in range(count)]
        flaw, stage = str(rng.choice(FLAWS[language])), int(rng.integers(count))
        stages[stage] = stages[stage][0], stages[stage][1] or flaw == "no refresh"
        bits = int(rng.choice([1, 1, 2, 8]))
        lowest = int(rng.integers(width // bits)) * bits
        condition = [(int(bit), int(rng.integers(2))) for bit in rng.choice(width, rng.integers(4), False)]
        stall = int(rng.integers(count)) if rng.random() < 0.5 else None
        return cls(
            language,
            width,
            tuple(stages),
            stall,
            bool(rng.integers(2)),
            flaw,
            stage,
            (1 << bits) - 1 << lowest,
            tuple(condition),
        )

    @property
    def options(self):
        """C gets its secret bare, so the test begins once it is shared."""
        return {"window": "body"} if self.language == "c" else {}

    def write(self, folder, flawed):
        """Returns the path of the target."""
        folder.mkdir(parents=True)
        name, source, description = (_verilog if self.language == "verilog" else _c)(self, flawed)
        (folder / name).write_text(source)
        (folder / "pipeline.toml").write_text(description)
        return str(folder / "pipeline.toml")


def _verilog(pipeline, flawed):
    width = pipeline.width
    vector, step, lines = f"[{width - 1}:0]", 0, []

    def rotated(name, by):
        return f"{{{name}[{width - by - 1}:0], {name}[{width - 1}:{width - by}]}}"

    def stage(**registers):
        nonlocal step
        for name, value in registers.items():
            enable = "" if pipeline.free_running else f"if (go{step})"
            lines.append(f"reg {vector} {name} = 0; always @(posedge clk) {enable} {name} <= {value};")
        lines.append(f"reg go{step + 1} = 0; always @(posedge clk) go{step + 1} <= go{step};")
        step += 1

    active = " & ".join(f"(p[{bit}] == {level})" for bit, level in pipeline.condition) or "1'b1"
    lines.append(f"wire {vector} bad = {{{width}{{{active}}}}} & {width}'h{pipeline.flawed_bits:x};")

    def bad():
        return f"(bad & {{{width}{{go{step}}}}})" if pipeline.free_running else "bad"

    stage(s0="k0 ^ p", s1="k1")
    x0, x1, spare = "s0", "s1", "1'b0"
    for n, (by, nonlinear) in enumerate(pipeline.stages):
        flaw = pipeline.flaw if flawed and n == pipeline.flawed_stage else None
        if n == pipeline.stall:
            lines.append(f"reg [3:0] left = 0; wire go{step + 1} = left == 1;")
            lines.append(f"always @(posedge clk) left <= go{step} ? delay + 4'd1 : left - (left != 0);")
            step += 1
        if flaw == "overwrite":
            lines.append(f"reg {vector} held = 0, next = 0; always @(posedge clk)")
            lines.append(f"    if (go{step}) {{held, next}} <= {{{x0} & bad, {x1} & bad}};")
            lines.append(f"    else if (go{step + 1}) held <= next;")
            spare = "held"
        for share, x in enumerate((x0, x1)):
            lines.append(f"wire {vector} l{n}_{share} = {x} ^ {rotated(x, by)} ^ {rotated(x, by + 1)};")
        moved = f"(l{n}_1 & {bad()})" if flaw in ("register", "gate") else "1'b0"
        mask = f"(r & ~{bad()})" if flaw == "register" else "r"
        stage(**{f"a{n}_{share}": f"(l{n}_{share} ^ {moved}) ^ {mask}" for share in (0, 1)})
        x0, x1 = f"a{n}_0", f"a{n}_1"
        if nonlinear:
            # Domain-oriented masking of x[i] ^ x[i - 1] & x[i - 2].
            (u0, u1), (v0, v1) = ([rotated(x, k) for x in (x0, x1)] for k in (1, 2))
            mask = f"(r & ~{bad()})" if flaw == "no refresh" else "r"
            inner = {f"i{n}_0": f"{u0} & {v0}", f"i{n}_1": f"{u1} & {v1}"}
            if pipeline.free_running:
                # A cycle later, x holds the gadget's own mask, which would cancel.
                inner |= {f"d{n}_0": x0, f"d{n}_1": x1}
            linear = "d" if pipeline.free_running else "a"
            stage(**inner, **{f"c{n}_0": f"({u0} & {v1}) ^ {mask}", f"c{n}_1": f"({u1} & {v0}) ^ {mask}"})
            stage(**{f"b{n}_{k}": f"(i{n}_{k} ^ c{n}_{k}) ^ {linear}{n}_{k}" for k in (0, 1)})
            x0, x1 = f"b{n}_0", f"b{n}_1"
    stage()
    body = "\n".join(lines)
    source = f"""module pipeline(input clk, input go0, input [2:0] delay, input {vector} k0, k1, p, r,
    output {vector} y0, y1, spare, output done);
{body}
assign y0 = {x0}, y1 = {x1}, spare = {spare}, done = go{step};
endmodule
"""
    description = """[core]
files = ["pipeline.v"]
top = "pipeline"
clock = "clk"
start = "go0"
done = "done"
[ports]
k = { role = "secret", shares = ["k0", "k1"] }
y = { role = "secret-output", shares = ["y0", "y1"] }
p = "public"
delay = "random"
r = "fresh"
spare = "secret-output"
"""
    return "pipeline.v", source, description


_C = """#include <stdint.h>
#include "runtime.h"
#define WORDS {words}
#define STEP static __attribute__((noinline)) void
typedef volatile uint32_t word;
static word s0[WORDS], s1[WORDS], zero[WORDS], text[WORDS], moved, spare;

STEP mix(word *s, word *p, int by) {{
    for (int i = 0; i < WORDS; i++) {{
        uint32_t x = s[i];
        s[i] = x ^ (x << by | x >> (32 - by)) ^ (x << 17 | x >> 15) ^ p[i];
    }}
}}
STEP pick(word *to, word *from, uint32_t bits) {{ *to = *from & bits; }}
STEP add(word *to, word *from) {{ *to ^= *from; }}
/* Clears what one share has left in registers and on buses, before the other comes. */
STEP wipe(void) {{
    zero[0] = zero[0];
    __asm__ volatile(".irp r,a0,a1,a2,a3,a4,a5,a6,a7,t0,t1,t2,t3,t4,t5,t6\\n li \\\\r,0\\n .endr" :::
        "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "t0", "t1", "t2", "t3", "t4", "t5", "t6", "memory");
}}
STEP share(const uint32_t *k, const uint32_t *r, const uint32_t *p) {{
    for (int i = 0; i < WORDS; i++) s0[i] = k[i] ^ r[i], s1[i] = r[i], text[i] = p[i];
    /* Brings the data into the cache, where it may replace the secret. */
    moved = spare = 0;
    for (int i = 0; i < WORDS; i++) (void)s0[i], (void)s1[i], (void)text[i], (void)zero[i];
    (void)moved, (void)spare;
}}

void f(uint32_t *y, const uint32_t *k, const uint32_t *r, const uint32_t *p, uint8_t delay) {{
    share(k, r, p);
    wipe();
    uint32_t bad = {active} ? {bits:#x}u : 0;
    phase(PHASE_BODY);
{body}
    phase(PHASE_REST);
    wipe();
    for (int i = 0; i < WORDS; i++) y[i] = s0[i] ^ s1[i];
}}
"""


def _c(pipeline, flawed):
    i = (pipeline.flawed_bits.bit_length() - 1) // 32
    flaws = {
        "join": [f"pick(&moved, s1 + {i}, bad);", f"add(s0 + {i}, &moved);", f"add(s1 + {i}, &moved);"],
        "overwrite": [f"pick(&spare, s0 + {i}, bad);", f"pick(&spare, s1 + {i}, bad);"],
    }
    steps = []
    for n, (by, _) in enumerate(pipeline.stages):
        if n == pipeline.stall:
            steps.append('for (int i = delay & 7; i; i--) __asm__ volatile("");')
        steps += [f"mix(s0, text, {by});", f"mix(s1, zero, {by});"]
        if flawed and n == pipeline.flawed_stage:
            steps += flaws[pipeline.flaw]
    source = _C.format(
        words=pipeline.width // 32,
        active=" && ".join(f"(p[{b // 32}] >> {b % 32} & 1) == {level}" for b, level in pipeline.condition)
        or 1,
        bits=pipeline.flawed_bits >> 32 * i,
        body="\n".join(f"    {step} wipe();" for step in steps),
    )
    size = pipeline.width // 8
    description = f"""[firmware]
files = ["pipeline.c"]
function = "f"
phases = ["body", "rest"]
arguments = [
    {{ name = "y", role = "secret-output", bytes = {size} }},
    {{ name = "k", role = "secret", bytes = {size} }},
    {{ name = "r", role = "random", bytes = {size} }},
    {{ name = "p", role = "public", bytes = {size} }},
    {{ name = "delay", role = "random", bits = 8 }},
]
"""
    return "pipeline.c", source, description
