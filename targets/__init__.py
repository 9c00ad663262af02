"""Devices under test: each one a design and its meaning."""
