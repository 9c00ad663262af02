"""Signal-to-noise ratios."""

from sidelab.campaigns.snr.campaign import finish, snr

__all__ = ["finish", "snr"]
