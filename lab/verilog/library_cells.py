"""In Yosys's flat module, gives each instance of a Liberty cell or an FPGA primitive its own name
and line."""

import json
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from sidelab.lab.verilog.options import CELL_PART, CELL_PARTS, ESCAPED
from sidelab.lab.verilog.primitives import FAMILIES, model_file
from sidelab.lab.verilog.standard_cells import Part

Json = dict[str, Any]
#: By the kind of a part and its number of inputs: Yosys's cell, and that one's input ports.
_CELLS = {
    ("ff", 2): ("$dff", "D CLK"),
    ("ff", 4): ("$dffsr", "D CLK CLR SET"),
    ("latch", 2): ("$dlatch", "D EN"),
    ("latch", 4): ("$dlatchsr", "D EN CLR SET"),
    ("tristate", 2): ("$__tristate", "A EN"),
}
#: Primitives that are one piece of the fabric, whose models' inner nets do not exist.
_FABRIC = re.compile(r"\\?(LUT\d|MUXF\d|MUXCY|XORCY|FD|LD|SB_LUT4|SB_CARRY|SB_DFF)")
_ESCAPED = re.compile(rf"{ESCAPED}([0-9a-f]+)_")
_PRIMITIVE_OUTPUTS = ("O", "O5", "O6", "CO", "Q")


def expand_library_cells(module: Json, files: Mapping[str, str]) -> dict[str, tuple[str, dict[str, int]]]:
    """`files` are those of the circuit. Returns each Liberty cell's type, and the nets at its pins."""
    instances = {}
    _restore_escaped_names(module)
    if any(model_file(family) in files for family in FAMILIES):
        _name_primitives(module)
    if CELL_PARTS in files:
        library = json.loads(files[CELL_PARTS])
        expansion = _Expansion(module)
        for name, cell in list(module["cells"].items()):
            if cell["type"] in library:
                ports, parts = library[cell["type"]]
                pins = expansion.replace(name, ports, [Part(*part) for part in parts])
                instances[name] = cell["type"], pins
    return instances


def _restore_escaped_names(module: Json) -> None:
    def restored(name: str) -> str:
        return _ESCAPED.sub(lambda found: bytes.fromhex(found[1]).decode(), name) if ESCAPED in name else name

    for key in ("cells", "netnames"):
        module[key] = {restored(name): entry for name, entry in module[key].items()}
    for parameters in (
        cell["parameters"] for cell in module["cells"].values() if "MEMID" in cell["parameters"]
    ):
        parameters["MEMID"] = restored(parameters["MEMID"])


class _Expansion:
    def __init__(self, module: Json) -> None:
        self._cells, self._wires = module["cells"], module["netnames"]
        bits = (bit for wire in self._wires.values() for bit in wire["bits"] if isinstance(bit, int))
        self._unused = count(max(bits, default=1) + 1)

    def replace(self, instance: str, ports: Json, parts: list[Part]) -> dict[str, int]:
        cell = self._cells.pop(instance)
        line = {"src": cell["attributes"].get("src", "")}
        nets = {
            pin: net
            for port, (direction, pins) in ports.items()
            for pin, net in zip(pins, cell["connections"].get(port, ()), strict=False)
            if direction == "input" or isinstance(net, int)
        }
        pins = {pin for _, pins in ports.values() for pin in pins}
        states = [part.output for part in parts if part.kind in ("ff", "latch")]
        # A pin that only shows a state is that state's net.
        for part in list(parts):
            is_copy = part.kind == "gate" and part.table == 0b10 and len(part.inputs) == 1
            if is_copy and part.inputs[0] in states and part.inputs[0] not in nets and part.output in nets:
                nets[part.inputs[0]] = nets[part.output]
                parts.remove(part)

        def net(name: str) -> int | str:
            if name not in nets:
                nets[name] = next(self._unused)
                self._wires[f"${instance}.{name}"] = {
                    "hide_name": 1,
                    "bits": [nets[name]],
                    "attributes": line,
                }
            return nets[name]

        if states:
            bits = list(map(net, states))
            self._wires[instance] = {"hide_name": 0, "bits": bits, "attributes": {"register": "1", **line}}
        for number, part in enumerate(parts):
            inputs, output = list(map(net, part.inputs)), "Q" if part.output in states else "Y"
            if part.kind == "gate":
                kind, connections, parameters = "$lut", {"A": inputs}, {"LUT": f"{part.table:b}"}
            else:
                kind, names = _CELLS[part.kind, len(inputs)]
                connections = {name: [source] for name, source in zip(names.split(), inputs, strict=True)}
                parameters = {
                    f"{name}_POLARITY": str(part.table >> i & 1) for i, name in enumerate(connections)
                }
            if part.kind == "tristate" and not part.table & 0b10:
                low, connections["EN"] = connections["EN"], [net(f"$enable{number}")]
                inverter = {**line, CELL_PART: "inside"}
                self._add(
                    f"{instance}.$enable{number}", "$_NOT_", {}, {"A": low, "Y": connections["EN"]}, inverter
                )
            role = "output" if part.output in pins or part.kind != "gate" else "inside"
            connections[output] = [net(part.output)]
            self._add(f"{instance}.${number}", kind, parameters, connections, {**line, CELL_PART: role})
        return {pin: n if isinstance(n, int) else int(n == "1") for pin, n in nets.items() if pin in pins}

    def _add(self, name: str, kind: str, parameters: Json, connections: Json, attributes: Json) -> None:
        self._cells[name] = {
            "type": kind,
            "parameters": parameters,
            "attributes": attributes,
            "port_directions": {port: "output" if port in ("Q", "Y") else "input" for port in connections},
            "connections": connections,
        }


def _name_primitives(module: Json) -> None:
    """What a model is made of takes the line of its instance, and a flip-flop the name too."""
    cells, wires, models = module["cells"], module["netnames"], tuple(map(model_file, FAMILIES))
    instances = {
        name: cell["attributes"]
        for name, cell in cells.items()
        if cell["type"] == "$scopeinfo"
        and cell["attributes"].get("module_src", "").startswith(models)
        and not cell["attributes"].get("cell_src", "").startswith(models)
    }

    def instance_of(name: str) -> str:
        name = name.removeprefix("$flatten").replace("\\", "")
        while name and name not in instances:
            name = name.rpartition(".")[0]
        return name

    outputs = set[tuple[str, int]]()
    for name, wire in list(wires.items()):
        if not (instance := instance_of(name)):
            continue
        wire["attributes"]["src"] = instances[instance].get("cell_src", "")
        if _FABRIC.match(instances[instance]["module"]):
            if name.rpartition(".")[2] in _PRIMITIVE_OUTPUTS:
                outputs.update((instance, bit) for bit in wire["bits"])
            if "register" in wire["attributes"]:
                wires[instance] = wires.pop(name)
    for name, cell in cells.items():
        if cell["type"] != "$scopeinfo" and (instance := instance_of(name)):
            cell["attributes"]["src"] = instances[instance].get("cell_src", "")
            if _FABRIC.match(instances[instance]["module"]):
                driven = cell["connections"].get("Y") or cell["connections"].get("Q", ())
                is_output = any((instance, bit) in outputs for bit in driven)
                cell["attributes"][CELL_PART] = "output" if is_output else "inside"
