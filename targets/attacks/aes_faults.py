"""DFA and SIFA on any operation that computes AES. They know nothing of its registers or its code."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sidelab.analysis.fault_analysis import differential, ineffective
from sidelab.analysis.fault_analysis.differential import Faulty
from sidelab.lab.design import Status
from sidelab.lab.faults.models import Fault, Storage
from sidelab.targets.attacks.aes_ports import AesPorts, find_aes_ports
from sidelab.targets.fault_attacks import Device, FaultAttack, OwnDevice, Response
from sidelab.targets.fields import Role, Values
from sidelab.targets.target import Operation

DEFAULT_SEARCH = 16384
_FIRST_SEARCH = 2048
#: So many of the faults that were useful once are tried on so many further inputs.
_CONFIRMED, _CONFIRMATIONS = 128, 6
#: The most faults that a victim gets for DFA, and the most inputs for each fault of SIFA.
_MOST_FAULTS, _MOST_INPUTS = 2048, 512
#: The inputs of one pass of the simulator.
_INPUTS = 64
#: For each subkey, the stored bits that SIFA flips, and those of them that it then sets or clears.
_FLIPPED, _FORCED = 48, 3


@dataclass
class AesFaultAttack(FaultAttack):
    attacked: Operation
    scope: str
    model: str | None = None
    #: The most faults that a search draws.
    count: int = DEFAULT_SEARCH
    #: What the search has learnt on the attacker's own device.
    ports: AesPorts = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.operation = self.attacked.name

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        drawn = self.attacked.draw(rng, given)
        return {each.name: drawn[each.name] for each in self.attacked.inputs if each.role is Role.SECRET}

    def recognize(self, own: OwnDevice, rng: np.random.Generator) -> bool:
        """Whether the operation is AES. It comes before `search`."""

        def compute(inputs: list[Values]) -> list[Values]:
            return [each.outputs for each in own.run([None] * len(inputs), inputs)]

        if ports := find_aes_ports(self.attacked, compute, own.known, rng):
            self.ports = ports
        return ports is not None

    def verify(self, secret: Values, victim: Device) -> bool:
        ports, block = self.ports, np.arange(16, dtype=np.uint8)[None]
        (output,), _ = self._outputs(victim.run([None], ports.inputs(block)))
        key = ports.key.read([{ports.key.field.name: ports.key.field.encoding.parse(secret["key"].hex())}])
        return bool((ports.cipher.apply(key.tobytes(), output[None]) == block).all())

    def _outputs(self, responses: Sequence[Response]) -> tuple[np.ndarray, np.ndarray]:
        """The blocks that came out, or zeros, and whether the device raised no alarm."""
        seen = [each.outputs or each.beside_alarm for each in responses]
        blocks = np.zeros((len(seen), 16), np.uint8)
        blocks[np.array(list(map(bool, seen)), bool)] = self.ports.output.read(list(filter(None, seen)))
        return blocks, np.array([each.status is Status.OK for each in responses], bool)

    def _run(
        self, device: Device, faults: Sequence[Fault], blocks: np.ndarray, key: bytes | None = None
    ) -> tuple[Faulty, np.ndarray]:
        """Each fault in turn on every block, beside the right outputs; and where there was no alarm."""
        inputs, count = self.ports.inputs(blocks, key), len(blocks)
        trials = [fault for fault in (None, *faults) for _ in inputs]
        outputs, quiet = self._outputs(device.run(trials, inputs * (len(faults) + 1)))
        given, right = (np.tile(each, (len(faults), 1)) for each in (blocks, outputs[:count]))
        return Faulty(given, right, outputs[count:]), quiet[count:]


class Differential(AesFaultAttack):
    name = "dfa"
    summary = "wrong bytes in the last rounds of AES, after which a right and a wrong output leave few keys"

    def search(self, own: OwnDevice, rng: np.random.Generator) -> list[Fault]:
        """Random faults, of which the attacker's own key shows the useful ones."""
        key, block = rng.bytes(self.ports.cipher.key_bytes), _draw_blocks(rng, 1)
        cycles = np.arange(own.profile(self.ports.inputs(block, key)[0]).cycles)
        storage, left, self._suggestive = own.storage(self.scope), self.count, 0
        found, useful = list[Fault](), np.zeros((0, 4 * self.ports.cipher.rounds), bool)
        while left and not (useful.sum(axis=0) >= 2).all():
            count = min(left, _FIRST_SEARCH) if found or left == self.count else left
            # Where one column's fault was, the other columns and the round before are near.
            times = np.array([fault.cycle for fault in found[:_CONFIRMED]])
            near = cycles[(abs(cycles - rng.choice(times)) <= len(cycles) // 6)] if found else cycles
            faults = _draw_faults(rng, storage, near, self.model or "flip", count)
            uses = self._uses(own, faults, block, key)[:, 0]
            found += [faults[at] for at in np.flatnonzero(uses.any(axis=1))]
            useful, left = np.vstack([useful, uses[uses.any(axis=1)]]), left - count
        if not found:
            return []
        chosen = _cover(useful.astype(float), _CONFIRMED)
        faults = [found[at] for turn in chosen for at in turn]
        confirmed = self._uses(own, faults, _draw_blocks(rng, _CONFIRMATIONS), key).sum(axis=1)
        rates = (confirmed + useful[np.concatenate(chosen)]) / (_CONFIRMATIONS + 1)
        self._turns = [[faults[at] for at in turn] for turn in _cover(rates, 16)]
        return [fault for turn in self._turns for fault in turn]

    def _uses(self, own: OwnDevice, faults: list[Fault], blocks: np.ndarray, key: bytes) -> np.ndarray:
        """(fault, block, each column of each round key)"""
        (_, right, wrong), _ = self._run(own, faults, blocks, key)
        votes, _ = differential.voting_columns(self.ports.cipher, right ^ wrong)
        self._suggestive += int((votes.any(axis=1) & (wrong != wrong[:, :1]).any(axis=1)).sum())
        uses = differential.useful_columns(self.ports.cipher, key, right, wrong)
        return uses.reshape(len(faults), len(blocks), -1)

    def exploit(self, victim: Device, faults: Sequence[Fault], rng: np.random.Generator) -> Values | None:
        """Two faults for each column, and more only while those do not suffice."""
        ports, seen, quiet, injected, step = self.ports, list[Faulty](), list[np.ndarray](), 0, 0
        while injected < _MOST_FAULTS:
            batch = self._turns[step % min(len(self._turns), 3)]
            blocks = _draw_blocks(rng, 2 if not step else 1 << max(0, step - 2))
            rows, no_alarm = self._run(victim, batch, blocks)
            seen, quiet = [*seen, rows], [*quiet, no_alarm]
            injected, step = injected + len(rows.wrong), step + 1
            faulty = Faulty(*map(np.vstack, zip(*seen, strict=True)))
            if key := differential.recover_key(faulty, ports.decrypts, [ports.cipher.key_bytes]):
                useful = differential.useful_columns(ports.cipher, key, *faulty[1:]).any(axis=(1, 2))
                self._useful, self._alarmed = int(useful.sum()), int((useful & ~np.concatenate(quiet)).sum())
                return {"key": ports.key.arrange(key)}
        return None

    def findings(self, verified: bool) -> tuple[dict[str, Any], str]:
        if not verified:
            return {"useful_faults": None}, ""
        alarmed = f" {self._alarmed:,} raised the alarm, but the design released their outputs."
        text = f"{self._useful:,} of those faults were useful.{alarmed if self._alarmed else ''}"
        return {"useful_faults": self._useful}, text

    def doubt(self) -> str | None:
        if not self._suggestive:
            return None
        return f"Its own device released {self._suggestive:,} outputs in which a fault had spread."


class Ineffective(AesFaultAttack):
    name = "sifa"
    summary = "a bit at an S-box of AES is forced, and the outputs stay right only where it was so already"

    def search(self, own: OwnDevice, rng: np.random.Generator) -> list[Fault]:
        """Stored bits that follow a bit of an outer S-box, and that matter at that moment."""
        ports, cipher = self.ports, self.ports.cipher
        key, blocks = rng.bytes(cipher.key_bytes), _draw_blocks(rng, _INPUTS)
        other_end = replace(cipher, inverse=not cipher.inverse)
        ends = (cipher, other_end.apply(key, blocks)), (other_end, blocks)
        values = np.array([ineffective.inner_values(each, key, texts) for each, texts in ends])
        # (end and subkey, bit, input)
        bits = np.unpackbits(values.swapaxes(2, 3).reshape(-1, 1, _INPUTS), axis=1).astype(bool)
        places = own.find_bits(ports.inputs(blocks, key), bits.reshape(-1, _INPUTS), self.scope)
        stored = [
            [(fault, bits[subkey, bit]) for bit in range(8) for fault in places[8 * subkey + bit]]
            for subkey in range(len(bits))
        ]
        subkeys, best = len(bits) // 2, list[Fault]()
        for end in sorted((stored[:subkeys], stored[subkeys:]), key=lambda end: -sum(map(bool, end))):
            if len(best) < sum(map(bool, end)):
                best = max(best, self._confirm(own, end, blocks, key, rng), key=len)
        return best

    def _confirm(
        self,
        own: OwnDevice,
        stored: list[list[tuple[Fault, np.ndarray]]],
        blocks: np.ndarray,
        key: bytes,
        rng: np.random.Generator,
    ) -> list[Fault]:
        """For each subkey, a fault that is harmless just where its bit has one value."""
        drawn = [
            (subkey, *places[int(at)])
            for subkey, places in enumerate(stored)
            for at in rng.permutation(len(places))[:_FLIPPED]
        ]
        live = ~self._unchanged(own, [fault for _, fault, _ in drawn], blocks[:1], key)[1][:, 0]
        forced = list[tuple[int, Fault, np.ndarray]]()
        for subkey, fault, pattern in (drawn[at] for at in np.flatnonzero(live)):
            if sum(each[0] == subkey for each in forced) < _FORCED:
                forced.append((subkey, replace(fault, model=self.model or "reset"), pattern[: _INPUTS // 2]))
        _, harmless = self._unchanged(own, [fault for _, fault, _ in forced], blocks[: _INPUTS // 2], key)
        working = {
            subkey: fault
            for (subkey, fault, pattern), outcomes in zip(forced, harmless, strict=True)
            if len(set((pattern == outcomes).tolist())) == 1
        }
        return list(working.values())

    def _unchanged(
        self, device: Device, faults: Sequence[Fault], blocks: np.ndarray, key: bytes | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The right output of each block, and (fault, block) whether the device gave just that."""
        (_, right, faulty), quiet = self._run(device, faults, blocks, key)
        return right[: len(blocks)], (quiet & (right == faulty).all(axis=1)).reshape(-1, len(blocks))

    def exploit(self, victim: Device, faults: Sequence[Fault], rng: np.random.Generator) -> Values | None:
        ports, seen = self.ports, list[tuple[np.ndarray, ...]]()
        for _ in range(_MOST_INPUTS // _INPUTS):
            right, unchanged = self._unchanged(victim, faults, blocks := _draw_blocks(rng, _INPUTS))
            which, rows = np.nonzero(unchanged)
            seen.append((blocks[rows], right[rows], which))
            inputs, outputs, which = map(np.concatenate, zip(*seen, strict=True))
            texts = (outputs, inputs) if ports.decrypts else (inputs, outputs)
            if key := ineffective.recover_key(*texts, which, [ports.cipher.key_bytes]):
                self._used = len(which)
                return {"key": ports.key.arrange(key)}
        return None

    def findings(self, verified: bool) -> tuple[dict[str, Any], str]:
        if not verified:
            return {"unchanged_outputs": None}, ""
        return {
            "unchanged_outputs": self._used
        }, f"It used only the {self._used:,} outputs that stayed right."


AES_ATTACKS: dict[str, type[AesFaultAttack]] = {"dfa": Differential, "sifa": Ineffective}


def _draw_blocks(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(256, size=(count, 16), dtype=np.uint8)


def _draw_faults(
    rng: np.random.Generator, storage: list[Storage], cycles: np.ndarray, model: str, count: int
) -> list[Fault]:
    """A large memory gets no more than a wide register, as little of it holds the cipher's state."""
    weights = np.minimum([each.size for each in storage], 1024)
    chosen = (storage[at] for at in rng.choice(len(storage), count, p=weights / weights.sum()))
    draws = zip(
        chosen, rng.choice(cycles, count).tolist(), *rng.integers(1 << 30, size=(2, count)), strict=True
    )
    return [
        Fault(cycle, each.name, each.bits[bit % len(each.bits)], each.words[word % len(each.words)], model)
        for each, cycle, bit, word in draws
    ]


def _cover(rates: np.ndarray, most: int) -> list[list[int]]:
    """Turns of few faults that together serve every column, best first. `rates` is (fault, column)."""
    rates, turns = rates.copy(), list[list[int]]()
    while rates.any() and sum(map(len, turns)) < most:
        wanted, turn = np.ones(rates.shape[1], bool), []
        while (gains := (rates**2) @ wanted).any():
            turn.append(best := int(gains.argmax()))
            wanted &= rates[best] < rates[best][wanted].max() / 2
            rates[best] = 0
        turns.append(turn)
    return turns
