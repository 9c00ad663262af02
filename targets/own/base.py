"""What bare cores and C functions share: a description in tables, and hooks for Python."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from sidelab.targets.fields import Field, Role, Values
from sidelab.targets.own.toml_tables import Section
from sidelab.targets.target import Operation, Setting, Target


class _OptionalMethod:
    """Declares a method that is None on an instance, unless a subclass defines it."""

    def __init__(self, declaration: object) -> None:
        self.declaration = declaration

    def __get__(self, instance: object, owner: type) -> Any:
        return self.declaration if instance is None else None


class DescribedTarget(Target):
    name = "design"
    summary = "A design of your own."
    #: The file of the description. Paths in it start from that file's folder.
    path: ClassVar[Path | None] = None

    @_OptionalMethod
    def reference(self, inputs: Values) -> Values | None:
        """The right outputs. Unless a subclass says, they are those of the golden run."""

    @_OptionalMethod
    def complete(self, rng: np.random.Generator, given: Values) -> Values | None:
        """Draws the inputs for which uniform values would not be valid. The others are drawn afterwards."""

    def scanned_secret(self) -> Field | None:
        secrets = [field for field in self.operation().inputs if field.role is Role.SECRET]
        return secrets[0] if len(secrets) == 1 and not self.simple_attacks() else None

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path.cwd()

    def place(self, table: str) -> str:
        return f"{self.path.name if self.path else type(self).__name__} {table}"

    def settings_from(self, section: Section, key: str, summary: str) -> tuple[Setting, ...]:
        """Those that the class declares, and one for each of the description's constants."""
        own = tuple(Setting(name, value, summary) for name, value in section.constants(key).items())
        return (*type(self).settings, *own)

    def named_hook(self, hook: str, operation: str, is_first: bool) -> Any:
        """Among several operations, `reference_decrypt` is the `reference` of `decrypt`, and so on."""
        own = getattr(self, f"{hook}_{operation.replace('-', '_')}", None)
        return own or (getattr(self, hook) if is_first else None)

    def one_operation(
        self,
        name: str,
        inputs: tuple[Field, ...],
        outputs: tuple[Field, ...],
        max_cycles: int,
        phases: tuple[str, ...] = (),
    ) -> tuple[Operation, ...]:
        return (Operation(name, inputs, outputs, self.reference, max_cycles, phases, self.complete),)
