"""What the statistical campaigns share: their sources of traces, and how those are prepared."""
