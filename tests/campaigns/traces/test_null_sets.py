"""Sets with no key in them. At one false alarm in 100,000, even the full run allows none."""

import pytest

from support.null_sets import is_sound_and_large, survey


@pytest.mark.parametrize("sets", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_nothing_is_found_in_sets_without_a_key(sets):
    surveyed = list(survey(range(sets)))
    assert not [each for each in surveyed if {"found", "recovered"} & set(each[2].values())]
    answers = [answer for _, kind, found in surveyed if is_sound_and_large(kind) for answer in found.values()]
    assert answers.count("none") >= 0.85 * len(answers) > 0
