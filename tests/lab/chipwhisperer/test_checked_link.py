"""The checksums of `dmr` over the serial line, on a virtual scope."""

import pytest

from sidelab.campaigns.core.experiment import Experiment
from sidelab.campaigns.run import run
from sidelab.lab.bench import open_bench
from sidelab.lab.chipwhisperer.checked_link import CheckedLink
from sidelab.lab.chipwhisperer.links import SocLink
from sidelab.lab.design import Execution, Status
from sidelab.targets.soc import SocTarget

pytestmark = pytest.mark.chipwhisperer


@pytest.mark.parametrize("sends_checksums", [True, False])
def test_a_board_serves_hosts_with_and_without_checksums(monkeypatch, sends_checksums):
    if not sends_checksums:
        monkeypatch.setattr(SocTarget, "link", lambda self: SocLink(self.design.identifier, 32))
    bench = open_bench("virtual-husky", gain=20)
    inputs = [{"key": "00" * 16}] * 2
    results = run("aes", protect=["dmr"], inputs=inputs, bench=bench).results
    assert [(each.status, each.agrees) for each in results] == [(Status.OK, True)] * 2


@pytest.mark.parametrize("damaged", ["l", "g"])
def test_a_damaged_word_is_an_alarm_and_the_next_try_starts_afresh(monkeypatch, damaged):
    experiment = Experiment.plan("aes", {"protect": ["dmr"], "bench": open_bench("virtual-husky", gain=20)})
    ask, finish, pending, statuses = SocLink._ask, CheckedLink.finish, [damaged], []

    def flipping(link, command, data, *more):
        is_hit = command in pending and pending.pop()
        if is_hit == "l":
            data = data[:-1] + bytes([data[-1] ^ 1])
        reply = ask(link, command, data, *more)
        return bytes([reply[0] ^ 1]) + reply[1:] if is_hit == "g" else reply

    def noting(link, *arguments):
        statuses.append((reply := finish(link, *arguments))[0])
        return reply

    monkeypatch.setattr(SocLink, "_ask", flipping)
    monkeypatch.setattr(CheckedLink, "finish", noting)
    (outcome,) = experiment.bench.execute(experiment.target.design, [Execution(0, bytes(32), 16)], 50_000)
    assert statuses[:2] == [Status.ALARM, Status.OK]
    assert outcome.outputs.hex() == "66e94bd4ef8a2c3b884cfa59ca342b2e"
