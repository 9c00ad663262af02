"""The ChipWhisperer bench. None of it has run on hardware; docs/hardware.md says what has been tested."""
