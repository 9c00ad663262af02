"""A directed fault attack, from the search for a fault to a verified secret."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sidelab.campaigns.core.campaign import Campaign, check_count
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Report, Result, Section, Table, counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.faults.dependence import ATTACK_BUDGET, Dependence, find_dependence, keep_dependence
from sidelab.campaigns.faults.devices import Copy, VictimDevice
from sidelab.campaigns.faults.journal import Journal
from sidelab.campaigns.faults.judging import BEYOND_THE_MODEL, follow_further
from sidelab.campaigns.faults.options import Choices
from sidelab.campaigns.faults.plan import Plan, plan_experiment
from sidelab.campaigns.faults.recorded import RecordedAttack, RecordedResult
from sidelab.campaigns.faults.result import CAVEAT
from sidelab.campaigns.faults.scopes import storage_of, with_default_scope
from sidelab.lab.errors import UsageError
from sidelab.lab.faults.engine import FURTHER_CYCLES, MAX_FOLLOW, check_follow
from sidelab.lab.faults.models import Fault
from sidelab.lab.faults.space import LOGIC, check_model
from sidelab.lab.progress import step
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks.aes_faults import (
    AES_ATTACKS,
    DEFAULT_SEARCH,
    AesFaultAttack,
    Differential,
    Ineffective,
)
from sidelab.targets.attacks.base import find_attack, format_secret, public_values
from sidelab.targets.fault_attacks import Device, FaultAttack, Response
from sidelab.targets.fields import Values, format_fields
from sidelab.targets.registry import is_target, load_target, refuse_undescribed
from sidelab.targets.target import Target

_LISTED = 12
_DEVICES = "own-device", "victim"
_MAX_SEARCH = 1_000_000
#: The faults from which the test for a dependence on the secret takes those that did harm.
_SAMPLED = 4096
_ENOUGH_TESTED = 30


@checked
def fault_attack(
    target: str | Path | Target,
    attack: str,
    *,
    follow: int | None = None,
    n: int | None = None,
    scope: str | None = None,
    model: str | None = None,
    width: int | None = None,
    **options: Unpack[Options],
) -> "AttackResult | RecordedResult":
    """Runs a directed fault attack, from the search for a fault to a verified secret.

    The attacker searches a simulated device of their own for faults that work, and injects those into a
    victim, of which they see public values only. See docs/fault-attacks.md.

    Parameters
    ----------
    target : str, Path or Target
        A built-in target's name, the path of a description, or a target. For `dfa` and `sifa` also a run
        of `faults` or `glitch`, or a table with the columns `plaintext`, `ciphertext` and `faulty`.
    attack : str
        `dfa`, `sifa`, or one of the target's own, which `list_targets` shows.
    follow : int, optional
        The cycle up to which the attacker waits for an overdue answer. By default they do not wait at
        first, and try again with a long wait if the attack fails with answers outstanding.
    n : int, optional
        For `dfa` and `sifa` on a target: the most faults that a search draws.
    scope, model : str, optional
        Likewise: where faults are injected and what they do, as for `faults`.
    width : int, optional
        Refused: an attack's faults cover one bit.
    **options
        `settings`, `protect`, `inputs` (one victim; by default a fresh secret), `seed`, `generator` and
        `folder`, as in docs/runs.md.

    Returns
    -------
    AttackResult
        With `recovered`, `verified`, the `faults` that work, `verdict` and `report()`.

    Raises
    ------
    UsageError
        If the target, as it is set and protected, has no such attack.

    Examples
    --------
    >>> import sidelab as sl
    >>> small = {"scalar_bits": 16}
    >>> sl.fault_attack("ecc", "safe-error", settings=small, protect="always-add", seed=1).verified
    True
    """
    check_follow(follow)
    search = {"n": n, "scope": scope, "model": model}
    if not is_target(target) and not isinstance(target, Target) and _names_a_file(target):
        return _attack_recorded(Path(target), attack, {**search, "width": width, "follow": follow, **options})
    source = target if isinstance(target, Target) else str(target)
    device = load_target(source, options.get("settings"), options.get("protect", ()))
    chosen = _find(device, attack, options.get("operation"), Search(**search))  # type: ignore[arg-type]
    refused = {"width": width} | ({} if isinstance(chosen, AesFaultAttack) else search)
    if given := [name for name, value in refused.items() if value is not None]:
        raise UsageError(f"the attack {attack} chooses its own faults: leave out `{given[0]}=`")
    if options.get("operation") not in (None, chosen.operation):
        raise UsageError(f"the attack {attack} is on {chosen.operation}, not on {options['operation']}")
    if options.get("window") or options.get("cluster"):
        raise UsageError(
            "a directed attack chooses its own cycles on one machine: leave out `window=` and `cluster=`"
        )
    experiment = plan_experiment(
        device, {**options, "settings": {}, "protect": (), "operation": chosen.operation}
    )
    if len(experiment.given) > 1:
        raise UsageError(
            f"a directed attack has one victim, so it takes one input, not {len(experiment.given)}"
        )
    return DirectedAttack(experiment, attack, follow, Search(n, scope, model)).start(options)


def _names_a_file(source: str | Path) -> bool:
    return Path(source).exists() or Path(source).suffix.lower() in (".csv", ".tsv", ".txt")


def _attack_recorded(source: Path, attack: str, options: dict[str, Any]) -> RecordedResult:
    refuse_undescribed(source)
    if attack not in AES_ATTACKS:
        raise UsageError(f"a run or a table takes the attack dfa or sifa, not {attack!r}")
    for name, value in options.items():
        if name not in ("folder", "jobs", "generator", "seed") and value:
            raise UsageError(f"the faults of {source} are injected already, so leave out `{name}=`")
    RunFolder.check_free(options.get("folder"))
    return RecordedAttack.of(source, attack).start(options)


@dataclass(frozen=True)
class Search:
    """What a user has chosen for `dfa` or `sifa`."""

    n: int | None = None
    scope: str | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        check_count(1 if self.n is None else self.n, _MAX_SEARCH)
        check_model(self.model or "flip", 1)


@dataclass(frozen=True)
class DirectedAttack(Campaign["AttackResult"]):
    name = "faults"

    experiment: Experiment
    attack: str
    follow: int | None = 0
    search: Search = field(default_factory=Search)

    @classmethod
    def fits(cls, manifest: Mapping[str, Any]) -> bool:
        return {"experiment", "attack"} <= manifest.keys()

    def prepare(self, runner: Runner) -> dict[str, Any]:
        attack = self._find()
        if isinstance(attack, AesFaultAttack):
            # Refuses a scope that the design lacks, or that the model does not fit.
            storage_of(self.experiment, Choices(attack.scope, attack.model or "flip"), 1)
        if isinstance(attack, Differential):
            own = _own_device(self.experiment, attack, self._known(), 0, None)
            if not attack.recognize(own, own.experiment.rng("ports")):
                raise UsageError(
                    f"dfa recovers keys of AES, and {self.experiment.operation_name} does not compute one "
                    "block of it from a secret input; fix others with `inputs=`, or attack the run of a sweep"
                )
        return {}

    def _known(self) -> Values:
        given = self.experiment.given
        return public_values(given[0] if given else {}, self.experiment.operation.inputs)

    def _find(self) -> FaultAttack:
        return _find(self.experiment.target, self.attack, self.experiment.operation_name, self.search)

    def execute(self, run: RunFolder, runner: Runner) -> "AttackResult":
        attack = self._find()
        result = self._persist(run, attack, "")
        if isinstance(attack, Ineffective):
            dependence = None if result.verified else self._dependence(run)
            return replace(result, unknown=0, dependence=dependence)
        if isinstance(attack, Differential) and not result.verified and not self.search.scope:
            # Where a sweep takes the gates too, they may defeat what protects the registers.
            scope = with_default_scope(self.experiment.target, Choices("", attack.model or "flip")).scope
            if scope != attack.scope:
                gates = self._persist(run, replace(attack, scope=LOGIC), f"-{LOGIC}")
                return gates.after(result)
        return result

    def _persist(self, run: RunFolder, attack: FaultAttack, suffix: str) -> "AttackResult":
        """Tries again with a long wait, if answers are outstanding. To SIFA a hang is as good as an alarm."""
        journals = {part + suffix: Journal(run, part + suffix) for part in _DEVICES}
        result = _attempt(self.experiment, attack, self.follow or 0, list(journals.values()))
        if (
            self.follow is not None
            or result.verified
            or not result.unknown
            or isinstance(attack, Ineffective)
        ):
            return result
        further = min(MAX_FOLLOW, max(FURTHER_CYCLES, 2 * result.followed))
        again = [Journal(run, f"{part}-followed", earlier) for part, earlier in journals.items()]
        return _attempt(self.experiment, attack, further, again)

    def _dependence(self, run: RunFolder) -> Dependence:
        """A flip shows what gates mask, and a forced bit what is stored."""
        found = Dependence()
        for model in [self.search.model] if self.search.model else ["reset", "flip"]:
            if not found.faults:
                found |= keep_dependence(run, f"dependence-{model}", partial(self._sample, model))
        return found

    def _sample(self, model: str) -> Dependence:
        experiment, fields = self.experiment, self.experiment.operation.inputs
        options: Any = {"operation": experiment.operation_name, "seed": experiment.seed, "follow": 0}
        options |= {"inputs": [format_fields(fields, each) for each in experiment.given] or None}
        options |= {"generator": experiment.generator, "scope": self.search.scope, "model": model}
        plan = Plan.of(experiment.target, options)
        _, seen = plan.run(plan.injections(range(self.search.n or _SAMPLED)))
        if not len(harmful := np.flatnonzero(seen.detected | seen.wrong | seen.trapped | seen.hung)):
            return Dependence()
        return find_dependence(plan, harmful, ATTACK_BUDGET)


def _find(target: Target, name: str, operation: str | None, search: Search) -> FaultAttack:
    """A target's own attack comes before ours of the same name."""
    attacked, scope = target.operation(operation), search.scope or target.fault_scope()
    general = [
        kind(attacked, scope, search.model, search.n or DEFAULT_SEARCH) for kind in AES_ATTACKS.values()
    ]
    own = [each for each in target.fault_attacks() if not isinstance(each, AesFaultAttack)]
    kind = f"fault attack on {target.name} with these settings and protections"
    return find_attack([*general, *own], name, kind)


class _PublicView(Device):
    def __init__(self, victim: VictimDevice) -> None:
        self.known, self._run = victim.known, victim.run

    def run(self, faults: Sequence[Fault | None], inputs: Values | Sequence[Values]) -> list[Response]:
        return self._run(faults, inputs)


def _own_device(
    experiment: Experiment, attack: FaultAttack, known: Values, follow: int, journal: Journal | None
) -> Copy:
    own_seed = int(experiment.rng("own device").integers(1 << 53))
    return Copy(replace(experiment, seed=own_seed, given=()), attack, known, follow, journal)


def _attempt(
    experiment: Experiment, attack: FaultAttack, follow: int, journals: list[Journal]
) -> "AttackResult":
    given = experiment.given[0] if experiment.given else {}
    fixed = {**attack.victim(experiment.rng("victim"), dict(given)), **given}
    victim = VictimDevice(experiment, attack, fixed, follow, journals[1])
    own = _own_device(experiment, attack, victim.known, follow, journals[0])
    with step("Searching for a fault that works"):
        applies = not isinstance(attack, AesFaultAttack) or attack.recognize(own, own.experiment.rng("ports"))
        found = attack.search(own, own.experiment.rng("search")) if applies else []
    with step("Attacking the victim"):
        view = _PublicView(victim)
        secret = attack.exploit(view, found, own.experiment.rng("exploit")) if found else None
        verified = secret is not None and bool(attack.verify(secret, view))
    statuses = dict(own.statuses), dict(victim.statuses)
    unseen = own.unknown + victim.unknown, max(own.followed, victim.followed)
    counts = *statuses, victim.executions, *unseen
    return AttackResult(
        experiment, attack, found, secret, verified, *counts, bool(own.machine.sabotage.wires)
    )


@dataclass(frozen=True)
class AttackResult(Result):
    experiment: Experiment
    attack: FaultAttack
    #: Those that worked on the attacker's own device.
    faults: list[Fault]
    recovered: Values | None
    verified: bool
    #: How the faulted executions ended, on the attacker's device and on the victim's.
    searched: dict[str, int]
    injected: dict[str, int]
    #: Of the victim, with a fault or without.
    executions: int
    #: The hangs, on either device, that raised no alarm and may still end; and how far they were followed.
    unknown: int
    followed: int
    #: Whether its faults struck gates too.
    in_gates: bool = False
    #: What `sifa` turns to when it has no key.
    dependence: Dependence | None = None

    def after(self, earlier: "AttackResult") -> "AttackResult":
        """With the counts of an attempt that failed."""
        return replace(
            self,
            attack=self.attack if self.verified or not earlier.attack.doubt() else earlier.attack,
            faults=self.faults or earlier.faults,
            searched=dict(Counter(self.searched) + Counter(earlier.searched)),
            injected=dict(Counter(self.injected) + Counter(earlier.injected)),
            executions=self.executions + earlier.executions,
            unknown=self.unknown + earlier.unknown,
            followed=max(self.followed, earlier.followed),
        )

    @property
    def blocked(self) -> bool:
        """Whether the attack failed on a protected target."""
        protections = {protection.name for protection in self.experiment.target.protect}
        return not self.verified and not self._leaks and bool(protections - {self.attack.opened_by})

    @property
    def _leaks(self) -> bool:
        return bool(self.dependence and self.dependence.faults)

    @property
    def verdict(self) -> Verdict:
        if self.dependence:
            return self._judge_dependence(self.dependence)
        tried, injected = sum(self.searched.values()), sum(self.injected.values())
        places = "storage, gates" if self.in_gates else "storage"
        covered = [
            f"the attack {self.attack.name}, one fault at a time",
            f"{counted(tried, 'fault')} that it chose, in the {places} and cycles of its own device",
            f"{counted(injected, 'fault')} in one victim",
        ]
        not_covered = [
            "other attacks, and the faults and inputs that this one does not try",
            *BEYOND_THE_MODEL[self.in_gates :],
        ]
        summary = f"{self._summary()} {self.attack.findings(self.verified)[1]}".rstrip()
        return Verdict(summary, self.verified, list(self._doubts()), covered, not_covered)

    def _judge_dependence(self, dependence: Dependence) -> Verdict:
        summary = f"sifa recovered no key. {dependence.conclusion()}"
        doubts = list(self._doubts()) if self.faults else []
        if dependence.suspected:
            doubts.append(Doubt("That rules out a pass.", "Repeat it with another `seed=`."))
        if dependence.obstacle:
            doubts.append(
                Doubt(f"The test was cut short: {dependence.obstacle}.", "Check the fields' roles.")
            )
        elif dependence.tested < _ENOUGH_TESTED:
            doubts.append(Doubt("Too few faults did any harm.", "Raise `n=`, or choose another `scope=`."))
        not_covered = [*dependence.not_covered(), "other fault models", "several faults in one execution"]
        return Verdict(summary, self._leaks, doubts, list(dependence.covered()), not_covered)

    def _doubts(self) -> Iterator[Doubt]:
        if not self.faults and (sign := self.attack.doubt()):
            yield Doubt(sign, "Raise `n=`, or try another `scope=` or `model=`.")
        if self.faults:
            yield Doubt(
                "Yet its search found faults that work on its own device.",
                "Try other victims with `seed=`, and examine those faults.",
            )
        elif not self.searched:
            yield Doubt("No fault was injected.", "Run a campaign without `attack=`.")
        if self.unknown:
            yield Doubt(
                f"{counted(self.unknown, 'execution')} had given neither result nor alarm by cycle "
                f"{self.followed:,}, and may yet give what the attack needs.",
                f"Run it again with {follow_further(self.followed)}.",
            )

    def values(self) -> dict[str, Any]:
        return {
            "attack": self.attack.name,
            "recovered": self.recovered and format_secret(self.recovered),
            "verified": self.verified,
            "blocked": self.blocked,
            "searched": sum(self.searched.values()),
            "working_faults": [asdict(fault) for fault in self.faults],
            "injected": sum(self.injected.values()),
            "executions": self.executions,
            "alarms": self.searched.get("alarm", 0) + self.injected.get("alarm", 0),
            "unknown": self.unknown,
            "seed": self.experiment.seed,
            **self.attack.findings(self.verified)[0],
            **({"secret_dependence": self.dependence.to_json()} if self.dependence else {}),
        }

    def _summary(self) -> str:
        name, opener = self.attack.name, self.attack.opened_by
        injected, tried = sum(self.injected.values()), sum(self.searched.values())
        protections = [protection.name for protection in self.experiment.target.protect]
        others = ", ".join(each for each in protections if each != opener)
        faults = f"{counted(injected, 'fault')} in the victim"
        if self.verified:
            verdict = f"{name} recovered the secret with {faults}, and verified it against public values."
            if opener in protections:
                verdict += f" The countermeasure {opener} itself opens this attack."
            return f"{verdict} It succeeded against {others}." if others else verdict
        cause = "it found nowhere to inject a fault"
        if self.faults:
            cause = f"{faults} gave no verified secret"
        elif tried:
            cause = f"none of the {tried:,} faults that it tried on its own device works"
        verdict = f"{name} {f'was blocked with {others}' if others else 'failed'}: {cause}."
        if opener and opener not in protections:
            return f"{verdict} Only the countermeasure {opener} opens this attack; try `protect=` {opener}."
        return f"{verdict} That does not rule out faults that it did not try."

    def report(self) -> Report:
        statuses = sorted({*self.searched, *self.injected})
        rows = [(status, self.searched.get(status, 0), self.injected.get(status, 0)) for status in statuses]
        sections: list[Section] = [f"The attack: {self.attack.summary.rstrip('.')}."]
        if self.recovered:
            shown = [(name, _shorten(str(value))) for name, value in format_secret(self.recovered).items()]
            sections.append(Table("Recovered" if self.verified else "Recovered, but not verified", shown))
        if self.faults:
            listed = [(str(fault),) for fault in self.faults[:_LISTED]]
            note = f"The first {_LISTED} of {len(self.faults):,}; result.json has all."
            sections.append(
                Table("Faults that work", listed, ("Fault",), note if self.faults[_LISTED:] else "")
            )
        sections += self.dependence.tables() if self.dependence else ()
        if rows:
            sections.append(
                Table("How the faulted executions ended", rows, ("Status", "Own device", "Victim"))
            )
        sections.append(self.experiment.set_up(without=["Bench"]))
        title = f"The fault attack {self.attack.name} on {self.experiment.target.name}"
        return Report(title, self.verdict, sections, CAVEAT)


def _shorten(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:64]}… (see result.json)"
