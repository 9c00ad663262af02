"""Runs a command in a forked process, and disturbs it at one of its steps on the disk.

A step is the opening of a file for writing, a renaming or a new folder. Counting them makes every moment at
which the disk's state can differ repeatable, and forking spares each attempt the imports.
"""

import json
import os
import resource
import signal
import sys
import traceback
import warnings
from dataclasses import dataclass

from support.command_line import sidelab

_SECONDS = 900


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def terminate():
    signal.raise_signal(signal.SIGTERM)


def pause():
    os.kill(os.getpid(), signal.SIGSTOP)


def fill_disk():
    """From now on, no file grows beyond a few bytes. The cause reads `File too large`."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))


@dataclass
class Ended:
    status: int
    message: str = ""
    #: What each step was, such as `os.rename manifest.json`.
    steps: tuple = ()


class Disturbed:
    def __init__(self, arguments, folder, step=None, disturb=None):
        """Calls `disturb` just before the step below `folder` of that number, or the first that starts so."""
        self._pipe, theirs = os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if not self.pid:
            _run(arguments, os.path.realpath(folder), step, disturb, theirs)
        os.close(theirs)

    def wait_until_paused(self):
        assert os.WIFSTOPPED(os.waitpid(self.pid, os.WUNTRACED)[1])

    def ended(self):
        os.kill(self.pid, signal.SIGCONT)
        with os.fdopen(self._pipe) as pipe:
            said = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return Ended(*json.loads(said)) if said else Ended(status)


def _run(arguments, folder, step, disturb, pipe):
    steps = []

    def count(event, details):
        writes = event in ("os.rename", "os.mkdir") or (event == "open" and details[2] & os.O_CREAT)
        if writes and not isinstance(details[0], int) and os.path.realpath(details[0]).startswith(folder):
            steps.append(f"{event} {os.path.basename(details[event == 'os.rename'])}")  # noqa: PTH119
            named = isinstance(step, str) and [each.startswith(step) for each in steps]
            if len(steps) - 1 == step or (named and named[-1] and sum(named) == 1):
                disturb()

    try:
        signal.alarm(_SECONDS)
        sys.addaudithook(count)
        result = sidelab(*arguments)
        said = result.exit_code, result.stderr, steps
    except BaseException:
        said = 70, traceback.format_exc(), steps
    finally:
        with os.fdopen(pipe, "w") as file:
            json.dump(said, file)
        os._exit(0)
