"""Traces as an oscilloscope takes them, on a clock of its own."""

import numpy as np


def wandering_time(length, rate, wander, rng):
    """For each sample, the device's time, which advances by about `rate` until it reaches `length`."""
    steps = np.arange(int(1.2 * length / rate))
    knots = np.linspace(0, len(steps), 12)
    time = np.cumsum(rate * (1 + wander * np.interp(steps, knots, rng.uniform(-1, 1, len(knots)))))
    return time[time < length]


def clocked(heights, period, wander, rng, noise=0.05):
    """A pulse of each height in a cycle of about `period` samples."""
    time = wandering_time(len(heights), 1 / period, wander, rng)
    return heights[time.astype(int)] * np.sin(np.pi * time) ** 4 + rng.normal(0, noise, len(time))
