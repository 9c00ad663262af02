"""A correlation attack made of a user's leakage model, which is a plain function."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from sidelab.analysis.accumulator import inverse_root
from sidelab.analysis.distinguishers.subkeys import Leak, Part
from sidelab.analysis.models import Lookup, ModelFunction, predicted_rows
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks.aes import AesAttack, cipher_key
from sidelab.targets.attacks.correlation import CorrelationAttack, Evidence
from sidelab.targets.fields import Field, Integer, Role, Values
from sidelab.targets.target import Operation

MAX_HYPOTHESES, MAX_BYTES_READ = 4096, 256
#: The traces on which a model is tried, to see which public values it reads.
_TRIED_TRACES = 200
#: In fewer traces, predictions may agree by chance.
_TELLING_TRACES = 32
_FORM = "model(data, guess, index) must return real numbers of the shape (hypotheses, traces)"
_Data = Mapping[str, np.ndarray]


class FunctionAttack(CorrelationAttack):
    """`known` is a target's operation, or a file's public values. Subkey i is taken for the key's byte i."""

    summary = "a leakage model given as a Python function"
    part_name, movable, max_traces = "subkey", True, 32768

    def __init__(
        self, model: ModelFunction, known: Operation | _Data, parts: int | None, hypotheses: int
    ) -> None:
        if not (isinstance(hypotheses, int | np.integer) and 2 <= hypotheses <= MAX_HYPOTHESES):
            raise UsageError(f"hypotheses must be a number from 2 to {MAX_HYPOTHESES:,}, not {hypotheses!r}")
        self.name, self._model = getattr(model, "__name__", type(model).__name__), model
        self._hypotheses, self._operation = hypotheses, known if isinstance(known, Operation) else None
        self._fields, self._key = dict[str, Field](), "key"
        if isinstance(known, Operation):
            self._fields = {field.name: field for field in known.inputs}
            self._fields |= {
                f"output_{f.name}" if f.name in self._fields else f.name: f for f in known.outputs
            }
            self.operation = known.name
            self._key = next((field.name for field in known.inputs if field.role is Role.SECRET), "")
            widths = {name: _count_elements(f) for name, f in self._fields.items() if f.role is Role.PUBLIC}
        else:
            # Labels follow from the secret.
            numbers = (name for name in known if name != "label" and known[name].dtype.kind in "biuf")
            widths = {name: known[name][0].size for name in numbers}
        if not widths:
            raise UsageError(
                f"the model {self.name} needs public values, such as data={{'plaintext': array}}"
            )
        width = widths.get("plaintext") or widths.get("ciphertext") or max(widths.values())
        self._names, self._attacked, self.parts = list(widths), parts or width, max(width, parts or 0)

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        assert self._operation
        varying = {field.name for field in self._operation.inputs if field.role is not Role.SECRET}
        return {name: each for name, each in self._operation.draw(rng, given).items() if name not in varying}

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        data = {name: self._as_matrix(name, evidence.public(name)) for name in self._names}
        leaks = [_make_leak(partial(self._predict, index), data, self._hypotheses) for index in range(parts)]
        if not any(np.any(leak.public) for leak in leaks):
            raise UsageError(f"the model {self.name} predicts the same for all traces; its inputs must vary")
        self._require_distinct(leaks)
        best = [each.best for each in evidence.rank([Part(at, [leak]) for at, leak in enumerate(leaks)])]
        return {"subkeys": bytes(best) if self._hypotheses <= 256 else np.array(best)}

    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        """As the first or the last round key of AES-128. The cipher may be another, so nothing refutes it."""
        if not isinstance(subkeys := secret.get("subkeys"), bytes) or len(subkeys) != 16:
            return None
        with suppress(UsageError):
            aes = AesAttack("aes-sbox", self._operation)
            keys = subkeys, cipher_key(np.frombuffer(subkeys, np.uint8)).tobytes()
            return any(aes.verify({aes.key: key}, evidence) for key in keys) or None
        return None

    def true_guesses(self, victim: Values) -> Sequence[int]:
        if "subkeys" in victim:
            return list(victim["subkeys"])
        key = self._as_matrix(self._key, [victim[self._key]])[0]
        if len(key) < self._attacked or key[: self._attacked].max() >= self._hypotheses:
            raise UsageError(
                f"the model {self.name} needs a key of {self._attacked} subkeys below {self._hypotheses}"
            )
        return key.tolist()

    def _require_distinct(self, leaks: Sequence[Leak]) -> None:
        """Ignoring `guess`, a model would miss every leak; ignoring `index`, it would repeat a subkey."""
        seen: dict[bytes, int] = {}
        for index, leak in enumerate(leaks):
            predicted = predicted_rows(leak.predictions, slice(_TRIED_TRACES)).astype(np.float64)
            predicted -= predicted[0]
            if len(predicted) < _TELLING_TRACES or not predicted.any():
                continue
            # Correlation sees neither an offset nor a scale.
            shapes = predicted * inverse_root(np.square(predicted).sum(axis=0))
            if np.allclose(shapes, shapes[:, :1]):
                raise UsageError(
                    f"the model {self.name} cannot tell the key hypotheses of subkey {index} apart: its "
                    "predictions must depend on `guess`, by more than an offset or a scale"
                )
            if (first := seen.setdefault(sha256(predicted.tobytes()).digest(), index)) != index:
                raise UsageError(
                    f"the model {self.name} predicts the same for subkeys {first} and {index}: it must "
                    "depend on `index` and the inputs must differ; for one subkey, give parts=1"
                )

    def _as_matrix(self, name: str, values: Any) -> np.ndarray:
        """Traces × elements. An integer gives its bytes, the highest first."""
        if name in self._fields and isinstance(encoding := self._fields[name].encoding, Integer):
            values = [value.to_bytes(encoding.size) for value in values]
        if isinstance(values[0], bytes):
            return np.frombuffer(b"".join(values), np.uint8).reshape(len(values), -1)
        return np.asarray(values).reshape(len(values), -1)

    def _predict(self, index: int, data: _Data, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        # Copies, as the model may change them.
        some = {name: values[rows].copy() for name, values in data.items()}
        shape = self._hypotheses, len(some[self._names[0]])
        try:
            leakage = np.asarray(self._model(some, np.arange(self._hypotheses)[:, None], index))
        except Exception as error:
            given = ", ".join(f"data[{name!r}] of shape {values.shape}" for name, values in some.items())
            raise UsageError(
                f"the model {self.name} raised {error!r} with {given}, guess of shape ({shape[0]}, 1) and "
                f"index {index} (`parts` says how many subkeys there are); {_FORM}"
            ) from error
        if leakage.shape != shape or leakage.dtype.kind not in "biuf":
            raise UsageError(
                f"{self.name} returned {leakage.dtype} of shape {leakage.shape}; {_FORM}, here {shape}"
            )
        if not np.isfinite(leakage).all():
            raise UsageError(f"{self.name} returned a NaN or an infinity for subkey {index}; {_FORM}")
        return np.ascontiguousarray(leakage.T, np.float64 if leakage.dtype != np.uint8 else None)


def _count_elements(field: Field) -> int:
    return field.encoding.size if isinstance(field.encoding, Integer) else field.encoding.count


def _make_leak(predict: Callable[..., np.ndarray], data: _Data, hypotheses: int) -> Leak:
    """Finds the public bytes that the predictions follow from, so that their own leakage is allowed for."""
    count = len(next(iter(data.values())))
    rows = np.random.default_rng(0).choice(count, min(count, _TRIED_TRACES), replace=False)
    # A square result would hide that it is transposed.
    rows = np.append(rows, 0) if len(rows) == hypotheses else rows
    tried = {name: values[rows] for name, values in data.items()}
    usual = predict(tried)
    if not np.array_equal(predict(tried), usual):
        raise UsageError("the model gives other predictions each time; it must depend on its arguments alone")

    def find_read(name: str, columns: np.ndarray) -> list[np.ndarray]:
        changed = tried[name].copy()
        changed[:, columns] = np.roll(changed[:, columns], 1, axis=0)
        if np.array_equal(predict({**tried, name: changed}), usual):
            return []
        if len(columns) == 1:
            return [np.ascontiguousarray(data[name][:, columns]).view(np.uint8)]
        return [found for half in np.array_split(columns, 2) for found in find_read(name, half)]

    read = [found for name in data for found in find_read(name, np.arange(data[name].shape[1]))]
    public = np.hstack(
        [each[:, (each != each[0]).any(axis=0)] for each in read] or [np.zeros((count, 1), "B")]
    )
    if public.shape[1] > MAX_BYTES_READ:
        raise UsageError(
            f"a subkey's model reads {public.shape[1]:,} public bytes; the limit is {MAX_BYTES_READ}"
        )
    if public.shape[1] == 1:
        examples = np.zeros(256, np.int64)
        examples[public[:, 0]] = np.arange(count)
        lookup = Lookup(public[:, 0], predict(data, examples))
        if np.array_equal(lookup.table[public[rows, 0]], usual):  # type: ignore[index]
            return Leak(lookup, public=public)
    if public.shape[1] == 2:
        # One may overwrite the other in a register.
        public = np.column_stack([public, public[:, 0] ^ public[:, 1]])
    return Leak(partial(predict, data), public=public)
