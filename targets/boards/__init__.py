"""A target on an FPGA board."""

from sidelab.gateware.boards import BOARDS, Board
from sidelab.lab.errors import unknown


def board_named(name: str) -> Board:
    if name not in BOARDS:
        raise unknown("board", name, ["sim", *BOARDS])
    return BOARDS[name]
