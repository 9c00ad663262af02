"""What `dmr` does for `ntt` at n = 1024: the table of docs/faults.md.

python benchmarks/faults_dmr.py
"""

import tempfile

from sidelab.campaigns.faults import faults

#: (implementation, scope, faults with the protection)
CASES = [("sw", None, 30_000), ("sw", "all", 50_000), ("sw-lut", None, 20_000), ("hw", None, 10_000)]


def campaign(impl, scope, count, protect):
    with tempfile.TemporaryDirectory() as folder:
        options = {"settings": {"impl": impl}, "scope": scope, "protect": protect, "seed": 1, "jobs": 1}
        result = faults("ntt", count, folder=folder, **options)
    failures = "{:.3g} ({:.3g} to {:.3g})".format(*result.extrapolated_failures)
    print(impl, scope or "default", protect, result.counts, f"{result.cycles:,.0f} cycles,", failures)
    print(f"    {result.finding}: {result.late} late, {result.unknown} unknown")
    return result


if __name__ == "__main__":
    for impl, scope, count in CASES:
        bare, protected = campaign(impl, scope, 10_000, []), campaign(impl, scope, count, ["dmr"])
        cut = bare.extrapolated_failures.value / protected.extrapolated_failures.high
        detected = f"{protected.detected['SDC']:,} of {protected.counts['SDC']:,} SDCs detected"
        print(f"    {detected}; failures cut at least {cut:.0f}-fold", flush=True)
        print(
            "    escapes:", [(row["name"], row["undetected_sdc"]) for row in protected.values()["registers"]]
        )
