"""The frame of a directed attack, on a square-and-multiply. Each target tests its own attacks."""

from dataclasses import replace

import pytest

from sidelab.campaigns.core.verdict import Finding
from sidelab.campaigns.faults import fault_attack
from sidelab.lab.design import Status
from sidelab.lab.errors import UsageError
from sidelab.lab.faults.models import Fault
from sidelab.targets.fault_attacks import FaultAttack
from sidelab.targets.target import Protection
from support.software import SoftwareTarget

REGISTER_FILE = "cpu.RegFilePlugin_regFile"
BASE = {"base": 3}


class Truncate(FaultAttack):
    """Zeroing the exponent in round i leaves base ** (exponent mod 2**i), which gives a bit at a time."""

    name, summary, operation = "truncate", "ends the loop early", "power"
    bits = 12

    def victim(self, rng, given):
        return {"exponent": int(rng.integers(1 << self.bits - 1, 1 << self.bits))}

    def search(self, own, rng):
        inputs = {"exponent": 0b1111, **BASE}
        (registers,) = own.storage("register-file")
        tried = [
            Fault(cycle, registers.name, word=word, model="zero", phase="multiply", visit=2)
            for word in range(32)
            for cycle in range(4)
        ]
        responses = zip(tried, own.run(tried, inputs), strict=True)
        working = {f.word: f for f, response in responses if response.outputs.get("result") in (3**3, 3**7)}
        return list(working.values())

    def exploit(self, victim, faults, rng):
        (whole,) = victim.run([None], BASE)
        rounds = [
            replace(fault, cycle=cycle, phase=None) for fault in faults for cycle in range(whole.cycles)
        ]
        results = {response.outputs.get("result") for response in victim.run(rounds, BASE)}
        exponent = 0
        for bit in range(self.bits):
            exponent |= (pow(3, exponent | 1 << bit, 1 << 32) in results) << bit
        return {"exponent": exponent}

    def verify(self, secret, victim):
        return victim.run([None], BASE)[0].outputs["result"] == pow(3, secret["exponent"], 1 << 32)


def run(attack, folder, protect=(), **options):
    class Attacked(SoftwareTarget):
        protections = (Protection("fresh", "changes nothing", lambda recipe: recipe, randomized=True),)

        def fault_attacks(self):
            return (attack,)

    return fault_attack(Attacked(protect=protect), attack.name, seed=1, folder=folder, **options)


def test_an_attack_goes_from_a_search_to_a_verified_secret(tmp_path):
    result = run(Truncate(), tmp_path, inputs=[{"exponent": "a5d"}])
    values = result.to_json()
    assert (values["recovered"], values["verified"], values["blocked"]) == ({"exponent": "a5d"}, True, False)
    assert values["searched"] == 128 and 0 < values["injected"] < values["executions"]
    assert result.finding is Finding.FOUND


def test_the_report_names_a_protection_that_opens_the_attack(tmp_path):
    class Opened(Truncate):
        opened_by = "fresh"

        def search(self, own, rng):
            return [Fault(0, model="skip")] * len(own.experiment.target.protect)

        def exploit(self, victim, faults, rng):
            return {"exponent": 5}

    options = {"inputs": [{"exponent": "5"}]}
    assert "try `protect=` fresh" in run(Opened(), tmp_path / "bare", **options).report().verdict
    assert "fresh itself opens" in run(Opened(), tmp_path / "opened", ["fresh"], **options).report().verdict


def test_a_wrong_secret_is_not_verified(tmp_path):
    class Guess(Truncate):
        def exploit(self, victim, faults, rng):
            return {"exponent": 5}

    result = run(Guess(), tmp_path)
    assert not result.verified and not result.blocked and result.finding is Finding.INCONCLUSIVE


def test_an_attack_without_a_working_fault_never_touches_the_victim(tmp_path):
    class Fruitless(Truncate):
        def search(self, own, rng):
            return []

    result = run(Fruitless(), tmp_path, protect=["fresh"])
    assert result.blocked and result.executions == 0 and result.recovered is None
    assert result.finding is Finding.INCONCLUSIVE and "No fault was injected" in str(result.verdict)


def test_a_failed_attack_passes_only_if_it_saw_how_its_faults_end(tmp_path):
    class Harmless(Truncate):
        def search(self, own, rng):
            own.run([Fault(10, "cpu.CsrPlugin_mtval"), Fault(100, "cpu.dataCache_1.loader_valid")], BASE)
            return []

    class Looping(Truncate):
        """A stuck bit in the exponent keeps the loop going."""

        def search(self, own, rng):
            tried = [Fault(0, REGISTER_FILE, 31, word, "stuck-1", phase="square") for word in range(10, 16)]
            self.hangs = sum(each.status is Status.HANG for each in own.run(tried, {"exponent": 1, **BASE}))
            return []

    passed = run(Harmless(), tmp_path / "harmless").to_json()
    assert passed["finding"] == "none" and "faults in gates" in " ".join(passed["not_covered"])
    impatient = run(attack := Looping(), tmp_path / "impatient", follow=0)
    assert impatient.finding is Finding.INCONCLUSIVE and impatient.unknown == attack.hangs > 0
    assert run(attack, tmp_path / "patient").finding is Finding.NONE


def test_the_victim_shows_and_takes_only_public_values(tmp_path):
    class Nosy(Truncate):
        def exploit(self, victim, faults, rng):
            assert victim.known == {} and not hasattr(victim, "watch")
            victim.run([None], {"exponent": 1})

    with pytest.raises(UsageError, match="cannot choose the victim's exponent"):
        run(Nosy(), tmp_path)


@pytest.mark.parametrize(("protect", "distinct"), [((), 1), (("fresh",), 3)])
def test_a_randomized_victim_never_repeats_an_execution(protect, distinct, tmp_path):
    class Repeat(Truncate):
        def exploit(self, victim, faults, rng):
            self.results = {response.outputs["result"] for response in victim.run([None] * 3, {})}

    run(attack := Repeat(), tmp_path, protect=protect)
    assert len(attack.results) == distinct


def test_the_own_device_shows_signals_phases_and_functions(tmp_path):
    class Look(Truncate):
        def search(self, own, rng):
            inputs = {"exponent": 0b101, **BASE}
            profile = own.profile(inputs)
            assert (profile.response.status, profile.response.outputs) == (Status.OK, {"result": 243})
            assert [len(profile.phases[name]) for name in ("square", "multiply")] == [2, 2]
            visit = profile.phases["multiply"][0]
            around = range(visit.start - 1, visit.stop + 1)
            assert own.watch(inputs, "control_phase", around).tolist() == [1, *[2] * len(visit), 1]
            assert own.watch(inputs, REGISTER_FILE, visit, 2).min() > 0x1000_0000
            assert "op_power" in own.functions(inputs, visit)
            with pytest.raises(UsageError, match="does not store"):
                own.run([Fault(0, REGISTER_FILE, word=32)], inputs)
            return [Fault(0, model="skip")]

        def exploit(self, victim, faults, rng):
            self.looked = True

    run(attack := Look(), tmp_path)
    assert attack.looked
