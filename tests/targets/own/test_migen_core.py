"""Steps drive the ports of a Migen module."""

from typing import ClassVar

from litex.soc.interconnect import wishbone
from migen import If, Module, Signal

from sidelab.campaigns.run import run
from sidelab.targets.own import CoreTarget


class Adder(Module):
    def __init__(self):
        self.bus = bus = wishbone.Interface(data_width=32, adr_width=4)
        # It has the name of a field, and is no port.
        self.key = Signal(32)
        self.go, self.done = Signal(), Signal()
        self.comb += bus.dat_r.eq(self.key)
        self.sync += [
            bus.ack.eq(bus.cyc & bus.stb & ~bus.ack),
            self.done.eq(self.go),
            If(bus.cyc & bus.stb & bus.we, self.key.eq(bus.dat_w)).Elif(self.go, self.key.eq(self.key + 1)),
        ]


class OnABus(CoreTarget):
    name = "adder"
    core: ClassVar = {"clock": "sys_clk", "reset": "sys_rst"}
    interfaces: ClassVar = {"bus": {"type": "wishbone", "prefix": "bus_"}}
    fields: ClassVar = {"key": {"role": "secret", "bits": 32}, "sum": {"role": "output", "bits": 32}}
    programs: ClassVar = {
        "run": [{"write": "key", "at": 0}, {"pulse": "go"}, {"wait": "done"}, {"read": "sum", "at": 0}]
    }

    def gateware(self):
        return Adder()


def test_a_bus_and_the_ports_of_steps_become_ports():
    assert run(OnABus(), inputs=[{"key": "12345678"}]).results[0].outputs == {"sum": 0x12345679}
