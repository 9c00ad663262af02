"""Sets with no key in them. At one false alarm in 100,000, even the full run allows none."""

import pytest

from support.null_sets import analyses, is_sound_and_large, slower_analyses, survey


@pytest.mark.parametrize(
    ("sets", "chosen"),
    [
        (range(24), analyses),
        (range(8, 11), slower_analyses),
        pytest.param(range(1000), analyses, marks=pytest.mark.slow),
        pytest.param(range(150), slower_analyses, marks=pytest.mark.slow),
    ],
)
def test_nothing_is_found_in_sets_without_a_key(sets, chosen):
    surveyed = list(survey(sets, chosen))
    assert not [each for each in surveyed if {"found", "recovered"} & set(each[2].values())]
    answers = [answer for _, kind, found in surveyed if is_sound_and_large(kind) for answer in found.values()]
    assert answers.count("none") >= 0.85 * len(answers) > 0
