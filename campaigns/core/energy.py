"""Energy from current and time."""

from typing import Any

#: A nominal core voltage: the power model gives only currents.
SUPPLY_V = 1.0


def energy_nj(current_ma: Any, cycles: Any, clock_hz: float) -> Any:
    return current_ma * SUPPLY_V * cycles / clock_hz * 1e6
