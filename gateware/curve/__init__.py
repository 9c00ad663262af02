"""The programmable curve accelerator, with its assembler, scheduler and programs."""
