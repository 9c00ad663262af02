"""What correlation, chosen-input and fault attacks share: a victim, of which they see the public values."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from sidelab.lab.errors import unknown
from sidelab.targets.fields import Field, Role, Values


class Attack(ABC):
    name: str
    summary: str
    operation: str

    @abstractmethod
    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        """The fields that stay fixed: a fresh secret, unless `given` has one, and what is published of it.

        Keys that name no field of the operation count as public, but a chosen-input SPA does not see them.
        """

    def to_json(self) -> str:
        return self.name


_Attack = TypeVar("_Attack", bound=Attack)


def find_attack(attacks: Iterable[_Attack], name: str, kind: str = "attack") -> _Attack:
    by_name = {attack.name: attack for attack in attacks}
    if name not in by_name:
        raise unknown(kind, name, by_name)
    return by_name[name]


def public_values(values: Values, fields: Iterable[Field]) -> Values:
    """All that an attacker may see of `values`."""
    hidden = {field.name for field in fields if field.role is not Role.PUBLIC}
    return {name: value for name, value in values.items() if name not in hidden}


def format_secret(secret: Values) -> dict[str, object]:
    """The JSON form of recovered values, which need not be fields of the operation."""
    return {name: _format_value(value) for name, value in secret.items()}


def _format_value(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value.hex() if isinstance(value, bytes) else f"{value:x}" if isinstance(value, int) else value
