"""`tvla` has groups for every operation of every built-in target."""

import numpy as np
import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.core.groups import Groups
from sidelab.targets.registry import BUILT_IN, load_target


@pytest.mark.parametrize("name", BUILT_IN)
def test_only_the_random_group_varies_what_a_contrast_is_about(name):
    target = load_target(name)
    for operation in target.operations:
        assert target.contrasts(operation) or not operation.inputs
        for contrast in target.contrasts(operation):
            groups = Groups.of(
                Experiment.plan(target, {"operation": operation.name, "seed": 1}), contrast.name
            )
            batch = range(10)
            in_random = groups.groups(batch) == 1
            assert 1 < in_random.sum() < 9
            columns = groups.free.columns(batch, groups.chosen(batch))

            def varying(rows, columns=columns):
                return {field for field, column in columns.items() if np.ptp(column[rows], axis=0).any()}

            assert varying(~in_random) < varying(in_random), (operation.name, contrast.name)
