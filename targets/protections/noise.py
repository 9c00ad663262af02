"""The protection `noise`: the idle processor hides an accelerator behind functions of unequal current.

A set of functions is written as `add/random/20x15,mul/random/1x12,...`: for each an instruction, its class
of operands, how many of it make a round, and the rounds. The accelerator is polled after every round.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sidelab.lab.errors import UsageError, unknown
from sidelab.targets.cpu.kernels import KERNELS, LENGTH, SOURCES, Kernel
from sidelab.targets.target import Protection, Recipe, Setting

#: Three bits of the LFSR choose among the functions of a set.
FUNCTIONS = 8
MAX_SETS, MAX_UNROLL, MAX_ROUNDS = 64, 40, 1 << 16
#: What `sidelab noise` chose for the processor `lite` beside the default curve accelerator.
DEFAULT_FUNCTIONS = (
    "lh/one-address/11x17,nop/none/31x8,divu/random/1x10,lbu/one-address/11x12,"
    "div/random/1x23,rem/random/1x14,remu/random/1x9,lhu/one-address/11x20"
)
_USABLE = {f"{kernel.name}/{kernel.operands}": kernel for kernel in KERNELS if kernel.makes_noise}


@dataclass(frozen=True)
class NoiseFunction:
    kernel: Kernel
    unroll: int
    rounds: int

    def __str__(self) -> str:
        return f"{self.kernel.name}/{self.kernel.operands}/{self.unroll}x{self.rounds}"


def written(functions: Sequence[NoiseFunction]) -> str:
    return ",".join(map(str, functions))


def parse_functions(text: str) -> tuple[NoiseFunction, ...]:
    functions = []
    for item in text.split(","):
        if not (match := re.fullmatch(r"(.+)/([0-9]{1,9})x([0-9]{1,9})", item.strip())):
            raise UsageError(f"the noise function {item!r} is not of the form add/random/20x15")
        name, unroll, rounds = match[1], int(match[2]), int(match[3])
        if name not in _USABLE:
            raise unknown("instruction and operands for noise", name, _USABLE)
        if not (1 <= unroll <= MAX_UNROLL and 1 <= rounds <= MAX_ROUNDS):
            raise UsageError(
                f"{item}: a round has 1 to {MAX_UNROLL} instructions, a function 1 to {MAX_ROUNDS} rounds"
            )
        functions.append(NoiseFunction(_USABLE[name], unroll, rounds))
    if FUNCTIONS % len(functions):
        raise UsageError(f"a set has 1, 2, 4 or 8 noise functions, not {len(functions)}")
    return tuple(functions) * (FUNCTIONS // len(functions))


def _apply(recipe: Recipe) -> Recipe:
    if not recipe.cores:
        raise UsageError(
            "noise runs while an accelerator works, and these settings have none; try `settings=` impl=hw"
        )
    text = recipe.options[SETTING.name]
    sets = [parse_functions(each) for each in (DEFAULT_FUNCTIONS if text == "default" else text).split(";")]
    if len(sets) > MAX_SETS:
        raise UsageError(f"the firmware holds at most {MAX_SETS} sets of noise functions, not {len(sets)}")
    if recipe.cpu == "minimal":
        if text != "default" and any(function.kernel.needs_multiplier for each in sets for function in each):
            raise UsageError("these noise functions multiply or divide, which the processor minimal cannot")
        shift = _USABLE["sll/random"]
        sets = [
            tuple(replace(f, kernel=shift) if f.kernel.needs_multiplier else f for f in each) for each in sets
        ]
    noisy = recipe.adding("noise/noise.c", CUSTOM_ACCELERATOR_WAIT=1)
    return replace(noisy, files={**recipe.files, **_sources(sets)})


def _sources(sets: Sequence[Sequence[NoiseFunction]]) -> dict[str, str]:
    shapes = dict.fromkeys((function.kernel, function.unroll) for each in sets for function in each)
    names = {shape: f"noise_loop_{index}" for index, shape in enumerate(shapes)}
    rows = (", ".join(f"{{{names[f.kernel, f.unroll]}, {f.rounds}}}" for f in each) for each in sets)
    scratch = (f"{int(random.Random(index).random() * 2**32)}u" for index in range(LENGTH))
    defines = {
        "NOISE_SETS": len(sets),
        "NOISE_FUNCTIONS": FUNCTIONS,
        "NOISE_TABLE": "{" + ", ".join(f"{{{row}}}" for row in rows) + "}",
        "NOISE_SCRATCH_WORDS": LENGTH,
        "NOISE_SCRATCH": "{" + ", ".join(scratch) + "}",
        "FOR_EACH_NOISE_LOOP(DO)": " ".join(f"DO({name})" for name in names.values()),
    }
    loops = (line for shape, name in names.items() for line in _loop(name, *shape))
    return {
        "noise_functions.h": "".join(f"#define {name} {value}\n" for name, value in defines.items()),
        "noise_functions.S": "\n".join([".text", *_SPREAD, *loops]) + "\n",
    }


#: Takes the arguments of `loop_t` out of the SOURCES, and fills those from the two random words.
_SPREAD = (
    "spread:",
    "mv t0, a2",
    "mv t1, a3",
    "mv t2, a4",
    *(
        f"{('xor', 'add')[i % 3 > 0]} {SOURCES[i]}, {SOURCES[i - 1]}, {SOURCES[i - 2]}"
        for i in range(2, LENGTH)
    ),
    "jr t5",
)


def _loop(name: str, kernel: Kernel, unroll: int) -> list[str]:
    body = (kernel.assembly() * -(-unroll // LENGTH))[:unroll]
    poll = ["lw t5, 0(t0)", "addi t2, t2, -1", "beqz t5, 2f", "bnez t2, 1b"]
    return [f".globl {name}", f"{name}:", "jal t5, spread", "1:", *body, *poll, "2:", "snez a0, t5", "ret"]


SETTING = Setting("noise_functions", "default", "the functions of `noise`, as `sidelab noise` prints them")
NOISE = Protection(
    "noise",
    "runs random functions on the processor while an accelerator works",
    _apply,
    order=100,
    randomized=True,
    settings=(SETTING,),
)
