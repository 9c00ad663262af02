"""The RTL that the `[core]` table of a description names."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sidelab.targets.own.rtl import Rtl, is_system_verilog, module_texts, parameter_names, verilog_texts
from sidelab.targets.own.sources import Sources
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.target import Recipe

RTL_KEYS = ("files", "top", "include", "defines", "parameters", "language", "liberty")


def described_rtl(
    core: Section, roles: Section, folder: Path, recipe: Recipe, module: Any = None, others: object = ()
) -> Rtl:
    """`module` is a Migen module to be the top. `others` holds any further tables that name ports."""
    paths = core.paths("files", folder)
    options = dict(recipe.options) if module is None else {}
    parameters = Section(core.place, {"parameters": options}).constants("parameters")
    named = " ".join(map(str, [*parameters.values(), *recipe.defines.values()]))
    sources = Sources(paths, folder, core.paths("include", folder, "folder"), named)
    files, names = verilog_texts(sources), sources.names
    if module is not None:
        from sidelab.targets.own.migen_core import TOP_FILE, migen_verilog  # LiteX is slow to import

        top, generated = migen_verilog(module, core, roles)
        files, names = files | generated, [*names, TOP_FILE]
    elif not paths:
        core.fail("the key 'files' must name the Verilog")
    else:
        top = _checked_top(core, files, parameters)
    guess = "systemverilog" if is_system_verilog(files) else "verilog"
    language = core.choice("language", ("verilog", "systemverilog"), guess)

    def relocated(constants: Mapping[str, int | str]) -> dict[str, int | str]:
        return {
            name: sources.rewritten(v.encode()).decode() if isinstance(v, str) else v
            for name, v in constants.items()
        }

    constants = relocated(parameters), relocated(recipe.defines)
    return Rtl(files, tuple(names), top, *constants, language == "systemverilog")


def _checked_top(core: Section, files: Mapping[str, str], parameters: Iterable[str]) -> str:
    modules = module_texts(files)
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
