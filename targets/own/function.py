"""A C function, run as firmware on the SoC."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, ClassVar

from sidelab.gateware.memory_map import CPUS
from sidelab.lab.design import Design
from sidelab.targets.own.arguments import RETURNED, Argument, calling_code, read_arguments
from sidelab.targets.own.described import DescribedTarget
from sidelab.targets.own.description import Section
from sidelab.targets.own.prototype import check_prototype
from sidelab.targets.own.sources import Sources
from sidelab.targets.own.wiring import MAX_CYCLES
from sidelab.targets.soc import SocTarget, cpu_setting
from sidelab.targets.target import Operation, Recipe, Setting

DEFAULT_MAX_CYCLES = 5_000_000
_OPTIMISATIONS = ("O0", "O1", "O2", "O3", "Os", "Oz")
_KEYS = (
    *("files", "function", "arguments", RETURNED, "setup", "include", "defines"),
    *("cpu", "optimize", "ram_kib", "phases", "max_cycles"),
)
_CALLER = "sidelab_call.c"
_RESERVED = (_CALLER, "soc.h", "operations.h", "memory.ld", "runtime", "libc")


class FunctionTarget(DescribedTarget, SocTarget):
    """`firmware` is the table of a `.toml` target."""

    firmware: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, settings: Mapping[str, object] | None = None, protect: Iterable[str] = ()) -> None:
        table = self._table = Section(self.place("[firmware]"), self.firmware, _KEYS)
        self.function = table.identifier("function")
        self.arguments: Sequence[Argument] = read_arguments(table)
        level = table.choice("optimize", _OPTIMISATIONS, "O2")
        self.settings = (  # type: ignore[misc]
            cpu_setting(table.choice("cpu", CPUS, "standard")),
            Setting("optimize", level, "the compiler's optimisation level", _OPTIMISATIONS),
            *self.settings_from(table, "defines", "a macro"),
        )
        super().__init__(settings, protect)

    def base_recipe(self) -> Recipe:
        table = self._table
        kibibytes = table.number("ram_kib", 16, 2048, 64)
        if kibibytes & kibibytes - 1:
            table.fail(f"ram_kib must be a power of two, not {kibibytes}")
        defines = {name: self.values[name] for name in table.constants("defines")}
        return Recipe(self.values["cpu"], 1024 * kibibytes, sources=("libc/string.c",), defines=defines)

    def define_operations(self) -> tuple[Operation, ...]:
        table = self._table
        inputs = tuple(argument.input for argument in self.arguments if argument.input)
        outputs = tuple(argument.output for argument in self.arguments if argument.output)
        phases = tuple(
            Section(table.place, {"phase": name}).identifier("phase") for name in table.texts("phases")
        )
        limit = table.number("max_cycles", 1, MAX_CYCLES, DEFAULT_MAX_CYCLES)
        return self.one_operation("run", inputs, outputs, limit, phases)

    @cached_property
    def _sources(self) -> Sources:
        table = self._table
        if not (paths := table.paths("files", self.folder)):
            table.fail("the key 'files' must name the C sources")
        for path in paths:
            table.check_choice(f"suffix of {path.name}", path.suffix, (".c", ".S", ".h"))
        sources = Sources(paths, self.folder, table.paths("include", self.folder, "folder"))
        for name in sources.files:
            if (first := PurePosixPath(name).parts[0]) in _RESERVED:
                table.fail(f"the SoC's runtime has a {first} of its own; rename yours")
        return sources

    def generated_files(self) -> dict[str, str]:
        setup = self._table.identifier("setup", None)
        return {**self._sources.files, _CALLER: calling_code(self.function, setup, self.arguments)}

    def compiler_flags(self) -> tuple[str, ...]:
        # Zig defines NDEBUG by itself when it optimises.
        return f"-{self.values['optimize']}", "-Ilibc", *["-UNDEBUG"] * ("NDEBUG" not in self.recipe.defines)

    def build(self) -> Design:
        design = super().build()
        assert design.elf
        checked = check_prototype(design.elf, self._sources.names, self._table, self.arguments)
        # Only the compiled function tells which numbers are signed, and their caller must know.
        described, self.arguments = self.arguments, checked
        return design if checked == described else super().build()
