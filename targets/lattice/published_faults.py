"""The 2019 paper's fault campaigns on its software NTT."""

from sidelab.targets.fault_attacks import PublishedFaults

TABLE_II = PublishedFaults(
    "Table II of Fritzmann et al., DATE 2019",
    {
        "Theirs: NTT": (0.5958, 0.2638, 0.0278, 0.0092, 0.0366, 0.0668, None),
        "Theirs: NTT with DMR": (0.6012, 0.2812, 0.0268, 0.0096, 0.0208, 0.0604, 0.8077),
        "Theirs: NTT-LUT": (0.5992, 0.2558, 0.0294, 0.0098, 0.0496, 0.0562, None),
        "Theirs: NTT-LUT with DMR": (0.5872, 0.2902, 0.0298, 0.0106, 0.0214, 0.0608, 0.8317),
    },
    "Theirs are single flips in the flip-flops of their own RISC-V core, during a software NTT. Their CPU is "
    "not ours, and the share of each class follows what a CPU's flip-flops hold. VexRiscv's register file is "
    "a memory, outside the scope cpu, and a sixth of its flip-flops serve traps and division, which lie idle "
    "here. Our firmware is also optimised, so more of the values in flight reach the output.",
)
