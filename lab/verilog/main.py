"""The front end's process. It runs in a folder that holds the design's files.

It starts twice for each design, so it imports nothing slow: neither NumPy nor `lab.design`.
"""

import gc
import json
import sys
from pathlib import Path
from typing import Any

from sidelab.lab.errors import SidelabError
from sidelab.lab.verilog.elaboration import Elaboration
from sidelab.lab.verilog.lowering import lower
from sidelab.lab.verilog.ports import describe_device
from sidelab.lab.verilog.repairs import repair


def main(job: str, result: str, top: str, device: str, harness: str, *sources: str) -> None:
    outcome: dict[str, Any]
    try:
        design = repair(Elaboration(sources, top))
        outcome = {"answer": describe_device(design, device) if job == "ports" else lower(design, harness)}
    except SidelabError as error:
        outcome = {"refusal": str(error)}
    Path(result).write_text(json.dumps(outcome), encoding="utf-8")


if __name__ == "__main__":
    gc.disable()
    main(*sys.argv[1:])
