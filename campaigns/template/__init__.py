"""Profiled attacks."""

from sidelab.campaigns.template.campaign import template

__all__ = ["template"]
