"""Lists targets. It imports neither the simulator nor the run folders, which are slow to load."""

from dataclasses import dataclass
from typing import Any

from sidelab.campaigns.core.report import Report, Result, Table
from sidelab.targets.fields import Field
from sidelab.targets.registry import NAMES, load_target
from sidelab.targets.target import Target


def targets() -> "TargetList":
    """Lists the built-in targets and those for NewAE's kits, with their operations, settings and protections.

    Returns
    -------
    TargetList
        With the `targets`, and their description as `to_json()`.

    Examples
    --------
    >>> import sidelab as sl
    >>> [target.name for target in sl.list_targets().targets][:2]
    ['aes', 'ecc']
    """
    return TargetList([load_target(name) for name in NAMES])


@dataclass(frozen=True)
class TargetList(Result):
    targets: list[Target]

    def values(self) -> dict[str, Any]:
        return {"targets": [_target_json(target) for target in self.targets]}

    def report(self) -> Report:
        tables = [Table(f"{target.name}: {target.summary}", _target_rows(target)) for target in self.targets]
        return Report("Targets", f"Targets: {', '.join(target.name for target in self.targets)}.", tables)


def _target_json(target: Target) -> dict[str, Any]:
    def roles(fields: tuple[Field, ...]) -> dict[str, str]:
        return {field.name: field.role for field in fields}

    return {
        "name": target.name,
        "summary": target.summary,
        "operations": [operation.name for operation in target.operations],
        "settings": target.values,
        "protections": [protection.name for protection in target.protections],
        "choices": {setting.name: setting.choices for setting in target.settings if setting.choices},
        "inputs": {operation.name: roles(operation.inputs) for operation in target.operations},
        "outputs": {operation.name: roles(operation.outputs) for operation in target.operations},
        "phases": {operation.name: operation.phases for operation in target.operations},
    }


def _target_rows(target: Target) -> list[tuple[str, str]]:
    rows = []
    for operation in target.operations:
        inputs, outputs = (
            ", ".join(field.name for field in side) for side in (operation.inputs, operation.outputs)
        )
        phases = f"; phases: {', '.join(operation.phases)}" if operation.phases else ""
        rows.append((operation.name, f"{inputs} → {outputs}{phases}"))
    for setting in target.settings:
        choices = f" ({', '.join(map(str, setting.choices))})" if setting.choices else ""
        rows.append((f"--set {setting.name}={target.values[setting.name]}", setting.summary + choices))
    return rows + [(f"--protect {protection.name}", protection.summary) for protection in target.protections]
