"""Runs the code for AVX-512 on a processor with AVX2, by rewriting each instruction that this one lacks."""

import re
from pathlib import Path

from sidelab.lab.sim import kernel
from sidelab.lab.sim.codegen.cycle import generate
from sidelab.lab.sim.codegen.ir import Instructions

#: The 32 registers are on the stack, under its red zone.
FRAME = 32 * 64 + 128
BYTES = {"x": 16, "y": 32, "z": 64}
TWO_OPERANDS = {"vpandd": "vpand", "vpord": "vpor", "vpxord": "vpxor", "vxorps": "vpxor"}


def emulate_avx512(monkeypatch):
    monkeypatch.setattr(kernel, "_processor", lambda: ("generic", "+avx2"))
    monkeypatch.setattr(kernel, "_CODE", (kernel._CODE, Path(__file__).read_text()))
    monkeypatch.setattr(kernel, "instructions", lambda: Instructions.AVX512)
    monkeypatch.setattr(kernel, "generate", _generate)


def _generate(netlist, lanes, *rest):
    texts, layout = generate(netlist, lanes, *rest)
    return (_emulated(text, lanes) for text in texts), layout


def _emulated(text, lanes):
    text = re.sub(r'asm sideeffect "(movl [^"]*)"', _assembly, text)
    text = re.sub(r",~\{(k1|xmm1[6-9]|xmm[23]\d)\}", "", text)
    text = re.sub(r"declare .*pternlog.*", _ternary_function(f"<{lanes // 32} x i32>"), text)
    return re.sub(r"llvm\.x86\.avx512\.pternlog\.d\.\d+", "ternary", text)


def _ternary_function(vector):
    """Each operand in turn chooses between the halves of the truth table, the last one first."""
    lines = [f"define internal {vector} @ternary({vector} %x2, {vector} %x1, {vector} %x0, i32 %code) {{"]
    for row in range(8):
        lines += [f"%m{row} = and i32 %code, {1 << row}", f"%c{row} = icmp ne i32 %m{row}, 0"]
        lines.append(f"%n{8 + row} = select i1 %c{row}, {vector} splat (i32 -1), {vector} zeroinitializer")
    for node in reversed(range(1, 8)):
        lines += [
            f"%d{node} = xor {vector} %n{2 * node}, %n{2 * node + 1}",
            f"%e{node} = and {vector} %d{node}, %x{3 - node.bit_length()}",
            f"%n{node} = xor {vector} %e{node}, %n{2 * node}",
        ]
    return "\n".join([*lines, f"ret {vector} %n1", "}"])


def _assembly(match):
    lines = [new for line in match[1].split("\\0A") for new in _rewritten(line)]
    lines = [f"leaq -{FRAME}(%rsp),%rsp", *lines, f"leaq {FRAME}(%rsp),%rsp"]
    return 'asm sideeffect "' + "\\0A".join(lines) + '"'


def _rewritten(line):
    """Takes vectors 16 bytes at a time. `xmm2` stands for the mask register."""
    if line == "kortestw %k1,%k1":
        return ["vptest %xmm2,%xmm2"]
    if not line.startswith("v"):
        return [line]
    name, operands = line.replace(", ", ",").split()
    lines = ["vpxor %xmm2,%xmm2,%xmm2"] if name == "vptestmd" else []
    for part in range(0, BYTES[re.search(r"%([xyz])mm", line)[1]], 16):
        *sources, target = (_in_memory(operand, part) for operand in operands.split(","))
        if name == "vptestmd":
            lines += [f"vmovups {sources[0]},%xmm0", f"vpand {sources[1]},%xmm0,%xmm0"]
            lines.append("vpor %xmm0,%xmm2,%xmm2")
            continue
        if name == "vpternlogd":
            lines += _ternary(int(sources[0].lstrip("$")), [*sources[1:], target])
        else:
            lines.append(f"vmovups {sources[0]},%xmm0")
            if name != "vmovaps":
                lines.append(f"{TWO_OPERANDS[name]} {sources[1]},%xmm0,%xmm0")
        lines.append(f"vmovups %xmm0,{target}")
    return lines


def _in_memory(operand, part):
    if register := re.fullmatch(r"%[xyz]mm(\d+)", operand):
        return f"{64 * int(register[1]) + part}(%rsp)"
    return f"{part}+{operand}" if operand.endswith(")") else operand


def _ternary(code, operands):
    """As an XOR of products, into `xmm0`. The first operand is the lowest bit of a row's number."""
    lines = ["vpxor %xmm0,%xmm0,%xmm0"]
    for term in range(8):
        if sum(code >> row & 1 for row in range(8) if not row & ~term) % 2:
            factors = (f"vpand {operands[place]},%xmm1,%xmm1" for place in range(3) if term >> place & 1)
            lines += ["vpcmpeqd %xmm1,%xmm1,%xmm1", *factors, "vpxor %xmm1,%xmm0,%xmm0"]
    return lines
