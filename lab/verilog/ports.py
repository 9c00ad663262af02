"""What a harness must know of the device before it can be written."""

from typing import Any

from pyslang.ast import ArgumentDirection, SymbolKind

from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.elaboration import Elaboration

_DIRECTIONS = {ArgumentDirection.In: "input", ArgumentDirection.Out: "output"}
_ARRAYS = (SymbolKind.FixedSizeUnpackedArrayType, SymbolKind.PackedArrayType)
_STRUCTS = (SymbolKind.PackedStructType, SymbolKind.UnpackedStructType)


def describe_device(design: Elaboration, device: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The fields of `reading.Device`."""
    instance = design.root.topInstances[0].body.find(device)
    if instance is None or instance.kind != SymbolKind.Instance:
        raise SidelabError("the files do not define the top module with these macros")
    ports = {}
    for port in instance.body.portList:
        if port.kind == SymbolKind.InterfacePort:
            design.refuse(port.location, f"the port {port.name} is an interface, and needs a wrapper")
        if port.type.isError:
            design.check()
        if port.name:
            ports[port.name] = _DIRECTIONS.get(port.direction, "inout"), _shape(design, port, port.type)
    unknown = design.collect(instance, SymbolKind.UninstantiatedDef)
    return ports, {found.definitionName: design.place(found.location) for found in reversed(unknown)}


def _shape(design: Elaboration, port: Any, kind: Any) -> tuple[Any, ...]:
    """The fields of `reading.Shape`."""
    kind, bounds, parts = kind.canonicalType, None, []
    if kind.kind in _STRUCTS:
        fields = (member for member in kind if member.kind == SymbolKind.Field)
        parts = [(member.name, _shape(design, port, member.type)) for member in fields]
    elif kind.kind in _ARRAYS:
        element = _shape(design, port, kind.elementType)
        if element[3] or not kind.isIntegral:
            bounds, parts = (kind.range.left, kind.range.right), [("", element)]
    elif not kind.isIntegral:
        design.refuse(port.location, f"cannot simulate the port {port.name}, whose type has no fixed bits")
    return kind.bitstreamWidth, not kind.isIntegral, bounds, parts
