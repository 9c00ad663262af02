"""The search for the functions of the protection `noise`. See docs/countermeasures.md."""

from sidelab.campaigns.noise.result import NoiseResult
from sidelab.campaigns.noise.search import noise

__all__ = ["NoiseResult", "noise"]
