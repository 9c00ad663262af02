"""A bare core: RTL with a handshake, and no processor around it."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

from sidelab.lab.design import Design
from sidelab.targets.own.base import DescribedTarget
from sidelab.targets.own.harness import build_harness
from sidelab.targets.own.rtl import Rtl, is_system_verilog, module_texts, parameter_names, verilog_texts
from sidelab.targets.own.sources import Sources
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.own.wiring import CONTROLS, MAX_CYCLES, PortRoles
from sidelab.targets.target import Operation, Recipe

DEFAULT_MAX_CYCLES = 10_000
_KEYS = (
    *("files", "top", "include", "defines", "parameters", "language", *CONTROLS),
    *("cycles", "hold_start", "reset_cycles", "idle_cycles", "max_cycles", "second_operation"),
)


class CoreTarget(DescribedTarget):
    """`core` and `ports` are the tables of a `.toml` target. Parameters are in `self.recipe.options`."""

    core: ClassVar[Mapping[str, Any]] = {}
    ports: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, settings: Mapping[str, object] | None = None, protect: Iterable[str] = ()) -> None:
        self._core = Section(self.place("[core]"), self.core, _KEYS)
        self.settings = self.settings_from(self._core, "parameters", "a parameter of the top module")  # type: ignore[misc]
        super().__init__(settings, protect)

    def gateware(self) -> Any:
        """A Migen or LiteX module to be the top, whose attributes are its ports. None: it is in `files`."""
        return None

    def base_recipe(self) -> Recipe:
        return Recipe(defines=self._core.constants("defines"), options=dict(self.values), as_written=True)

    @cached_property
    def rtl(self) -> Rtl:
        core, module = self._core, self.gateware()
        paths = core.paths("files", self.folder)
        if path := next((path for path in paths if path.suffix.lower() in (".vhd", ".vhdl")), None):
            core.fail(f"{path.name} is VHDL; `ghdl --synth --out=verilog` turns it into Verilog")
        options = dict(self.recipe.options) if module is None else {}
        parameters = Section(core.place, {"parameters": options}).constants("parameters")
        named = " ".join(map(str, [*parameters.values(), *self.recipe.defines.values()]))
        sources = Sources(paths, self.folder, core.paths("include", self.folder, "folder"), named)
        files, names = verilog_texts(sources), sources.names
        if module is not None:
            from sidelab.targets.own.migen_core import TOP_FILE, migen_verilog  # LiteX is slow to import

            top, generated = migen_verilog(module, core, self._roles)
            files, names = files | generated, [*names, TOP_FILE]
        elif not paths:
            core.fail("the key 'files' must name the Verilog")
        else:
            top = self._checked_top(files, parameters)
        guess = "systemverilog" if is_system_verilog(files) else "verilog"
        language = core.choice("language", ("verilog", "systemverilog"), guess)

        def relocated(constants: Mapping[str, int | str]) -> dict[str, int | str]:
            return {
                name: sources.rewritten(v.encode()).decode() if isinstance(v, str) else v
                for name, v in constants.items()
            }

        constants = relocated(parameters), relocated(self.recipe.defines)
        return Rtl(files, tuple(names), top, *constants, language == "systemverilog")

    def _checked_top(self, files: Mapping[str, str], parameters: Iterable[str]) -> str:
        core, modules = self._core, module_texts(files)
        if "top" not in core.entries:
            core.fail(f"the key 'top' is missing; valid: {', '.join(modules)}")
        top = core.identifier("top")
        if top in modules:
            # Only a macro could declare a parameter whose name is nowhere in the module.
            for name in parameters:
                if not re.search(rf"\b{name}\b|`include", modules[top]):
                    core.check_choice(f"parameter of {top}", name, parameter_names(modules[top]))
        elif not any(re.search(rf"(module\s+|`define.*\b){top}\b", text) for text in files.values()):
            core.check_choice("top module", top, modules)
        return top

    @property
    def _roles(self) -> Section:
        return Section(self.place("[ports]"), self.ports)

    @cached_property
    def wiring(self) -> PortRoles:
        return PortRoles(self._core, self._roles, self.rtl.top, self.rtl.ports())

    def define_operations(self) -> tuple[Operation, ...]:
        wiring = self.wiring
        inputs, outputs = (tuple(value.field for value in side) for side in (wiring.inputs, wiring.outputs))
        known = DEFAULT_MAX_CYCLES if wiring.cycles is None else wiring.cycles + 1
        # The harness takes a cycle at each end.
        limit = self._core.number("max_cycles", 1, MAX_CYCLES, known) + 2
        return self.one_operation("run", inputs, outputs, limit)

    def build(self) -> Design:
        reset_cycles = self._core.number("reset_cycles", 1, 1000, 4)
        idle_cycles = self._core.number("idle_cycles", 0, 1_000_000, 4)
        return build_harness(self.rtl, self.wiring, reset_cycles, idle_cycles)
