"""Fault campaigns: random or exhaustive faults, the replay of one, and directed attacks."""

from sidelab.campaigns.faults.attack import AttackResult, fault_attack
from sidelab.campaigns.faults.campaign import faults
from sidelab.campaigns.faults.replay import ReplayResult, replay_fault
from sidelab.campaigns.faults.result import FaultsResult

__all__ = ["AttackResult", "FaultsResult", "ReplayResult", "fault_attack", "faults", "replay_fault"]
