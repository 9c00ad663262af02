"""Checks that outputs, joined if they have shares, do not change with the masks."""

from dataclasses import replace

import numpy as np

from sidelab.campaigns.core.input_source import InputSource
from sidelab.lab.batches import Outcomes
from sidelab.lab.bench import open_bench
from sidelab.lab.design import Status
from sidelab.lab.errors import SidelabError
from sidelab.targets.fields import field_columns

#: Together they fill one narrow pass of the simulator.
_INPUTS, _MASKINGS = 16, 8


def refuse_wrong_sharing(source: InputSource) -> None:
    """Under a wrong sharing the design works on other secrets than the groups have, and leaks none."""
    operation, design = source.operation, source.target.design
    masked = replace(source, generator=True).executions(range(_INPUTS * _MASKINGS))
    executions = replace(masked, inputs=masked.inputs[:_INPUTS].repeat(_MASKINGS, axis=0))
    ended = Outcomes.of(open_bench().execute(design, executions, operation.max_cycles), source.output_bytes)
    normal = (ended.statuses == Status.OK.encode()).reshape(_INPUTS, _MASKINGS)
    columns = field_columns(operation.outputs, ended.outputs)
    for field in (field for field in operation.outputs if field.deterministic):
        joined = columns[field.name].reshape(_INPUTS, _MASKINGS, -1)
        if any(len(np.unique(each[kept], axis=0)) > 1 for each, kept in zip(joined, normal, strict=True)):
            what = (
                f"the shares of the output {field.name} join to a value that changes"
                if field.shares > 1
                else f"the output {field.name} has no shares and changes"
            )
            raise SidelabError(
                f"{what} with the masks alone, so the sharing is declared wrongly. Check shares, modulus, "
                "signed and interleaved, of the inputs too, and when the output is read. If it is meant "
                "to be random, give it random = true"
            )
