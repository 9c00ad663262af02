"""How often each analysis finds something in traces that hold no key.

python benchmarks/null_sets.py [SETS] [--slower]

With --slower: the second order, regression, mutual information and classifiers.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.null_sets import analyses, is_sound_and_large, slower_analyses, survey, tally

ANSWERS = "recovered", "found", "inconclusive", "none", "refused"


def main(sets: int, slower: bool) -> int:
    surveyed = list(survey(range(sets), slower_analyses if slower else analyses))
    sound = [each for each in surveyed if is_sound_and_large(each[1])]
    for title, chosen in ("sets", surveyed), ("of them with 2,000 traces or more, and only noise", sound):
        print(f"\n{len(chosen):,} {title}\n\n| Analysis | {' | '.join(ANSWERS)} |\n{'|---' * 6}|")
        for name, counts in tally(chosen).items():
            print(f"| {name} | {' | '.join(str(counts[answer]) for answer in ANSWERS)} |")
    alarms = [
        f"{name}: seed {seed}, {description}"
        for seed, description, findings in surveyed
        for name, finding in findings.items()
        if finding in ANSWERS[:2]
    ]
    print("", *alarms, f"{time.process_time():.0f} s of CPU time", sep="\n")
    return len(alarms)


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:] if each != "--slower"]
    sys.exit(main(numbers[0] if numbers else 1000, "--slower" in sys.argv) > 0)
