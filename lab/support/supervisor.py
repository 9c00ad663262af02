"""Runs a tool, and ends it with all its children when it passes a limit or when sidelab is gone.

This is a script: `supervisor.py SECONDS BYTES LOG COMMAND...`. It prints the tool's exit status, or `time`
or `memory`. It knows that sidelab is gone, even by SIGKILL, when its standard input closes.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import BinaryIO

_POLL_SECONDS = 0.2


def supervise(seconds: float, most_bytes: float, log: BinaryIO, command: list[str]) -> int | str:
    tool = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    deadline, ended = time.monotonic() + seconds, threading.Event()

    def await_tool() -> None:
        tool.wait()
        ended.set()

    def await_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        end_all()

    for waiting in (await_tool, await_parent):
        threading.Thread(target=waiting, daemon=True).start()
    while not ended.wait(_POLL_SECONDS):
        if time.monotonic() > deadline:
            return "time"
        # The messages count, since they may be read into memory.
        if _resident_bytes() + os.fstat(log.fileno()).st_size > most_bytes:
            return "memory"
    return tool.returncode


def _resident_bytes() -> int:
    """Not a limit on the address space, of which WebAssembly reserves gigabytes that it never uses."""
    import psutil  # many tools have ended before it is needed

    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def end_all() -> None:
    """Ends this process too. It leads a process group, which also holds the tool's orphans."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(os.getpid())], capture_output=True)
    else:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    try:
        with open(sys.argv[3], "wb") as messages:  # noqa: PTH123
            print(supervise(float(sys.argv[1]), float(sys.argv[2]), messages, sys.argv[4:]), flush=True)
    except OSError as error:
        print(error, flush=True)
    finally:
        end_all()
