"""Traces as the analyses get them: opened, checked and prepared."""
