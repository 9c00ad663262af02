"""Which attacks and leakage models apply to a target or to traces, and what a choice of one leaves out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sidelab.analysis.distinguishers.base import BeyondTracesError
from sidelab.analysis.models import ModelFunction
from sidelab.campaigns.traces.coverage import Scope
from sidelab.campaigns.traces.recording import Recording
from sidelab.lab.errors import SidelabError, UsageError, unknown
from sidelab.lab.runs.folder import RunFolder
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.attacks.aes import CORRELATED_MODELS, MODELS, AesAttack
from sidelab.targets.attacks.function import FunctionAttack
from sidelab.targets.fields import Role
from sidelab.targets.target import Operation, Target

#: What `model=` takes, and what it is once a function has become an attack.
Model = str | CorrelationAttack | ModelFunction | None
ChosenAttack = str | CorrelationAttack | None
_Trial = TypeVar("_Trial")
_OTHER_CIPHERS, _OTHER_MODELS = "ciphers other than AES-128", "other leakage models"


@dataclass(frozen=True)
class ModelChoice:
    """The arguments of `cpa`, `snr` and `template` that say what the traces are compared with."""

    model: Model
    parts: int | None
    hypotheses: int | None
    field: str | None = None

    def make_attack(self, known: Operation | Mapping[str, Any]) -> ChosenAttack:
        model, hypotheses = self.model, self.hypotheses
        if callable(model) and not isinstance(model, type):
            return FunctionAttack(model, known, self.parts, 256 if hypotheses is None else hypotheses)
        if not isinstance(model, str | CorrelationAttack | None):
            forms = "a name, a CorrelationAttack or a function (data, guess, index)"
            raise UsageError(f"model takes {forms}, not {model!r:.60}")
        if hypotheses is not None:
            raise UsageError("hypotheses goes with a model that is a function")
        return model

    def refuse_rivals(self, labels: object) -> None:
        """Of the sources of classes, there may be only one."""
        if sum(each is not None for each in (self.model, self.field, labels)) > 1:
            raise UsageError("give only one of `model=`, `field=` and `labels=`")


def require_resumable(run: RunFolder) -> None:
    if not run.manifest.get("resumable", True):
        raise SidelabError(
            f"{run.path} cannot be resumed: its model {run.manifest['attack']} was a Python object, of which "
            "only the name is stored. Call the function again; the traces that it captured can be its source"
        )


@dataclass
class Models:
    tried: list[CorrelationAttack]
    #: Phrases for those that are not.
    left_out: list[str]

    @classmethod
    def of_target(cls, target: Target, name: ChosenAttack, operation: str | None) -> "Models":
        chosen = target.operation(operation)
        attacks = [attack for attack in target.correlation_attacks() if operation in (None, attack.operation)]
        if isinstance(name, CorrelationAttack):
            if not hasattr(name, "operation"):
                raise UsageError(f"on a target, the attack {name.name} must name its `operation`")
            if operation not in (None, name.operation):
                raise UsageError(f"the attack {name.name} is on {name.operation}, not on {operation}")
            return cls([name], [_OTHER_MODELS])
        if tried := [attack for attack in attacks if name in (None, attack.name)]:
            return cls(tried, [f"the attack {attack.name}" for attack in attacks if attack not in tried])
        if name in MODELS:
            others = [f"the attack {attack.name}" for attack in attacks] + _other_models(name)
            return cls([AesAttack(name, chosen)], others)
        if name:
            raise unknown(f"attack on {target.name}", name, [*(attack.name for attack in attacks), *MODELS])
        public = [field for field in chosen.inputs + chosen.outputs if field.role is Role.PUBLIC]
        if not public:
            raise UsageError(
                f"{chosen.name} of {target.name} has no public input or output, so an attacker has nothing "
                "to correlate with; `tvla` and `template` need none"
            )
        with suppress(UsageError):
            return cls([AesAttack(model, chosen) for model in CORRELATED_MODELS], [_OTHER_CIPHERS])
        raise UsageError(
            f"{target.name} offers no correlation attack on {chosen.name} as it is set and protected; "
            "try `tvla` or `template`"
        )

    @classmethod
    def of_recording(cls, recording: Recording, name: ChosenAttack) -> "Models":
        if recording.target_error:
            raise recording.target_error
        if experiment := recording.experiment:
            return cls.of_target(experiment.target, name, experiment.operation_name)
        if isinstance(name, CorrelationAttack):
            return cls([name], [_OTHER_MODELS])
        known = recording.stored.data
        if "plaintext" not in known and "ciphertext" not in known:
            raise UsageError("the traces come without plaintexts or ciphertexts; give them with `data=` FILE")
        if name:
            return cls([AesAttack(name)], [*_other_models(name), _OTHER_CIPHERS])
        attacks = [AesAttack(model) for model in CORRELATED_MODELS]
        tried = [attack for attack in attacks if attack.text in known]
        lacking = [f"the model {a.name}, which needs {a.text}s" for a in attacks if a not in tried]
        return cls([*tried], [*lacking, _OTHER_CIPHERS])

    def trials(self, run: Callable[[CorrelationAttack], Iterable[_Trial]]) -> Iterator[_Trial]:
        """Those of each attack in turn. One that the traces do not suit is left out, unless all are."""
        errors: list[Exception] = []
        for attack in list(self.tried):
            try:
                yield from run(attack)
            except (UsageError, BeyondTracesError) as error:
                errors.append(error)
                self.tried.remove(attack)
                self.left_out.append(f"the attack {attack.name} ({error})")
        if not self.tried:
            raise errors[0]

    def scope(self, final: CorrelationAttack | None = None) -> Scope:
        """Once the trials are over. They have stopped at `final`, if that has found what was sought."""
        names = [attack.name for attack in self.tried]
        names = names[: names.index(final.name) + 1] if final else names
        covered = f"the attack{'s' if len(names) > 1 else ''} {', '.join(names)}"
        return Scope(covered=[covered], not_covered=self.left_out)


def _other_models(name: str) -> list[str]:
    return [f"the models {', '.join(model for model in CORRELATED_MODELS if model != name)}"]
