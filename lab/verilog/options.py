"""What both passes of slang, ours and the one in Yosys, must agree on."""

import re

RELAXATIONS = (
    "--allow-use-before-declare --relax-enum-conversions --allow-merging-ansi-ports --allow-genblk-reference "
    "--timescale 1ns/1ns -Wno-index-oob -Wno-range-oob -Wno-range-width-oob -Wno-explicit-static"
)
MAX_MEMORY_BITS = 1 << 25
#: Marks flip-flops whose asynchronous value must be a constant, or the one that they hold.
CONSTANT_RESET = "sidelab_constant_reset"
#: Marks what a library cell is made of: "output" for the gate that drives a pin, and else "inside".
CELL_PART = "sidelab_cell_part"
#: Among a circuit's files: the Verilog of the Liberty cells that it uses, and what they are made of.
CELL_MODELS, CELL_PARTS = "sidelab_cells.v", "sidelab_cells.json"
#: Begins the name that stands for an escaped one in Yosys: its bytes in hex, and an underscore.
ESCAPED = "sidelab_escaped_"
_SUPPLIES = {1: r"[ad]?v(dd|cc)\w*|k?(ap|a?v)pwr\w*|vpb|vnw", 0: r"[ad]?vss\w*|[adv]?gnd\w*|vnb|vpw"}


def supply_level(name: str) -> int | None:
    """The level of a power pin with this name, or None if it is not that of one."""
    return next((level for level, names in _SUPPLIES.items() if re.fullmatch(names, name.lower())), None)
