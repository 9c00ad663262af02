"""Correlation power analysis, on a target or on traces that exist."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Unpack

from sidelab.campaigns.core.keywords import checked
from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.cpa.acquisition import Acquisition, ModelAnalysis, select_window, with_one_key
from sidelab.campaigns.cpa.evidence import reporting_errors
from sidelab.campaigns.cpa.models import Model, ModelChoice, Models
from sidelab.campaigns.cpa.result import RecoveryResult
from sidelab.campaigns.cpa.scoring import Recovery, best_result, until_captured_success, until_success
from sidelab.campaigns.traces.pairing import doubt_pairing
from sidelab.campaigns.traces.recording import AnalysisOptions, Recording, Source
from sidelab.lab.runs.folder import RunFolder
from sidelab.lab.runs.runner import Runner
from sidelab.targets.attacks import CorrelationAttack
from sidelab.targets.registry import is_target

#: These are enough to see whether the known values belong to other rows.
_PAIRED_SUBKEYS = 2


@checked
def cpa(
    source: Source,
    n: int | None = None,
    *,
    model: Model = None,
    parts: int | None = None,
    hypotheses: int | None = None,
    **options: Unpack[AnalysisOptions],
) -> RecoveryResult:
    """Recovers a key by correlation power analysis. On a target, it captures traces until the key verifies.

    Parameters
    ----------
    source : str, Path, Target, TraceSet or array
        A target, a run folder, a trace file, or traces × samples.
    n : int, optional
        The most traces to use.
    model : str, CorrelationAttack or function, optional
        One of the target's attacks or an AES model by its name, an attack object, or a leakage model
        ``model(data, guess, index)``. That gets the public values by name (traces × bytes), all key
        hypotheses as a column and the index of a subkey, and returns hypotheses × traces. By default,
        all attacks that apply are tried until one gives the key.
    parts : int, optional
        Attack only the first so many subkeys. A function has one for each byte of the known value,
        unless this says otherwise.
    hypotheses : int, default 256
        The key hypotheses of each subkey, if `model` is a function.
    **options
        A target's options (`settings`, `protect`, `operation`, `inputs`, `window`, `bench`, `seed`, `jobs`,
        `folder`; docs/runs.md), a file's (`data`, `labels`, `channel`; docs/trace-files.md), and `align`,
        `warp` and `filters` (docs/leakage.md).

    Returns
    -------
    RecoveryResult
        With `key`, `verified`, `traces_to_disclosure`, each subkey's `findings`, `verdict` and `report()`.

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
    if is_target(source):
        return CpaOnTarget.plan(source, choice, n, options).start(options)
    return CpaOnTraces.plan(Recording.open(source, n, options), choice).start(options)


class CpaOnTarget(Acquisition[RecoveryResult]):
    name, takes_field = "cpa", False

    def execute(self, run: RunFolder, runner: Runner) -> RecoveryResult:
        models = self.models()
        trials = len(models.tried)

        def attempts(attack: CorrelationAttack) -> Iterator[Recovery]:
            plan = self.with_attack(attack)
            return until_captured_success(plan, run, runner, partial(_attempt, attack, plan.parts), trials)

        return best_result(models, attempts)


class CpaOnTraces(ModelAnalysis[RecoveryResult]):
    name = "cpa"

    def analyse(self, runner: Runner) -> RecoveryResult:
        models, recording = Models.of_recording(self.recording, self.attack), with_one_key(self.recording)
        trials, parts = len(models.tried), self.count_subkeys

        def attempts(attack: CorrelationAttack) -> Iterator[Recovery]:
            return until_success([recording], partial(_attempt, attack, parts(attack)), trials)

        @reporting_errors()
        def leaks(paired: Recording) -> bool:
            tried = (_attempt(attack, min(_PAIRED_SUBKEYS, parts(attack)), paired) for attack in models.tried)
            return any(found.significant for attempt in tried for found in attempt.judgement.findings)

        result = best_result(models, attempts)
        if result.finding is not Finding.NONE:
            return result
        return replace(result, scope=result.scope + doubt_pairing(recording, leaks))


def _attempt(attack: CorrelationAttack, parts: int, recording: Recording) -> Recovery:
    return Recovery.run(attack, parts, select_window(recording, attack))
