"""Profiled attacks."""

from sidelab.campaigns.template.campaign import finish, template

__all__ = ["finish", "template"]
