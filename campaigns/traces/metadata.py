"""The values that are stored beside traces. A run folder's are read a shard at a time: keys can be large."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from sidelab.campaigns.core.experiment import Experiment
from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.traces.stored import StoredTraces
from sidelab.lab.traces.traceset import Columns, TraceSet
from sidelab.targets.attacks.aes import AesAttack
from sidelab.targets.fields import Field, Integer
from sidelab.targets.target import Operation


def stored_fields(operation: Operation) -> dict[str, Field]:
    """By the names of their columns in a run folder."""
    outputs = {f"output_{field.name}": field for field in operation.outputs}
    return outputs | {field.name: field for field in operation.inputs + operation.published}


def without_target(traces: TraceSet) -> TraceSet:
    """A run's traces with the known values that a file would have, as nothing else can decode its fields."""
    if not traces.experiment:
        return traces
    try:
        operation = Experiment.from_json(traces.experiment).operation
    except SidelabError as error:
        logging.getLogger("sidelab").warning("The known values stay as the run has stored them: %s", error)
        return traces
    fields, view = stored_fields(operation), traces.window()
    usual = {"plaintext": "output_plaintext", "ciphertext": "output_ciphertext"}
    with suppress(UsageError):
        aes, columns = AesAttack("aes-sbox", operation), {each.name: name for name, each in fields.items()}
        ports = {name: getattr(aes, name) for name in (*usual, "key")}
        # Ports that have these names in other roles, as for a decryption, say best what they hold.
        if all(port == name for name, port in ports.items() if name in columns):
            usual = {name: columns.get(port, port) for name, port in ports.items()}

    def convert(known: Mapping[str, np.ndarray]) -> Columns:
        names = {name: own for name, own in usual.items() if own in known} | {own: own for own in known}
        return Columns(names, partial(_read_as_in_file, known, names, fields))

    view.data, view.secrets, view.experiment = convert(traces.data), convert(traces.secrets), None
    return view


def _read_as_in_file(
    known: Mapping[str, np.ndarray], names: Mapping[str, str], fields: Mapping[str, Field], name: str
) -> np.ndarray:
    """An integer becomes its bytes, the highest first, as attacks take them on the run folder."""
    rows, field = known[names[name]], fields.get(names[name])
    if field and isinstance(field.encoding, Integer):
        return np.ascontiguousarray(rows).view(np.uint8)[:, ::-1].copy()
    return rows


class Known(Columns):
    """The `data` or the `secrets` of the first `count` traces: fields decoded, other columns as they are.

    An output also answers to its own name, unless an input has that.
    """

    def __init__(self, traces: TraceSet, kind: str, count: int, fields: Mapping[str, Field]) -> None:
        self._traces, self._kind, self._count = traces, kind, count
        names, self._fields = list(getattr(traces, kind)), fields
        self._names = {fields[name].name: name for name in names if name in fields} | {n: n for n in names}
        super().__init__(self._names, self._decode)

    def _decode(self, name: str) -> Any:
        if (name := self._names[name]) in self._fields:
            return _Decoded(self, name, self._fields[name], self._count)
        return getattr(self._traces, self._kind)[name][: self._count]

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        """A column as it is stored."""
        if isinstance(self._traces, StoredTraces):
            return self._traces.blocks(f"{self._kind}/{name}", self._count)
        return iter([getattr(self._traces, self._kind)[name][: self._count]])

    def is_constant(self, name: str) -> bool:
        first = next(self.blocks(name))[0]
        return all((block == first).all() for block in self.blocks(name))


class _Decoded(Sequence):
    """Iterating holds nothing. Only indexing beyond the first value decodes them all."""

    def __init__(self, known: Known, name: str, field: Field, count: int) -> None:
        self._known, self._name, self._unpack, self._count = known, name, field.encoding.unpack, count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return (self._unpack(row.tobytes()) for block in self._known.blocks(self._name) for row in block)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and (chosen := range(self._count)[index]).step > 0:
            return list(islice(self, chosen.start, chosen.stop, chosen.step))
        return self._first if index == 0 else self._all[index]

    @cached_property
    def _first(self) -> Any:
        return next(iter(self))

    @cached_property
    def _all(self) -> list:
        return list(self)
