"""Verilog of a user's Migen or LiteX module, in which signals have the names of their attributes."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from litex.gen.fhdl import verilog
from litex.soc.interconnect.csr import CSR, CSRStatus, CSRStorage
from migen import ClockDomain, Memory, Module, Record, Signal
from migen.fhdl.tools import list_signals, list_special_ios

from sidelab.gateware.accelerator import verilog_files
from sidelab.targets.own.buses import PROTOCOLS, match_ports
from sidelab.targets.own.rtl import Port, words_of
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.own.wiring import CONTROLS

_TOP = "core"


def migen_verilog(
    module: Module, core: Section, roles: Section, others: object
) -> tuple[str, dict[str, str]]:
    """The module's name and files. Its ports are the attributes that the description mentions."""
    signals: dict[str, Any] = {}
    for name, signal in _attributes(module, "", set()):
        signal.name_override, signals[name] = name, signal
    if not hasattr(module, "cd_sys"):
        module.clock_domains.cd_sys = ClockDomain("sys")
    domain = module.cd_sys
    domain.clk.name_override, domain.rst.name_override = "sys_clk", "sys_rst"
    signals |= {signal.name_override: signal for signal in (domain.clk, domain.rst)}
    mentioned = [name for key in CONTROLS for name in words_of(core.texts(key))]
    for name, entry in roles.entries.items():
        shares = entry.get("shares") if isinstance(entry, Mapping) else None
        mentioned += shares if isinstance(shares, list | tuple) else [name]
    valid = [name for name, signal in signals.items() if isinstance(signal, Signal)]
    mentioned = [name.partition("[")[0] for name in mentioned]
    for name in mentioned:
        roles.check_choice(f"signal of {type(module).__name__}", name, valid)
    # Steps and interfaces also hold words that name no signal.
    words, fragment = {word.partition("[")[0] for word in words_of(others)}, module.get_fragment()
    mentioned += [name for name in valid if name in words]
    used = list_signals(fragment) | list_special_ios(fragment, ins=True, outs=True, inouts=True)
    for kind, prefix in _interfaces(others):
        members = {name: Port("inout", len(signals[name])) for name in valid if name.startswith(prefix)}
        # An answer that the module never gives, such as `err`, would become an input.
        answers = PROTOCOLS[kind].outputs if kind in PROTOCOLS and kind != "stream" else {}
        matches = match_ports(kind, members, prefix) if answers else {}
        idle = {name for answer in answers for name in matches.get(answer, ()) if signals[name] not in used}
        mentioned += [name for name in members if name not in idle]
    ports = {domain.clk, domain.rst, *(signals[name] for name in mentioned)}
    converted = verilog.convert(fragment, ios=ports, name=_TOP, platform=SimpleNamespace(device="any"))
    return _TOP, verilog_files(converted, _TOP)


def _interfaces(entry: object) -> Iterator[tuple[str, str]]:
    """The type and the prefix of each."""
    if isinstance(entry, Mapping) and isinstance(entry.get("prefix"), str):
        yield str(entry.get("type")), entry["prefix"]
    elif isinstance(entry, Mapping | list | tuple):
        for inner in entry.values() if isinstance(entry, Mapping) else entry:
            yield from _interfaces(inner)


def _attributes(owner: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Signals and memories, outermost first. A CSR stands for the signal that holds its value."""
    members = dict(enumerate(owner)) if isinstance(owner, list | tuple) else vars(owner)
    inner = []
    for attribute, member in members.items():
        name = f"{prefix}{str(attribute).lstrip('_')}"
        for kind, signal in ((CSRStorage, "storage"), (CSRStatus, "status"), (CSR, "re")):
            member = getattr(member, signal) if isinstance(member, kind) else member
        if id(member) not in seen and attribute not in ("_submodules", "_fragment", "layout"):
            seen.add(id(member))
            if isinstance(member, Signal | Memory):
                yield name, member
            elif isinstance(member, Module | Record | list | tuple):
                inner.append((member, f"{name}_"))
    for member, name in inner:
        yield from _attributes(member, name, seen)
