"""A target on a board."""

from sidelab.gateware.boards import BOARDS, Board
from sidelab.lab.chipwhisperer.microcontrollers import CHIPS
from sidelab.lab.errors import UsageError, unknown

NAMES = (*CHIPS, *BOARDS)


def board_named(name: str) -> Board:
    if name in CHIPS:
        raise UsageError(
            f"the {name} is a microcontroller, for which sidelab builds nothing. It runs the target aes, as "
            "NewAE's simpleserial-aes, or other firmware that a file with a [microcontroller] table describes"
        )
    if name not in BOARDS:
        raise unknown("board", name, ["sim", *NAMES])
    return BOARDS[name]
