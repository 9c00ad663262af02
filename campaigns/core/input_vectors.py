"""The inputs that a user gives, as objects or in a JSON file."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.targets.fields import Values, parse_fields
from sidelab.targets.target import Operation

MAX_INPUTS_BYTES = 1 << 30


def read_json(path: Path | str) -> Any:
    if Path(path).stat().st_size > MAX_INPUTS_BYTES:
        raise SidelabError(f"{path} is larger than the limit of {MAX_INPUTS_BYTES >> 20} MiB")
    try:
        return json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise SidelabError(f"{path} is not valid JSON: {error}, in {near!r}") from None
    except (ValueError, RecursionError) as error:
        raise SidelabError(f"{path} is not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {name!r} more than once")
    return entries


def given_inputs(operation: Operation, inputs: Any) -> tuple[Values, ...]:
    if inputs is None:
        return ()
    origin = "the inputs"
    if isinstance(inputs, str | Path):
        origin, inputs = str(inputs), read_json(inputs)
    rows = [inputs] if isinstance(inputs, Mapping) else inputs
    if not isinstance(rows, Sequence) or not rows or not all(isinstance(row, Mapping) for row in rows):
        names = ", ".join(field.name for field in operation.inputs)
        raise UsageError(f"{origin} must be a list of one or more objects, with any of the fields {names}")
    parsed = []
    for number, row in enumerate(rows, 1):
        try:
            parsed.append(parse_fields(operation.inputs + operation.published, row))
        except UsageError as error:
            raise UsageError(f"{origin}, input {number}: {error}") from None
    return tuple(parsed)
