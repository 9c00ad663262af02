"""Fits a power model to measured traces, given the toggles of each class of net in the same executions."""
