"""The processor alone, repeating one instruction."""

from sidelab.targets.cpu.target import CpuTarget

__all__ = ["CpuTarget"]
