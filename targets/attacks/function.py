"""A correlation attack made of a user's leakage model, which is a plain function."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from hashlib import sha256
from itertools import chain, zip_longest
from numbers import Real
from typing import Any, Self

import numpy as np

from sidelab.analysis.accumulator import inverse_root
from sidelab.analysis.ciphers import Aes
from sidelab.analysis.distinguishers.subkeys import Leak, Part, Ranking
from sidelab.analysis.key_enumeration import KeyEnumeration, index_words
from sidelab.analysis.models import Lookup, ModelFunction, predicted_rows
from sidelab.lab.errors import UsageError
from sidelab.lab.progress import step
from sidelab.targets.attacks.blocks import Blocks, Pairs
from sidelab.targets.attacks.correlation import (
    Budget,
    CorrelationAttack,
    Evidence,
    Guess,
    RoundKey,
    Search,
    WeighedEvidence,
)
from sidelab.targets.attacks.key_search import Lead, search_keys
from sidelab.targets.fields import Field, Integer, Role, Values
from sidelab.targets.target import Operation

MAX_HYPOTHESES, MAX_BYTES_READ = 4096, 256
#: The traces on which a model is tried, to see which public values it reads.
_TRIED_TRACES = 200
#: In fewer traces, predictions may agree by chance.
_TELLING_TRACES = 32
#: A `verify` in Python gets so many candidates by default, and so many traces' values.
_CANDIDATES, _QUICK_CANDIDATES, _VERIFYING_TRACES = 1 << 16, 1 << 8, 64
#: Where subkeys build on each other, so many runners-up are followed to the end.
_BRANCHES = 16
#: A best guess that is this likely is not worth a search on the mere chance that the cipher is AES.
_CERTAIN = 0.9999
_FORM = "model(data, guess, index) must return real numbers of the shape (hypotheses, traces)"
_Data = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class ModelExtras:
    """What a model's file may define beside the function."""

    parts: int | None = None
    hypotheses: int | None = None
    #: The key that the subkeys spell, and the other way round.
    key: Callable[[list[int]], Any] | None = None
    subkeys: Callable[[bytes], Sequence[int]] | None = None
    #: Whether a key fits the public values of some traces.
    verify: Callable[[Any, _Data], Any] | None = None
    #: Where a subkey is sought.
    cycles: Callable[[int], range] | None = None

    @classmethod
    def among(cls, defined: Mapping[str, Any]) -> Self:
        found = {each.name: defined[each.name] for each in fields(cls) if each.name in defined}
        for name, value in found.items():
            is_number = name in ("parts", "hypotheses")
            if not (isinstance(value, int | np.integer) and value > 0 if is_number else callable(value)):
                kind = "a positive number" if is_number else "a function"
                raise UsageError(f"in a model's file, {name} must be {kind}, not {value!r:.60}")
        return cls(**found)


class FunctionAttack(CorrelationAttack):
    """`known` is a target's operation, or a file's public values. Subkey i is taken for the key's byte i."""

    summary = "a leakage model given as a Python function"
    part_name, movable, max_traces = "subkey", True, 32768

    def __init__(
        self,
        model: ModelFunction,
        known: Operation | _Data,
        parts: int | None,
        hypotheses: int | None,
        extras: ModelExtras | None = None,
    ) -> None:
        self._extras = extras = extras or ModelExtras()
        hypotheses = (extras.hypotheses or 256) if hypotheses is None else hypotheses
        if not (isinstance(hypotheses, int | np.integer) and 2 <= hypotheses <= MAX_HYPOTHESES):
            raise UsageError(f"hypotheses must be a number from 2 to {MAX_HYPOTHESES:,}, not {hypotheses!r}")
        self.name = getattr(model, "__name__", type(model).__name__)
        self._model: Callable[..., Any] = model
        self._builds_on_earlier = _takes_earlier(model)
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
        self.parts = extras.parts or max(width, parts or 0)
        self._names, self._attacked = list(widths), parts or self.parts

    def victim(self, rng: np.random.Generator, given: Values) -> Values:
        assert self._operation
        varying = {field.name for field in self._operation.inputs if field.role is not Role.SECRET}
        return {name: each for name, each in self._operation.draw(rng, given).items() if name not in varying}

    def recover(self, evidence: Evidence, parts: int) -> Values | None:
        data = self._read(evidence)
        if self._builds_on_earlier and evidence.known_subkeys is not None and len(evidence.known_subkeys) > 1:
            raise UsageError(
                f"the model {self.name} builds on earlier subkeys, and so needs one key in all traces"
            )
        rankings = self._rank(evidence, data, [], parts)
        guess = self._make_guess([each.best for each in rankings], evidence)
        if parts == self.parts and isinstance(evidence, WeighedEvidence):
            if self._extras.verify:
                search = self._follow_runners_up if self._builds_on_earlier else self._enumerate
                guess.search = partial(search, evidence, rankings)
            elif not self._builds_on_earlier and (parts, self._hypotheses) == (Aes.subkeys, Aes.hypotheses):
                guess.search = partial(self._search_as_aes, evidence, rankings)
        return guess

    def verify(self, secret: Values, evidence: Evidence) -> bool | None:
        """Without a `verify` of the user's, the cipher may be any, so nothing refutes a key."""
        if not isinstance(secret, Guess) or len(secret.subkeys) < self.parts:
            return None
        if self._extras.verify:
            return self._fits(list(secret.subkeys), self._read(evidence, _VERIFYING_TRACES))
        return True if secret.cipher_key else None

    def true_guesses(self, victim: Values) -> Sequence[int]:
        key = self._as_matrix(self._key, [victim[self._key]])[0]
        if self._extras.subkeys:
            given = self._call("subkeys", key.tobytes())
            key = np.array(list(given) if isinstance(given, Iterable) else (), object)
        elif self._extras.key:
            raise UsageError(f"the model {self.name} defines key(subkeys), so a known key needs subkeys(key)")
        valid = (
            isinstance(each, Real) and each in range(self._hypotheses)
            for each in key[: self._attacked].tolist()
        )
        if len(key) < self._attacked or not all(valid):
            raise UsageError(
                f"the model {self.name} needs a key of {self._attacked} subkeys below {self._hypotheses}"
            )
        return key.tolist()

    def _read(self, evidence: Evidence, rows: int | None = None) -> _Data:
        columns = ((name, evidence.public(name)) for name in self._names)
        return {name: self._as_matrix(name, values[:rows] if rows else values) for name, values in columns}

    def _rank(self, evidence: Evidence, data: _Data, given: list[int], parts: int) -> list[Ranking]:
        """The subkeys that follow the `given` ones: all at once, or each with the best of those before it."""
        rankings, seen = list[Ranking](), dict[bytes, int]()
        while (first := len(earlier := given + [each.best for each in rankings])) < parts:
            indices = range(first, first + 1 if self._builds_on_earlier else parts)
            leaks = {
                index: _make_leak(partial(self._predict, index, tuple(earlier)), data, self._hypotheses)
                for index in indices
            }
            if not first and not any(np.any(leak.public) for leak in leaks.values()):
                raise UsageError(
                    f"the model {self.name} predicts the same for all traces; its inputs must vary"
                )
            self._require_distinct(leaks, seen)
            placed = {at: replace(leak, cycles=self._cycles(at)) for at, leak in leaks.items()}
            rankings += evidence.rank([Part(at, [leak]) for at, leak in placed.items()])
        return rankings

    def _cycles(self, index: int) -> range | None:
        cycles = self._call("cycles", index) if self._extras.cycles else None
        if cycles is not None and not (isinstance(cycles, range) and cycles.step == 1):
            raise UsageError(f"cycles(index) must return range(first, end), not {cycles!r:.60}")
        return cycles

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self._extras, name)(*arguments)
        except (Exception, SystemExit) as error:
            raise UsageError(f"the function {name} of the model {self.name} raised {error!r}") from error

    def _spell(self, subkeys: list[int]) -> Any:
        if not (self._extras.key and len(subkeys) == self.parts):
            return bytes(subkeys) if self._hypotheses <= 256 else np.array(subkeys)
        if not isinstance(key := self._call("key", subkeys), bytes | int):
            raise UsageError(f"key(subkeys) must return bytes or an int, not {type(key).__name__}")
        return key

    def _fits(self, subkeys: list[int], data: _Data) -> bool:
        fits = self._call("verify", self._spell(subkeys), {name: each.copy() for name, each in data.items()})
        if not isinstance(fits, bool | np.bool_):
            raise UsageError(f"verify(key, data) must return True or False, not {fits!r:.60}")
        return bool(fits)

    def _make_guess(self, subkeys: list[int], evidence: Evidence) -> Guess:
        earlier = subkeys[:-1] if self._builds_on_earlier else []
        guess = Guess(subkeys=subkeys, assumed=dict(enumerate(earlier)))
        guess["subkeys"] = self._spell(subkeys)
        if len(subkeys) == Aes.subkeys and self._hypotheses <= Aes.hypotheses and not self._extras.verify:
            for cipher, pairs in self._aes_ends(evidence):
                if pairs.fit(cipher, key := cipher.key_from([np.array(subkeys)])):
                    guess.cipher, guess.cipher_key = cipher.name, key
                    guess.round_keys = [RoundKey(*cipher.describe(0, np.array(subkeys)))]
                    break
        return guess

    def _aes_ends(self, evidence: Evidence) -> Iterator[tuple[Aes, Pairs]]:
        """The subkeys may be the first or the last round key of AES-128, in either direction."""
        with suppress(UsageError):
            blocks = Blocks.of_operation(Aes, self._operation) if self._operation else Blocks(Aes.block_bytes)
            for inverse, from_output in (False, False), (True, True), (True, False), (False, True):
                if pairs := blocks.pairs(evidence, from_output):
                    yield Aes(16, inverse), pairs

    def _search_as_aes(self, evidence: WeighedEvidence, rankings: list[Ranking], budget: Budget) -> Search:
        likelihoods = np.array([evidence.log_likelihoods(each) for each in rankings])
        if np.exp(likelihoods - likelihoods.max(axis=1, keepdims=True)).sum(axis=1).prod() < 1 / _CERTAIN:
            return Search(None, 0)
        leads = [Lead(cipher, [], likelihoods, pairs) for cipher, pairs in self._aes_ends(evidence)]
        found, tried = search_keys(leads, budget)
        subkeys = found[0].round_keys(found[1], 1)[0].tolist() if found else None
        return Search(self._make_guess(subkeys, evidence) if subkeys else None, tried)

    def _enumerate(self, evidence: WeighedEvidence, rankings: list[Ranking], budget: Budget) -> Search:
        likelihoods, tried = [evidence.log_likelihoods(each) for each in rankings], 0
        keys = KeyEnumeration(
            likelihoods,
            index_words([self._hypotheses] * self.parts),
            budget.limit(_CANDIDATES, _QUICK_CANDIDATES),
        )
        if keys.probability < budget.least_probability:
            return Search(None, 0)
        data = self._read(evidence, _VERIFYING_TRACES)
        with step("Searching for the key", keys.limit) as advance:
            for batch in keys:
                for subkeys in batch.view(np.uint16)[:, : self.parts].tolist():
                    tried += 1
                    if self._fits(subkeys, data):
                        return Search(self._make_guess(subkeys, evidence), tried)
                advance(len(batch))
        return Search(None, tried)

    def _follow_runners_up(
        self, evidence: WeighedEvidence, rankings: list[Ranking], budget: Budget
    ) -> Search:
        """A wrong subkey spoils all that follow, so it is at most the first that does not stand out."""
        sound = next((at for at, each in enumerate(rankings) if not each.significant), len(rankings))
        if budget.quick or not sound:
            return Search(None, 0)
        best, data, tried = [each.best for each in rankings], self._read(evidence), 0
        losses = np.array([evidence.log_likelihoods(each) for each in rankings[: sound + 1]])
        losses = losses.max(axis=1, keepdims=True) - losses
        losses[np.arange(len(losses)), best[: len(losses)]] = np.inf
        likeliest = np.argsort(losses, axis=None, kind="stable")[: losses.size - len(losses)]
        branches = [divmod(int(at), self._hypotheses) for at in likeliest]
        # That one's hypotheses are all about as likely, and must not crowd out the others.
        turns = zip_longest(
            *([each for each in branches if (each[0] == sound) == last] for last in (False, True))
        )
        ranked_as = best
        for index, hypothesis in list(filter(None, chain(*turns)))[
            : min(budget.candidates or _BRANCHES, _BRANCHES)
        ]:
            given, tried = [*best[:index], hypothesis], tried + 1
            self._restore(evidence, data, ranked_as, given)
            ranked_as = given + [each.best for each in self._rank(evidence, data, given, self.parts)]
            if self._fits(ranked_as, self._read(evidence, _VERIFYING_TRACES)):
                return Search(self._make_guess(ranked_as, evidence), tried)
        self._restore(evidence, data, ranked_as, best)
        return Search(None, tried)

    def _restore(self, evidence: Evidence, data: _Data, ranked_as: list[int], wanted: list[int]) -> None:
        """Ranks those of the `wanted` subkeys again whose predictions were last made with other ones."""
        for index in range(len(wanted)):
            if ranked_as[:index] != wanted[:index]:
                self._rank(evidence, data, wanted[:index], index + 1)

    def _require_distinct(self, leaks: Mapping[int, Leak], seen: dict[bytes, int]) -> None:
        """Ignoring `guess`, a model would miss every leak; ignoring `index`, it would repeat a subkey."""
        for index, leak in leaks.items():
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

    def _predict(
        self, index: int, earlier: tuple[int, ...], data: _Data, rows: slice | np.ndarray = slice(None)
    ) -> np.ndarray:
        # Copies, as the model may change them.
        some = {name: values[rows].copy() for name, values in data.items()}
        shape = self._hypotheses, len(some[self._names[0]])
        more = {"earlier": list(earlier)} if self._builds_on_earlier else {}
        try:
            leakage = np.asarray(self._model(some, np.arange(self._hypotheses)[:, None], index, **more))
        except (Exception, SystemExit) as error:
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


def _takes_earlier(model: Callable[..., Any]) -> bool:
    with suppress(ValueError):  # A built-in function may have no signature.
        return "earlier" in inspect.signature(model).parameters
    return False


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
