"""Tools keep to their limits, and none outlives sidelab."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from sidelab.lab.errors import SidelabError, UsageError
from sidelab.lab.support.tools import Limits, run_tool, run_yosys


def tool_with_child(record, child="pass", then="time.sleep(100)"):
    """As Yosys starts abc. Both processes' numbers go to `record`."""
    code = f"""
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", {child + "; import time; time.sleep(100)"!r}])
with open({f"{record}.new"!r}, "w") as file:
    print(os.getpid(), child.pid, file=file)
os.rename(file.name, {str(record)!r})
{then}"""
    return [sys.executable, "-c", code]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(number):
    try:
        return psutil.Process(int(number)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_all_end(record):
    wait_until(lambda: all(map(has_ended, record.read_text().split())))


def test_the_time_limit():
    with pytest.raises(SidelabError, match=r"Tool .* time limit of 0\.005 minutes; SIDELAB_TOOL_MINUTES"):
        run_tool("Tool", [sys.executable, "-c", "import time; time.sleep(100)"], {}, [], Limits(0.005, 1))


def test_the_memory_limit_counts_children(tmp_path):
    command = tool_with_child(tmp_path / "record", "held = b'x' * (150 << 20)")
    with pytest.raises(SidelabError, match=r"Tool .* memory limit of 0\.1 GiB; SIDELAB_TOOL_GIB"):
        run_tool("Tool", command, {}, [], Limits(1, 0.1))
    assert_all_end(tmp_path / "record")


def test_the_environment_sets_the_limits_of_yosys(monkeypatch):
    endless = {"a.v": "module a; integer i; initial for (i = 0; i < 1; i = i) begin end endmodule"}
    monkeypatch.setenv("SIDELAB_TOOL_MINUTES", "0.005")
    with pytest.raises(SidelabError, match="Yosys was stopped at its time limit"):
        run_yosys("read_verilog a.v", endless, [])
    monkeypatch.setenv("SIDELAB_TOOL_GIB", "8G")
    with pytest.raises(UsageError, match="SIDELAB_TOOL_GIB must be a number above 0, not '8G'"):
        run_yosys("read_verilog a.v", endless, [])


def test_a_tool_that_ends_leaves_no_child(tmp_path):
    assert run_tool("Tool", tool_with_child(tmp_path / "record", then=""), {}, []) == []
    assert_all_end(tmp_path / "record")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_tools_end_with_their_parent(ending, tmp_path):
    command = tool_with_child(record := tmp_path / "record")
    # A shell starts its background jobs with SIGINT ignored.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += f"from sidelab.lab.support.tools import run_tool; run_tool('Tool', {command!r}, {{}}, [])"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as parent:
        wait_until(record.exists)
        parent.send_signal(ending)
        assert_all_end(record)


def test_a_missing_tool_is_named():
    with pytest.raises(SidelabError, match=r"Tool could not be run: .*no-such-tool"):
        run_tool("Tool", ["./no-such-tool"], {}, [])
