"""Sets of traces with no key in them, and what each analysis says of them."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from sidelab.campaigns.cpa import cpa
from sidelab.campaigns.snr import snr
from sidelab.campaigns.template import template
from sidelab.campaigns.tvla import tvla
from sidelab.lab.errors import SidelabError
from sidelab.targets.predictions import hamming_weight
from support.trace_sets import InMemory, blocks, ciphertexts

NOISES = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "uniform": lambda rng, shape: rng.uniform(-2, 2, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "coins": lambda rng, shape: rng.integers(2, size=shape),
    "rare": lambda rng, shape: rng.random(shape) < 0.02,
    "coarse": lambda rng, shape: np.rint(rng.normal(0, 0.6, shape)),
    "drifting": lambda rng, shape: rng.normal(size=shape) + rng.normal(0, 0.1, (shape[0], 1)).cumsum(axis=0),
}
#: What the samples hold of public bytes.
LEAKS = {
    "weight": lambda rng, texts: hamming_weight(texts),
    "value": lambda rng, texts: texts / 64,
    "distance": lambda rng, texts: hamming_weight(texts ^ np.roll(texts, -4, axis=1)),
    "square": lambda rng, texts: hamming_weight(texts) ** 2 / 8,
    "table": lambda rng, texts: rng.normal(size=256)[texts],
}
FAULTS = "listed again", "each doubled", "resampled", "blank rows", "spikes"
SAMPLES = 16


def null_set(seed):
    """The traces, and a description. Groups, labels and the key are drawn without regard to the samples."""
    rng = np.random.default_rng(seed)
    count, noise = int(np.exp(rng.uniform(np.log(4), np.log(10_001)))), rng.choice(list(NOISES))
    leak, fault = (rng.choice(list(kinds)) if rng.random() < 0.4 else None for kinds in (LEAKS, FAULTS))
    rows = np.arange(count)
    if fault == "listed again":
        rows %= max(2, count // rng.integers(2, 5))
    elif fault == "each doubled":
        rows //= rng.integers(2, 5)
    elif fault == "resampled":
        rows = rng.integers(count, size=count)

    key, plaintext = blocks(rng, 1)[0], blocks(rng, count)
    if rng.random() < 0.2:
        plaintext = plaintext % 26 + ord("a")
    known = {"plaintext": plaintext, "ciphertext": ciphertexts(plaintext, key)}
    traces = NOISES[noise](rng, (count, SAMPLES)).astype(np.float32)
    if leak:
        traces += rng.choice([0.3, 1, 5]) * LEAKS[leak](rng, known[rng.choice(list(known))])
    if rng.random() < 0.5:
        del known["ciphertext"]
    known["group"] = (rng.random(count) < rng.choice([0.5, 0.5, 0.1])).astype(np.uint8)
    known["label"] = rng.integers(rng.choice([2, 9, 256]), size=count)
    traces, known = traces[rows], {name: values[rows] for name, values in known.items()}
    if fault == "blank rows":
        traces += 50
        blank = rng.random(count) < rng.choice([0.02, 0.5])
        for values in traces, *known.values():
            values[blank] = 0
    elif fault == "spikes":
        traces[rng.integers(count, size=3), rng.integers(SAMPLES, size=3)] += 1000
    description = {
        "count": count,
        "noise": str(noise),
        "leak": leak and str(leak),
        "fault": fault and str(fault),
    }
    return traces, known, key, description


def analyses(traces, known, key):
    plain, keyed = InMemory(traces, **known), InMemory(traces, key=key, **known)
    return {
        "cpa": lambda: cpa(plain),
        "cpa, key stored": lambda: cpa(keyed, model="aes-sbox"),
        "tvla, order 1": lambda: tvla(plain),
        "tvla, order 2": lambda: tvla(plain, order=2),
        "tvla, order 3": lambda: tvla(plain, order=3),
        "tvla, multivariate": lambda: tvla(plain, multivariate=True),
        "snr, labels": lambda: snr(plain),
        "snr, model": lambda: snr(keyed, model="aes-sbox"),
        "template, labels": lambda: template(plain),
        "template, model": lambda: template(keyed, model="aes-sbox"),
    }


def slower_analyses(traces, known, key):
    """On four bytes, which a flaw would "recover" sooner than sixteen."""
    plain, keyed = InMemory(traces, **known), InMemory(traces, key=key, **known)
    first = {"model": "aes-sbox", "parts": 4}
    return {
        "cpa, order 2": lambda: cpa(plain, order=2, **first),
        "cpa, order 2, key stored": lambda: cpa(keyed, order=2, **first),
        "cpa, regression": lambda: cpa(plain, distinguisher="regression", **first),
        "cpa, mutual information": lambda: cpa(plain, distinguisher="mutual-information", **first),
        "template, mlp, labels": lambda: template(plain, classifier="mlp(max_iter=20)"),
        "template, naive-bayes, model": lambda: template(keyed, classifier="naive-bayes", **first),
    }


@contextmanager
def unsaved():
    """Run folders and their reports take longer than these analyses."""
    with (
        patch("sidelab.campaigns.traces.recording.RunFolder"),
        patch("sidelab.campaigns.core.report.Result.saved_in", lambda result, run: result),
    ):
        yield


def survey(seeds, analyses=analyses):
    """Yields each set's seed and description, with each analysis's finding, or `refused`."""
    with unsaved():
        for seed in seeds:
            *contents, description = null_set(seed)
            findings = {}
            for name, analyse in analyses(*contents).items():
                try:
                    result = analyse()
                except SidelabError:
                    findings[name] = "refused"
                else:
                    findings[name] = (
                        "recovered" if getattr(result, "succeeded", False) else str(result.finding)
                    )
            yield seed, description, findings


def is_sound_and_large(description):
    return description["count"] >= 2000 and not description["fault"] and not description["leak"]


def tally(surveyed):
    """For each analysis, how often it gave each answer."""
    counts = {}
    for _, _, findings in surveyed:
        for name, finding in findings.items():
            counts.setdefault(name, Counter())[finding] += 1
    return counts
