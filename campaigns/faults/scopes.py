"""The storage and the gates that a campaign's faults strike."""

from dataclasses import replace

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.faults.options import Choices
from sidelab.lab.errors import UsageError
from sidelab.lab.faults import space
from sidelab.lab.faults.gates import gates_of
from sidelab.lab.faults.goal import parse_goal
from sidelab.lab.faults.models import MODELS, Storage
from sidelab.lab.faults.sabotage import Sabotage
from sidelab.lab.sim.loaded import loaded
from sidelab.targets.target import Target

#: Building faults into a gate takes about 10 kB, so the default scope of a larger core has none.
MAX_DEFAULT_GATES = 250_000


def _applies_to_gates(choices: Choices) -> bool:
    return choices.width == 1 and not MODELS[choices.model].whole_word


def with_default_scope(target: Target, choices: Choices) -> Choices:
    """A user's core has its gates too."""
    scope, design = target.fault_scope(), target.design
    if scope != "all" or not design.circuit.device or not _applies_to_gates(choices):
        return replace(choices, scope=scope)
    if (gates := len(loaded(design).netlist.hardware.gates)) > MAX_DEFAULT_GATES:
        return replace(choices, scope=scope, gates_left_out=gates)
    return replace(choices, scope=f"{scope},{space.LOGIC}" if gates_of(design).everything else scope)


def storage_of(experiment: Experiment, choices: Choices, most: int) -> list[Storage]:
    """`most` is the size of the largest set."""
    design = experiment.target.design
    storage = space.fixed_sites(design, choices.model) or space.in_scope(design, choices.scope)
    if any(each.nets for each in storage) and not _applies_to_gates(choices):
        what = "`width=`" if choices.width > 1 else f"the model {choices.model}"
        raise UsageError(f"{what} covers adjacent stored bits, and the scope {choices.scope!r} has gates")
    # One fault there is enough, so it would hide what is asked.
    if (most > 1 or choices.reach) and not (storage := [each for each in storage if not each.outputs_only]):
        raise UsageError(f"all of the scope {choices.scope!r} lies between the last register and the outputs")
    return storage


def sabotage_of(choices: Choices, storage: list[Storage], saboteurs: int) -> Sabotage:
    goal = parse_goal(choices.reach) if choices.reach else ()
    wires = tuple(each for each in storage if each.nets)
    return Sabotage(wires, choices.model, saboteurs, goal) if wires else Sabotage(goal=goal)
