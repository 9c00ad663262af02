"""Correlation power analysis, on a target or on traces that exist."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.cpa.acquisition import Acquisition, ModelAnalysis, select_window, with_one_key
from sidelab.campaigns.cpa.attempts import best_result, until_captured_success, until_success
from sidelab.campaigns.cpa.evidence import distinguisher_for, reporting_errors
from sidelab.campaigns.cpa.models import Effort, Model, ModelChoice, Models
from sidelab.campaigns.cpa.result import RecoveryResult
from sidelab.campaigns.cpa.scoring import Recovery
from sidelab.campaigns.traces.pairing import doubt_pairing
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording, Source
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.registry import is_target

#: These are enough to see whether the known values belong to other rows.
_PAIRED_SUBKEYS = 2
#: At the second order a capture starts with so many times the traces, and its first attack may take so many.
_MASKED_START, _MASKED_LIMIT = 4, 8


@checked
def cpa(
    source: Source,
    n: int | None = None,
    *,
    model: Model = None,
    parts: int | None = None,
    hypotheses: int | None = None,
    distinguisher: str = "correlation",
    order: int = 1,
    candidates: int | None = None,
    orderings: int | None = None,
    **options: Unpack[AnalysisOptions],
) -> RecoveryResult:
    """Recovers a key by correlation power analysis. On a target, it captures traces until the key verifies.

    Parameters
    ----------
    source : str, Path, Target, TraceSet or array
        A target, a run folder, a trace file, or traces × samples.
    n : int, optional
        The most traces to use.
    model : str, Path, CorrelationAttack or function, optional
        One of the target's attacks or a model of AES or DES by its name, an attack object, a leakage model
        ``model(data, guess, index)``, or a ``.py`` file that defines one. It gets the public values by name
        (traces × bytes), all key hypotheses as a column and the index of a subkey, and returns hypotheses ×
        traces. With a parameter `earlier` it also gets the subkeys before. By default, all attacks that
        apply are tried until one gives the key.
    parts : int, optional
        Attack only the first so many subkeys. A function has one for each byte of the known value,
        unless this says otherwise.
    hypotheses : int, default 256
        The key hypotheses of each subkey, if `model` is a function.
    distinguisher : str, default "correlation"
        Or "regression" or "mutual-information".
    order : int, default 1
        With 2, pairs of samples are searched and combined too, against masking.
    candidates : int, optional
        The most keys to try in order of likelihood, if the best guess does not verify; by default 2**24.
    orderings : int, optional
        How often to repeat the whole attack on reordered traces, for `curves`. By default it is repeated
        at the points of interest alone; with 0, never.
    **options
        A target's options (`settings`, `protect`, `operation`, `inputs`, `window`, `bench`, `seed`, `jobs`,
        `folder`; docs/runs.md), a file's (`data`, `labels`, `channel`; docs/trace-files.md), and `align`,
        `warp` and `filters` (docs/leakage.md).

    Returns
    -------
    RecoveryResult
        With `key`, `verified`, `traces_to_disclosure`, each subkey's `findings` and `scores`,
        `round_keys`, `curves`, `verdict` and `report()`.

    Raises
    ------
    UsageError
        If no model applies, or a function fails or returns the wrong shape.

    Examples
    --------
    >>> import numpy as np
    >>> import sidelab as sl
    >>> from sidelab.analysis.models import hamming_weight
    >>> rng = np.random.default_rng(1)
    >>> sbox, plaintext = rng.permutation(256), rng.integers(256, size=(500, 2))
    >>> traces = hamming_weight(sbox[plaintext ^ [0x2B, 0x7E]]) + rng.normal(size=(500, 2))
    >>> def sbox_output(data, guess, index):
    ...     return hamming_weight(sbox[data["plaintext"][:, index] ^ guess])
    >>> sl.cpa(traces, data={"plaintext": plaintext}, model=sbox_output).key
    '2b7e'
    """
    choice = ModelChoice(model, parts, hypotheses)
    distinguisher_for(distinguisher, order)
    more = {"distinguisher": distinguisher, "order": order, "effort": Effort(candidates, orderings)}
    if is_target(source):
        plan = CpaOnTarget.plan(source, choice, n, options, **more)
        searches = plan.searched_order(plan.attack) > 1
        return replace(plan, count=plan.count * (_MASKED_LIMIT if searches and n is None else 1)).start(
            options
        )
    return CpaOnTraces.plan(Recording.open(source, n, options), choice, **more).start(options)


@dataclass(frozen=True, kw_only=True)
class _Method:
    distinguisher: str = "correlation"
    order: int = 1

    def searched_order(self, attack: CorrelationAttack | None) -> int:
        return 1 if attack and attack.order > 1 else self.order

    def attempt(
        self, attack: CorrelationAttack, parts: int, recording: Recording, limit: int = 0
    ) -> Recovery:
        """`limit` is the count of traces that a capture may still grow to."""
        new = distinguisher_for(
            self.distinguisher, self.searched_order(attack), final=2 * recording.count > limit
        )
        return Recovery.run(attack, parts, select_window(recording, attack), new)


@dataclass(frozen=True)
class CpaOnTarget(Acquisition[RecoveryResult], _Method):
    name, takes_field = "cpa", False

    @property
    def first_traces(self) -> int:
        return super().first_traces * (_MASKED_START if self.searched_order(self.attack) > 1 else 1)

    def execute(self, run: RunFolder, runner: Runner) -> RecoveryResult:
        models = self.models(self.order)
        shares = models.shares()

        def attempts(attack: CorrelationAttack) -> Iterator[Recovery]:
            plan = self.with_attack(attack)
            return until_captured_success(
                plan,
                run,
                runner,
                partial(self.attempt, attack, plan.parts, limit=plan.count),
                shares[id(attack)],
            )

        return best_result(models, attempts, effort=self.effort)


@dataclass(frozen=True)
class CpaOnTraces(ModelAnalysis[RecoveryResult], _Method):
    name = "cpa"

    def analyse(self, runner: Runner) -> RecoveryResult:
        models = Models.of_recording(
            self.recording, self.attack, parts=self.parts, blind=True, order=self.order
        )
        recording, shares, parts = with_one_key(self.recording), models.shares(), self.count_subkeys

        def attempts(attack: CorrelationAttack) -> Iterator[Recovery]:
            attempt = partial(self.attempt, attack, parts(attack))
            return until_success([recording], attempt, shares[id(attack)], effort=self.effort)

        @reporting_errors()
        def leaks(paired: Recording) -> bool:
            tried = (self.attempt(each, min(_PAIRED_SUBKEYS, parts(each)), paired) for each in models.tried)
            return any(found.significant for attempt in tried for found in attempt.judgement.findings)

        result = best_result(models, attempts, effort=self.effort)
        if result.finding is not Finding.NONE:
            return result
        return replace(result, scope=result.scope + doubt_pairing(recording, leaks))
