"""The C headers that tell firmware about its SoC and its operations, so that nothing is typed twice."""

from collections.abc import Iterable, Mapping, Sequence

from sidelab.targets.fields import Field
from sidelab.targets.target import Operation


def c_array(kind: str, name: str, values: Iterable[int]) -> str:
    return f"static const {kind} {name}[] = {{{', '.join(f'{value}u' for value in values)}}};"


def c_header(defines: Mapping[str, int | str], *declarations: str) -> str:
    lines = (f"#define {name} {value}" for name, value in defines.items())
    return "\n".join(["/* Generated. */", "#pragma once", "#include <stdint.h>", *lines, *declarations, ""])


def soc_header(registers: Mapping[str, int], bases: Mapping[str, int], constants: Mapping[str, int]) -> str:
    return c_header(
        {
            **{name.upper(): f"(*(volatile uint32_t *){at:#x})" for name, at in registers.items()},
            **{f"{name.upper()}_BASE": f"((volatile uint32_t *){at:#x})" for name, at in bases.items()},
            **constants,
        }
    )


def operations_header(operations: Sequence[Operation], phases: Sequence[str]) -> str:
    names = [operation.name for operation in operations]
    return c_header(
        {f"PHASE_{name.upper().replace('-', '_')}": number for number, name in enumerate(phases, 1)},
        *(_struct(f"{operation.name}_in", operation.inputs + _masks(operation)) for operation in operations),
        *(_struct(f"{operation.name}_out", operation.outputs) for operation in operations),
        *(f"status_t op_{name}(const struct {name}_in *in, struct {name}_out *out);" for name in names),
        f"union operation_input {{ {' '.join(f'struct {name}_in {name};' for name in names)} }};",
        f"union operation_output {{ {' '.join(f'struct {name}_out {name};' for name in names)} }};",
        f"#define OPERATION_COUNT {len(names)}",
        f"#define FOR_EACH_OPERATION(each) {' '.join(f'each({name})' for name in names)}",
    )


def _masks(operation: Operation) -> tuple[Field, ...]:
    return tuple(mask.field for mask in operation.masks)


def _struct(name: str, fields: Iterable[Field]) -> str:
    # Packed, so that 64-bit elements too start on the word boundaries that the host uses.
    members = "".join(
        f"    uint{8 * field.encoding.element_bytes}_t {field.name}[{field.encoding.count}]"
        " __attribute__((packed, aligned(4)));\n"
        for field in fields
    )
    return f"struct {name} {{\n{members}}};"
