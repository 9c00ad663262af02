"""A directed fault attack, from the search for a fault to a verified secret."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

from sidelab.campaigns.core.campaign import Campaign
from sidelab.campaigns.core.experiment import Experiment, Options
from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.report import Report, Result, Section, Table, counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.faults.devices import Copy, VictimDevice
from sidelab.campaigns.faults.judging import BEYOND_THE_MODEL, follow_further
from sidelab.campaigns.faults.plan import plan_experiment
from sidelab.campaigns.faults.result import CAVEAT
from sidelab.lab.errors import UsageError
from sidelab.lab.faults.engine import FURTHER_CYCLES, MAX_FOLLOW, check_follow
from sidelab.lab.faults.models import Fault
from sidelab.lab.progress import step
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks.base import find_attack, format_secret
from sidelab.targets.fault_attacks import Device, FaultAttack, Response
from sidelab.targets.fields import Values
from sidelab.targets.registry import load_target
from sidelab.targets.target import Target

_LISTED = 12


@checked
def fault_attack(
    target: str | Target, attack: str, *, follow: int | None = None, **options: Unpack[Options]
) -> "AttackResult":
    """Runs one of a target's directed fault attacks, from the search for a fault to a verified secret.

    The attacker searches a simulated device of their own for faults that work, and injects those into a
    victim, of which they see public values only.

    Parameters
    ----------
    target : str or Target
        A built-in target's name, the path of a description, or a target.
    attack : str
        The attack's name. `list_targets` shows those of each target.
    follow : int, optional
        The cycle up to which the attacker waits for an overdue answer. By default they do not wait at
        first, and try again with a long wait if the attack fails with answers outstanding.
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
    device = load_target(target, options.get("settings"), options.get("protect", ()))
    chosen = _find(device, attack)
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
    return DirectedAttack(experiment, attack, follow).start(options)


@dataclass(frozen=True)
class DirectedAttack(Campaign["AttackResult"]):
    name = "faults"

    experiment: Experiment
    attack: str
    follow: int | None = 0

    def execute(self, run: RunFolder, runner: Runner) -> "AttackResult":
        attack = _find(self.experiment.target, self.attack)
        result = _attempt(self.experiment, attack, self.follow or 0)
        if self.follow is None and result.unknown and not result.verified:
            further = min(MAX_FOLLOW, max(FURTHER_CYCLES, 2 * result.followed))
            return _attempt(self.experiment, attack, further)
        return result


def _find(target: Target, name: str) -> FaultAttack:
    kind = f"fault attack on {target.name} with these settings and protections"
    return find_attack(target.fault_attacks(), name, kind)


class _PublicView(Device):
    def __init__(self, victim: VictimDevice) -> None:
        self.known, self._run = victim.known, victim.run

    def run(self, faults: Sequence[Fault | None], inputs: Values | Sequence[Values]) -> list[Response]:
        return self._run(faults, inputs)


def _attempt(experiment: Experiment, attack: FaultAttack, follow: int) -> "AttackResult":
    given = experiment.given[0] if experiment.given else {}
    fixed = {**attack.victim(experiment.rng("victim"), dict(given)), **given}
    victim = VictimDevice(experiment, attack, fixed, follow)
    own_seed = int(experiment.rng("own device").integers(1 << 53))
    own = Copy(replace(experiment, seed=own_seed), victim.known, follow)
    with step("Searching for a fault that works"):
        found = attack.search(own, own.experiment.rng("search"))
    with step("Attacking the victim"):
        view = _PublicView(victim)
        secret = attack.exploit(view, found, own.experiment.rng("exploit")) if found else None
        verified = secret is not None and bool(attack.verify(secret, view))
    statuses = dict(own.statuses), dict(victim.statuses)
    unseen = own.unknown + victim.unknown, max(own.followed, victim.followed)
    return AttackResult(experiment, attack, found, secret, verified, *statuses, victim.executions, *unseen)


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

    @property
    def blocked(self) -> bool:
        """Whether the attack failed on a protected target."""
        protections = {protection.name for protection in self.experiment.target.protect}
        return not self.verified and bool(protections - {self.attack.opened_by})

    @property
    def verdict(self) -> Verdict:
        tried, injected = sum(self.searched.values()), sum(self.injected.values())
        covered = [
            f"the attack {self.attack.name}, one fault at a time",
            f"{counted(tried, 'fault')} that it chose, in the storage and cycles of its own device",
            f"{counted(injected, 'fault')} in one victim",
        ]
        not_covered = [
            "other attacks, and the faults and inputs that this one does not try",
            *BEYOND_THE_MODEL,
        ]
        return Verdict(self._summary(), self.verified, list(self._doubts()), covered, not_covered)

    def _doubts(self) -> Iterator[Doubt]:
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
        if rows:
            sections.append(
                Table("How the faulted executions ended", rows, ("Status", "Own device", "Victim"))
            )
        sections.append(self.experiment.set_up(without=["Bench"]))
        title = f"The fault attack {self.attack.name} on {self.experiment.target.name}"
        return Report(title, self.verdict, sections, CAVEAT)


def _shorten(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:64]}… (see result.json)"
