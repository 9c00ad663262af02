"""What is found by a walk over a large netlist is found once."""

from dataclasses import replace

from sidelab.lab.netlist.cells import NOT
from sidelab.lab.netlist.derived import cached_by_netlist
from sidelab.lab.netlist.graph import Gate, Netlist, Origin


def test_a_result_is_kept_for_its_netlist_and_options_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("SIDELAB_CACHE", str(tmp_path))
    gates = {net: Gate(NOT, (net - 1,), Origin("")) for net in range(3, 6000)}
    netlist, walks = Netlist(6000, {"a": (2,)}, {}, (), gates, [], [], key="one"), []

    def every(netlist, step):
        walks.append((netlist.key, step))
        return list(netlist.gates)[::step]

    every.__module__ = Netlist.__module__
    kept = cached_by_netlist(every)
    for key, step in [("one", 2), ("one", 3), ("two", 2), ("", 2)] * 2:
        assert kept(replace(netlist, key=key), step) == list(gates)[::step]
    assert walks == [("one", 2), ("one", 3), ("two", 2), ("", 2), ("", 2)]
