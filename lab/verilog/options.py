"""What both passes of slang, ours and the one in Yosys, must agree on."""

RELAXATIONS = (
    "--allow-use-before-declare --relax-enum-conversions --allow-merging-ansi-ports --allow-genblk-reference "
    "--timescale 1ns/1ns -Wno-index-oob -Wno-range-oob -Wno-range-width-oob -Wno-explicit-static"
)
MAX_MEMORY_BITS = 1 << 25
#: Marks flip-flops whose asynchronous value must be a constant, or the one that they hold.
CONSTANT_RESET = "sidelab_constant_reset"
