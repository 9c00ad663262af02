"""The accelerator on the SoC's bus."""

from collections.abc import Sequence

from migen import Cat, If, Mux, Signal

from sidelab.gateware import keccak
from sidelab.gateware.accelerator import DMA_ADDRESS_BITS, FIRST_REGISTER, DmaAccelerator
from sidelab.gateware.ckks.sampler import Distribution, Sampler
from sidelab.gateware.ntt.arithmetic import Modular, Moduli, gated
from sidelab.gateware.ntt.engine import Engine
from sidelab.gateware.ntt.ring import Ring

MAX_PRIME_BITS = 30
SLOTS = 2
#: The Keccak core's START, ABSORB and FINISH come first, and seed the samplers. COMMAND and ORDER are the
#: NTT core's. POINTER takes a byte address, MOVE starts a transfer, and ACKNOWLEDGE lowers the interrupt.
COMMAND, ORDER, POINTER, MOVE, ACKNOWLEDGE = range(keccak.SQUEEZE + 1, keccak.SQUEEZE + 6)
#: The first bit and the width of each field of MOVE. A load adds the memory's polynomial, if `memory` is
#: set, to a sampled one. A store copies the slot to memory, and then raises the interrupt.
MOVE_FIELDS = {"slot": (0, 1), "store": (1, 1), "memory": (2, 1), "distribution": (3, 2), "prime": (5, 4)}


class CkksCore(DmaAccelerator):
    """Room for two polynomials, and the one datapath on which encryption and decryption both run.

    A polynomial in memory is n reduced words. It moves at two cycles a word, or at the pace of its sampler.
    Accesses wait until the running command or transfer ends. No duration depends on data.
    """

    def __init__(self, n: int, moduli: Sequence[int], butterflies: int = 1) -> None:
        if max(moduli).bit_length() > MAX_PRIME_BITS:
            raise ValueError(f"a prime may have at most {MAX_PRIME_BITS} bits, which {max(moduli)} exceeds")
        rings = [Ring(n, q) for q in moduli]
        engine = Engine(rings, butterflies, SLOTS)
        x_write, y_write = engine.writes
        effect = Cat(x_write.data, gated(y_write.enable, y_write.data), x_write.row, x_write.part)
        super().__init__(commit_bits=max(len(effect), 32 + DMA_ADDRESS_BITS))
        self.submodules.engine = engine
        self.submodules.sponge = sponge = keccak.Sponge()

        # # #

        def written(register: int) -> Signal:
            return self.write & (self.address == register)

        sequencer = engine.sequencer
        self.comb += [
            sequencer.word.eq(self.write_data),
            sequencer.start.eq(written(COMMAND)),
            sequencer.set_order.eq(written(ORDER)),
            sponge.word.eq(self.write_data),
            sponge.start.eq(written(keccak.START)),
            sponge.absorb.eq(written(keccak.ABSORB)),
            sponge.finish.eq(written(keccak.FINISH)),
        ]

        # One coefficient after another, whenever the memory and the sampler that take part are ready.
        move = {name: Signal(bits, name_override=f"move_{name}") for name, (_, bits) in MOVE_FIELDS.items()}
        moving, primed = Signal(name_override="move_running"), Signal(name_override="move_primed")
        index = Signal(max=n, name_override="move_index")
        self.submodules.sampler = sampler = Sampler(sponge, move["distribution"], moving)
        ready = moving & primed & (sampler.valid | (move["distribution"] == Distribution.NONE))
        step = sampler.take
        self.comb += [
            self.dma_request.eq(ready & (move["memory"] | move["store"])),
            self.dma_write.eq(move["store"]),
            step.eq(Mux(self.dma_request, self.dma_acknowledge, ready)),
        ]
        self.sync += [
            primed.eq(moving),
            If(written(POINTER), self.dma_address.eq(self.write_data[2:])),
            If(self.dma_acknowledge, self.dma_address.eq(self.dma_address + 1)),
            If(written(ACKNOWLEDGE), self.interrupt.eq(0)),
            If(step, index.eq(index + 1)),
            If(step & (index == n - 1), moving.eq(0), If(move["store"], self.interrupt.eq(1))),
            If(
                written(MOVE),
                *(move[name].eq(self.write_data[first:]) for name, (first, _) in MOVE_FIELDS.items()),
                moving.eq(1),
                index.eq(0),
            ),
        ]

        # A load is stored a cycle after its step. A store reads ahead, in the cycle of the acknowledgement.
        self.submodules.loader = loader = Modular("load", Moduli(rings, move["prime"]))
        loading = loader.register("valid", step & ~move["store"], reset=True)
        word = loader.register("word", gated(~move["store"], self.dma_read_data[: engine.width]))
        sample = loader.register("sample", loader.subtract("small", sampler.plus, sampler.minus))
        self.comb += [
            engine.slot.eq(move["slot"]),
            engine.index.eq(Mux(move["store"], index + step, loader.register("index", index))),
            engine.load.eq(loading),
            engine.load_data.eq(loader.add("sum", word, sample)),
            engine.fetch.eq(moving & move["store"]),
            self.dma_write_data.eq(gated(move["store"] & moving, engine.fetch_data)),
        ]

        stored = self.dma_acknowledge & self.dma_write
        self.comb += [
            self.busy.eq(sequencer.busy | sponge.busy | moving | loading),
            self.stall.eq(self.busy & (self.address >= FIRST_REGISTER)),
            self.commit.eq(x_write.enable | stored),
            self.commit_data.eq(Mux(stored, Cat(self.dma_write_data, self.dma_address), effect)),
        ]
