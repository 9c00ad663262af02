"""Proofs on random gadgets, against brute force."""

import random
from collections import Counter

import pytest

from sidelab.campaigns.core.groups import Groups
from sidelab.campaigns.locate.proving import make_prover
from sidelab.lab.sim.loaded import loaded
from support.probing_oracle import leaks, simulate
from support.random_gadgets import random_gadget


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 60), marks=pytest.mark.slow)], ids=str)
def test_any_set_of_nets_is_decided_as_by_brute_force(seeds, tmp_path):
    decided = Counter()
    for seed in seeds:
        gadget, rng = random_gadget(seed, 1 + seed % 2), random.Random(seed)
        groups = Groups.plan(gadget.write(tmp_path), None, {"seed": seed})
        declared = loaded(groups.experiment.target.design).netlist.declared
        read = sorted({*gadget.nets, *(net for _, *operands in gadget.nets.values() for net in operands)})
        observations = [(name, cycle) for name in read for cycle in range(-1, gadget.cycles)]
        views = [rng.sample(observations, rng.randint(1, min(20, len(observations)))) for _ in range(300)]
        decisions = make_prover(groups).decide([(declared[n][0], c) for n, c in view] for view in views)
        histories = [simulate(gadget, public) for public in (0, 1)]
        for view, decision in zip(views, decisions, strict=True):
            assert decision.secure == (not any(leaks(each, view) for each in histories)), (seed, view)
            decided[decision[:2]] += 1
    assert len(decided) == 4
