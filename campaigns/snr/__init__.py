"""Signal-to-noise ratios."""

from sidelab.campaigns.snr.campaign import snr

__all__ = ["snr"]
