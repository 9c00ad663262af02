"""Drafts the description of a user's core from the names of its ports."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sidelab.lab.errors import UsageError
from sidelab.targets.own.rtl import Port, Rtl, is_system_verilog, module_texts, parameter_names, verilog_texts
from sidelab.targets.own.sources import Sources
from sidelab.targets.own.toml_tables import IDENTIFIER, Section
from sidelab.targets.own.wiring import CONTROLS

#: Words of a port's name, of which an earlier one is the likelier.
_CONTROL_WORDS = {
    "clock": "clk clock aclk pclk hclk",
    "reset": "rst reset rstn resetn aresetn nrst nreset areset arst arstn srst rstb resetb presetn hresetn",
    "start": "start go load ld init next drdy valid tvalid vld enable en",
    "done": "done finished finish dvld valid tvalid vld ready rdy busy bsy",
    "alarm": "alarm alert fault error err",
}
_ROLE_WORDS = {"secret": "key kin secret private k sk scalar", "fresh": "rnd rand random randomness fresh"}
_ACTIVE_LOW = re.compile(r"_n[io]?$|_n_[io]$|_b$|^nr|(rst|reset)[nb]|bu?sy", re.IGNORECASE)
#: A core does nothing while one of these inputs is inactive, and would then seem not to leak.
_HANDSHAKE_WORDS = {"valid", "tvalid", "vld", "ready", "tready", "rdy", "krdy"}
_ENABLE = re.compile(r"(i_)?((clk|clock)_?)?(en|ena|enable|ce)(_?n)?(_?i|_in)?", re.IGNORECASE)


def draft_description(files: Sequence[Path], include: Sequence[Path], top: str | None, folder: Path) -> str:
    """The text of a `.toml` target that is to be in `folder`."""
    if path := next((path for path in include if not path.is_dir()), None):
        raise UsageError(f"`include=`: there is no folder {path}")
    sources = Sources([file.resolve() for file in files], Path.cwd(), [path.resolve() for path in include])
    texts = verilog_texts(sources)
    modules, section = module_texts(texts), Section("--top", {})
    if not modules:
        raise UsageError(
            f"there is no Verilog module in {', '.join(map(str, files))}; "
            "for VHDL, `ghdl --synth --out=verilog` makes one"
        )
    if top is None:
        # A module without ports is a test bench.
        designs = {name: text for name, text in modules.items() if not re.match(r"[\s()]*;", text)}
        outermost = [
            name
            for name in designs
            if not any(re.search(rf"\b{name}\s*(#|\w+\s*[(\[])", text) for text in designs.values())
        ]
        if len(outermost) != 1:
            section.fail(f"choose the top module; valid: {', '.join(outermost or modules)}")
        top = outermost[0]
    section.check_choice("module", top, modules)
    ports = Rtl(texts, tuple(sources.names), top, {}, {}, is_system_verilog(texts)).ports()

    def listed(paths: Sequence[Path]) -> str:
        return json.dumps(
            [Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix() for path in paths],
            ensure_ascii=False,
        )

    lines = ["# The purposes of the ports are guessed from their names. Check each one.", "", "[core]"]
    lines += [f"{key} = {listed(paths)}" for key, paths in (("files", files), ("include", include)) if paths]
    lines.append(f'top = "{top}"')
    if parameters := parameter_names(modules[top]):
        lines.append(
            f"# parameters = {{ NAME = VALUE }} makes settings for --set of: {', '.join(parameters)}"
        )
    for key, direction in CONTROLS.items():
        single = [name for name, port in ports.items() if port[:2] == (direction, 1)]
        if name := next(
            (name for word in _CONTROL_WORDS[key].split() for name in single if word in _words(name)), None
        ):
            lines.append(f'{key} = "{"!" if key != "clock" and _ACTIVE_LOW.search(name) else ""}{name}"')
            del ports[name]
        elif key == "done":
            lines.append("cycles = 1  # until the outputs are ready")
    return "\n".join([*lines, "", "[ports]", *(_role(name, port) for name, port in ports.items()), ""])


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _role(name: str, port: Port) -> str:
    roles = (role for role, words in _ROLE_WORDS.items() if set(words.split()) & set(_words(name)))
    role = json.dumps("output" if port.direction == "output" else next(roles, "public"))
    entry = role
    if port == Port("input", 1) and role != '"fresh"':
        if _HANDSHAKE_WORDS & set(_words(name)) or _ENABLE.fullmatch(name):
            entry = "0" if _ACTIVE_LOW.search(name) else "1"
        elif role == '"public"':
            entry = "0"
    key = name if IDENTIFIER.fullmatch(name) else json.dumps(name)
    return f"{key} = {entry}  # {port.bits} bit{'s' if port.bits > 1 else ''}"
