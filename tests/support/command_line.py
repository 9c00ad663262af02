"""The `sidelab` command, in this process or in one of its own."""

import json
import subprocess
import sys

from click.testing import CliRunner

from sidelab.campaigns.cli import main

PROGRAM = [sys.executable, "-c", "from sidelab.campaigns.cli import main; main()"]


def sidelab(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def sidelab_json(*arguments):
    result = sidelab(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*PROGRAM, *map(str, arguments)], **pipes, **options)
