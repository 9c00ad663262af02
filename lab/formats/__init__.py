"""Users' trace files: every format read as one `TraceSet`, and four written."""

from sidelab.lab.formats.open_files import SUFFIXES, open_traces
from sidelab.lab.formats.writing import write_traces

__all__ = ["SUFFIXES", "open_traces", "write_traces"]
