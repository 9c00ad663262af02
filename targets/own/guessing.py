"""Drafts the description of a user's core from the names of its ports."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sidelab.targets.own.description import IDENTIFIER, Section
from sidelab.targets.own.rtl import Port, Rtl, is_system_verilog, module_texts
from sidelab.targets.own.sources import Sources
from sidelab.targets.own.wiring import CONTROLS

#: Words of a port's name, of which an earlier one is the likelier.
_CONTROL_WORDS = {
    "clock": "clk clock aclk",
    "reset": "rst reset rstn resetn aresetn nrst nreset",
    "start": "start go load ld init next valid enable en",
    "done": "done finished valid ready busy",
    "alarm": "alarm alert fault error err",
}
_ROLE_WORDS = {"secret": "key secret private k sk scalar", "fresh": "rnd rand random randomness fresh"}
_ACTIVE_LOW = re.compile(r"_n[io]?$|_n_[io]$|_b$|^nr|(rst|reset)n|busy", re.IGNORECASE)


def drafted(files: Sequence[Path], include: Sequence[Path], top: str | None, folder: Path) -> str:
    """The text of a `.toml` target that is to be in `folder`."""
    sources = Sources([file.resolve() for file in files], Path.cwd(), [path.resolve() for path in include])
    modules, section = module_texts(sources.files), Section("--top", {})
    if top is None:
        outermost = [
            name
            for name in modules
            if not any(re.search(rf"\b{name}\s*(#|\w+\s*[(\[])", text) for text in modules.values())
        ]
        if len(outermost) != 1:
            section.fail(f"choose the top module; valid: {', '.join(outermost or modules) or 'none'}")
        top = outermost[0]
    section.check_choice("module", top, modules)
    ports = Rtl(sources.files, tuple(sources.names), top, {}, {}, is_system_verilog(sources.files)).ports()

    def listed(paths: Sequence[Path]) -> str:
        return json.dumps(
            [Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix() for path in paths],
            ensure_ascii=False,
        )

    lines = ["# The purposes of the ports are guessed from their names. Check each one.", "", "[core]"]
    lines += [f"files = {listed(files)}", *[f"include = {listed(include)}"] * bool(include), f'top = "{top}"']
    for key, direction in CONTROLS.items():
        single = [name for name, port in ports.items() if port == Port(direction, 1)]
        if name := next(
            (name for word in _CONTROL_WORDS[key].split() for name in single if word in _words(name)), None
        ):
            lines.append(f'{key} = "{"!" * (key != "clock" and bool(_ACTIVE_LOW.search(name)))}{name}"')
            del ports[name]
        elif key == "done":
            lines.append("cycles = 1  # until the outputs are ready")
    return "\n".join([*lines, "", "[ports]", *(_role(name, port) for name, port in ports.items()), ""])


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _role(name: str, port: Port) -> str:
    roles = (role for role, words in _ROLE_WORDS.items() if set(words.split()) & set(_words(name)))
    role = json.dumps("output" if port.direction == "output" else next(roles, "public"))
    entry = "0" if port == Port("input", 1) and role == '"public"' else role
    key = name if IDENTIFIER.fullmatch(name) else json.dumps(name)
    return f"{key} = {entry}  # {port.bits} bit{'s' * (port.bits > 1)}"
