"""The experiments, their reports, and the command line."""

from sidelab.analysis import compiling
from sidelab.lab.compiling import compiled

compiling.compiled = compiled
