"""Sums what each RISC-V instruction did, for two groups of executions.

Executions are compared at the same visit to the same instruction, so it does not matter when they got there.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from sidelab.lab.compiling import compiled
from sidelab.lab.design import Design
from sidelab.lab.elf import code_words
from sidelab.lab.sim.transposing import transpose_bits

#: Whether a branch was taken, or where a jump went; the weight of the register that addresses a load or
#: a store; the weight of the result or the stored value; the bits that a result changes in its register.
KINDS = ("branch", "address", "value", "overwrite")
_BRANCH, _ADDRESS, _VALUE, _OVERWRITE = range(4)
#: The visits that are compared: the first 32, and then each one a quarter later than the last.
VISITS = (*range(32), *(int(32 * 1.25**step) for step in range(32)))
_SLOT_OF_VISIT = np.full(1 << 16, -1, np.int8)
_SLOT_OF_VISIT[list(VISITS)] = range(len(VISITS))
_REGISTER_COMMIT = "register"
_LOAD, _STORE, _CONDITIONAL, _INDIRECT, _RETURN = 0x03, 0x23, 0x63, 0x67, 0x8067


class InstructionSums:
    @staticmethod
    def applies(design: Design) -> bool:
        commits = {commit.name for commit in design.probes.commits}
        return bool(design.elf) and {design.architecture.retirement, _REGISTER_COMMIT} <= commits

    def __init__(self, design: Design) -> None:
        assert design.elf
        commits = {commit.name: commit for commit in design.probes.commits}
        retired, written = commits[design.architecture.retirement or ""], commits[_REGISTER_COMMIT]
        #: To record: 32 bits of the address, 32 of the result, and the two flags.
        self.wires = [retired.data[0], written.data[1], retired.valid[0], written.valid[0]]
        self.base, self.code = code_words(design.elf)
        #: (instruction, visit, kind, group, power): the count, the sum, and the sum of squares.
        self.sums = np.zeros((len(self.code), len(VISITS), len(KINDS), 2, 3), np.int64)
        self.seen = np.zeros(len(self.code), bool)

    def start(self, groups: np.ndarray) -> None:
        """A register counts as zero until it is written: all lanes start with the same contents."""
        self._groups = groups
        self._registers = np.zeros((len(groups), 32), np.int64)
        self._visits = np.zeros((len(self.code), len(groups)), np.uint16)
        self._branches = np.full((len(groups), 2), -1)

    def advance(self, planes: np.ndarray, spans: np.ndarray) -> None:
        lanes = self._groups, self._registers, self._visits, self._branches
        _advance(planes, spans, self.base, self.code, *lanes, _SLOT_OF_VISIT, self.sums, self.seen)


@register_jitable
def _weight(value: Any) -> int:
    value -= value >> 1 & 0x55555555
    value = (value & 0x33333333) + (value >> 2 & 0x33333333)
    return ((value + (value >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF


@register_jitable
def _add(sums: np.ndarray, cell: tuple[Any, int, int], kind: int, value: Any) -> None:
    index, slot, group = cell
    sums[index, slot, kind, group, 0] += 1
    sums[index, slot, kind, group, 1] += value
    sums[index, slot, kind, group, 2] += value * value


@compiled()
def _advance(
    planes: np.ndarray,
    spans: np.ndarray,
    base: int,
    code: np.ndarray,
    groups: np.ndarray,
    registers: np.ndarray,
    visits: np.ndarray,
    branches: np.ndarray,
    slots: np.ndarray,
    sums: np.ndarray,
    seen: np.ndarray,
) -> None:
    cycles, _, words = planes.shape
    inside = np.zeros((len(groups), cycles), np.bool_)
    for span in range(len(spans)):
        inside[spans[span, 0], spans[span, 1] : spans[span, 2]] = True
    both = np.empty((32, 2 * words), np.uint32)
    for cycle in range(cycles):
        if not planes[cycle, 64].any():
            continue
        for bit in range(32):
            for word in range(words):
                both[bit, word] = planes[cycle, bit, word]
                both[bit, words + word] = planes[cycle, 32 + bit, word]
        transpose_bits(both)
        for bit in range(32):
            for word in range(min(words, len(groups) - bit * words)):
                index = (np.int64(both[bit, word]) - base) >> 2
                if not planes[cycle, 64, word] >> bit & 1 or index < 0 or index >= len(code):
                    continue
                lane = bit * words + word
                instruction, result = np.int64(code[index]), np.int64(both[bit, words + word])
                group, branch = groups[lane], branches[lane, 0]
                if branch >= 0:
                    # Indirect jumps differ in where they go, and conditional ones in whether they do.
                    outcome = index if code[branch] & 0x7F == _INDIRECT else int(index != branch + 1)
                    _add(sums, (branch, branches[lane, 1], group), _BRANCH, outcome)
                    branches[lane, 0] = -1
                target = instruction >> 7 & 31 if planes[cycle, 65, word] >> bit & 1 else 0
                if inside[lane, cycle]:
                    visit, opcode = visits[index, lane], instruction & 0x7F
                    visits[index, lane] = min(visit + 1, 0xFFFF)
                    slot = slots[visit]
                    if slot >= 0:
                        seen[index] = True
                        if opcode == _CONDITIONAL or (opcode == _INDIRECT and instruction != _RETURN):
                            branches[lane, 0], branches[lane, 1] = index, slot
                        cell, held = (index, slot, group), registers[lane]
                        if opcode in (_LOAD, _STORE):
                            _add(sums, cell, _ADDRESS, _weight(held[instruction >> 15 & 31]))
                        if opcode == _STORE:
                            _add(sums, cell, _VALUE, _weight(held[instruction >> 20 & 31]))
                        if target:
                            _add(sums, cell, _VALUE, _weight(result))
                            _add(sums, cell, _OVERWRITE, _weight(result ^ held[target]))
                if target:
                    registers[lane, target] = result
