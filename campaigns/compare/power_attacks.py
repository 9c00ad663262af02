"""The attacks on a variant's power traces, each on several keys, and again without noise if it fails."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sidelab.campaigns.compare.cells import (
    Cell,
    Status,
    attacked,
    fell,
    near_miss,
    of_keys,
    over_keys,
    with_and_without_noise,
    worst,
)
from sidelab.campaigns.compare.variant import NOISELESS, Variant
from sidelab.campaigns.core.nested import nested
from sidelab.campaigns.core.report import counted
from sidelab.campaigns.core.verdict import Doubt, Verdict
from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.cpa.models import Models
from sidelab.campaigns.spa import spa
from sidelab.campaigns.spa.victims import scanned_bits
from sidelab.lab.errors import UsageError
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.fields import Role

#: SPA reads no shorter secret, and no loop that is quicker.
_FEWEST_BITS, _BIT_CYCLES = 16, 8


def _on_keys(variant: Variant, attack: Callable[[Variant, int], Cell]) -> Cell:
    """If the first key holds under noise, the others face only the attack without, which is the harder."""

    def on_all(each: Variant) -> Cell:
        return over_keys([attack(each, key) for key in range(each.effort.keys)])

    first = attack(variant, 0)
    if fell(first) or not variant.default_noise:
        return on_all(variant)
    return with_and_without_noise(first, on_all(variant.noiseless), NOISELESS)


def scans_a_secret(variant: Variant) -> bool:
    """Whether an operation with no known loop lasts long enough to go through its secret bit by bit."""
    if variant.target.scalar_loop() or not variant.scalar or not (scanned := variant.target.scanned_secret()):
        return False
    bits = scanned_bits(scanned)
    return bits >= _FEWEST_BITS and variant.cycles >= _BIT_CYCLES * bits


def read_traces(
    variant: Variant, name: str, method: str, after: Cell | None, n: int = 1, **options: Any
) -> Cell:
    """If the reading that this comes `after` failed under noise, it starts without."""
    options.setdefault("keys", variant.effort.spa_keys)

    def attack(each: Variant) -> Cell:
        return _reading(each, name, method, n, **options)

    if after and "only_without_noise" in after and not fell(quiet := attack(variant.noiseless)):
        return with_and_without_noise(None, quiet, NOISELESS)
    if fell(noisy := attack(variant)) or not variant.default_noise:
        return noisy
    return with_and_without_noise(noisy, attack(variant.noiseless), NOISELESS)


def read_adapted(variant: Variant, plain: Cell, thorough: bool) -> Cell:
    """The best of the `plain` reading, of one after the noise functions are subtracted, and of a mean.

    Each is tried only while the key holds. `one_trace` has the best that needs no mean.
    """
    single, effort = plain, variant.effort
    if variant.loop and not _is_decided(single):
        single = worst([read_traces(variant, "spa-subtract", "subtract", plain), plain])
    if _is_decided(single):
        return single | {"one_trace": single}
    keys = effort.averaged_keys if thorough else 1
    averaged = read_traces(variant, "spa-averaged", "auto", plain, effort.averaged, keys=keys)
    if fell(averaged) and single["status"] == Status.HELD:
        # The leak is there, and one trace of a ladder has shown it for one key among dozens.
        text = f"inconclusive: {single['text']}. Yet a mean shows the key, so one trace may for other keys."
        single = single | {"status": Status.INCONCLUSIVE, "text": text, "brief": "inconclusive"}
    both_held = averaged["status"] == single["status"] == Status.HELD
    return (averaged if both_held else worst([single, averaged])) | {"one_trace": single}


def _is_decided(each: Cell) -> bool:
    return each["status"] == Status.BROKEN and not each.get("only_without_noise")


def _reading(variant: Variant, name: str, method: str, n: int, keys: int, **options: Any) -> Cell:
    source = variant.traces.run.path
    found = nested(
        variant.folder / name, variant.runner, spa, source, n=n, keys=keys, method=method, **options
    )
    verdict, verified = Verdict.from_json(found), found["keys_verified"]
    # The other methods that it names are tests of their own here.
    verdict = replace(verdict, not_covered=["SPA with templates"])
    facts: dict[str, Any] = {"run": name, "keys": keys, "keys_broken": verified}
    detail = f" ({of_keys(verified or keys, keys)})"
    if verified:
        facts["few_keys"] = 2 * verified <= keys
    elif verdict.found:
        trials = [trial for trial in found.get("trials", [found]) if trial["bits_total"]]
        best, *_, furthest = sorted(trials * 2, key=lambda trial: trial["edit_distance"])
        left = f"{best['edit_distance']} to {counted(furthest['edit_distance'], 'bit')} misread"
        if "entropy_bits" in best:
            left = f"{best['digits_known']} digits known, {best['entropy_bits']:.0f} bits left"
        detail = f" ({left}; {counted(keys, 'key')})"
    return attacked(verdict, n, "trace", detail, broken=bool(verified), **facts)


def choose_inputs(variant: Variant, name: str) -> Cell:
    def attack(each: Variant, key: int) -> Cell:
        found = each.on_target(name, spa, key, n=each.effort.attack_traces, method=name)
        facts = {"broken": found["verified"], "escalates": True, "run": found["run"]}
        return attacked(Verdict.from_json(found), found["traces"], "trace", **facts)

    return _on_keys(variant, attack)


def correlation_attacks(variant: Variant, order: int) -> list[CorrelationAttack]:
    """At the second order, a masked target without an attack of its own gets the general ones, on pairs."""
    try:
        attacks = Models.of_target(variant.target, None, _attacked_operation(variant), order).tried
    except UsageError:  # None applies.
        return []
    if chosen := [attack for attack in attacks if attack.order == order]:
        return chosen
    return [attack for attack in attacks if attack.movable] if order > 1 and _is_masked(variant) else []


def _attacked_operation(variant: Variant) -> str | None:
    """A target's own attacks name theirs."""
    return None if variant.target.correlation_attacks() else variant.experiment.operation_name


def _is_masked(variant: Variant) -> bool:
    has_masks = any(
        each.shares > 1 or each.role is Role.RANDOM for each in variant.experiment.operation.inputs
    )
    return has_masks or any(protection.randomized for protection in variant.target.protect)


def correlate(variant: Variant, attacks: Sequence[CorrelationAttack], order: int) -> Cell:
    """Tries the attacks in turn, until one succeeds."""
    name = "cpa" if order == 1 else "second-order-cpa"
    # The general models share their traces within one run.
    is_general = not variant.target.correlation_attacks()
    cells = []
    for number, some in enumerate([attacks] if is_general else [[attack] for attack in attacks]):
        run, model = f"{name}-{number + 1}" if number else name, None if is_general else some[0].name
        cells.append(_on_keys(variant, partial(_correlation, run, some, model, order)))
        if _is_decided(cells[-1]):
            break
    return worst(cells)


def _correlation(
    run: str, attacks: Sequence[CorrelationAttack], model: str | None, order: int, variant: Variant, key: int
) -> Cell:
    effort, is_own = variant.effort, attacks[0].order == order
    parts = effort.parts and min(effort.parts, *(attack.parts for attack in attacks))
    limit = variant.cpa_traces and min(variant.cpa_traces, _most_traces(attacks))
    if order > 1 and not variant.default_noise:
        limit = None
    options = {"model": model, "order": 1 if is_own else order, "operation": _attacked_operation(variant)}
    found = variant.on_target(run, cpa, key, n=limit, parts=parts, **options)
    attack = next(attack for attack in attacks if attack.name == found["model"])
    verdict, traces = Verdict.from_json(found), found["traces_to_disclosure"] or found["traces"]
    facts = {"escalates": True, "run": found["run"], "model": attack.name}
    right = f", {found['parts_correct']} of {found['parts_total']} {attack.part_name}s right"
    if found["verified"] or found["parts_correct"] == found["parts_total"] < attack.parts:
        return attacked(verdict, traces, "trace", "" if found["verified"] else right, broken=True, **facts)
    if near := near_miss(found["parts"]):
        reason = f"A right guess ranks {near['right_rank']} of {near['guesses']:,}."
        verdict = replace(verdict, doubts=[*verdict.doubts, Doubt(reason, "Take more traces.")])
    return attacked(verdict, traces, "trace", right, broken=False, **facts)


def _most_traces(attacks: Iterable[CorrelationAttack]) -> int:
    return max(attack.max_traces for attack in attacks)
