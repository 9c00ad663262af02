"""The experiments, their reports, and the command line."""

from sidelab.analysis._kernels import compiling
from sidelab.lab.support.jit import compiled

compiling.compiled = compiled
