"""The `build` of a target for an FPGA board."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sidelab.campaigns.core.report import Report, Result, Table
from sidelab.lab.chipwhisperer.toolchains import Routed
from sidelab.targets.boards.build import BoardDesign
from sidelab.targets.target import Target


def for_board(target: Target, board: str) -> tuple[dict[str, bytes], "BoardBuildResult"]:
    """The files to write, and what to say of them."""
    design = BoardDesign.of(target, board)
    if design.board.family == "ice40":
        routed, size = design.routed(), design.synthesis.size
    else:
        # Yosys tells in seconds what Vivado would after minutes: that it does not fit.
        size, routed = design.synthesis.size, design.routed()
    files: dict[str, bytes] = {name: text.encode() for name, text in design.project().items()}
    files["firmware.elf"] = target.design.elf or b""
    if design.firmware:
        files |= {"firmware.bin": design.firmware.image, "top.json": design.synthesis.netlist}
    if routed:
        files[f"top{design.board.bitstream_suffix}"] = routed.bitstream
    return files, BoardBuildResult(design, {**size, **(routed.size if routed else {})}, routed, sorted(files))


@dataclass(frozen=True)
class BoardBuildResult(Result):
    design: BoardDesign
    size: Mapping[str, int]
    #: None for a Vivado project that has not been run.
    routed: Routed | None
    files: list[str]

    @property
    def bitstream(self) -> str | None:
        return f"top{self.design.board.bitstream_suffix}" if self.routed else None

    def values(self) -> dict[str, Any]:
        target = self.design.target
        return {
            "board": self.design.board.name,
            "part": self.design.board.part,
            "settings": target.values,
            **self.size,
            "fmax_mhz": self.routed and self.routed.fmax_mhz,
            "bitstream": self.bitstream,
            "files": self.files,
            "identifier": target.design.identifier,
        }

    def report(self) -> Report:
        board, target, size = self.design.board, self.design.target, self.size
        if self.routed:
            verdict = f"Built {self.bitstream} of {target.name} for the {board.title}."
        else:
            verdict = (
                f"Wrote a Vivado project of {target.name} for the {board.title}. Vivado is not on the PATH: "
                "where it is, run `vivado -mode batch -source build.tcl` in the folder. Sizes are Yosys's."
            )
        used: list[tuple[str, int, int | None]] = []
        used += [("Logic cells", size["logic_cells"], board.luts)] if "logic_cells" in size else []
        used += [("LUTs", size["luts"], board.luts), ("Flip-flops", size["flip_flops"], None)]
        used += [
            ("RAM blocks", size["ram_blocks"], board.ram_blocks),
            ("Multipliers", size["multipliers"], board.multipliers),
        ]
        facts = [
            ("Part", board.part),
            ("Settings", ", ".join(f"{name}={value}" for name, value in target.values.items())),
            ("Protections", ", ".join(protection.name for protection in target.protect) or "none"),
            ("Highest clock (MHz)", self.routed and self.routed.fmax_mhz),
            ("Build identifier", target.design.identifier),
            ("Files", ", ".join(self.files)),
        ]
        sections = [Table("Size", used, ("Resource", "Used", "Available")), Table("Design", facts)]
        return Report(
            f"Build of {target.name}", verdict, sections, "No sidelab bitstream has run on a board."
        )
