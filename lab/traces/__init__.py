"""Trace sets, wherever their samples are."""
