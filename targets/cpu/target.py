import numpy as np

from sidelab.targets.cpu.kernels import LENGTH, REACH_BYTES, Kernel, kernels_of
from sidelab.targets.fields import Field, Integer, Polynomial, Values
from sidelab.targets.soc import SocTarget, cpu_setting
from sidelab.targets.target import Operation, Recipe

#: Each of a trace's three parts is ROUNDS passes through COPIES copies of a kernel.
COPIES = ROUNDS = 10
REPETITIONS = LENGTH * COPIES * ROUNDS
_FAR = Kernel("lw", "far-addresses")


class CpuTarget(SocTarget):
    name = "cpu"
    summary = "1,000 NOPs, 1,000 of one instruction and 1,000 NOPs: what `instructions` measures"
    settings = (cpu_setting("lite"),)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return kernels_of(self.values["cpu"])

    def base_recipe(self) -> Recipe:
        return Recipe(self.values["cpu"], 64 * 1024).adding(
            "cpu/repeat.c",
            "cpu/sequence.S",
            BEFORE_TRIGGER=1,
            KERNELS=len(self.kernels),
            LENGTH=LENGTH,
            COPIES=COPIES,
            ROUNDS=ROUNDS,
            REACH_BYTES=REACH_BYTES,
        )

    def generated_files(self) -> dict[str, str]:
        lines = [
            *(".section .rodata", ".option norelax", ".balign 4", ".globl kernels, far_offsets"),
            "far_offsets:",
            *(f".word {_FAR.offset(index)}" for index in range(LENGTH)),
            "kernels:",
            *(line for kernel in self.kernels for line in kernel.assembly()),
        ]
        return {"kernels.S": "\n".join(lines) + "\n"}

    def define_operations(self) -> tuple[Operation, ...]:
        inputs = (Field("kernel", Integer(32)), Field("operands", Polynomial(LENGTH, 1 << 32)))
        return (Operation("repeat", inputs, (Field("result", Integer(32)),), None, 100_000, (), self._draw),)

    def _draw(self, rng: np.random.Generator, given: Values) -> Values:
        index = given["kernel"] if "kernel" in given else int(rng.integers(len(self.kernels)))
        return {"kernel": index, "operands": self.kernels[index % len(self.kernels)].values(rng)}
