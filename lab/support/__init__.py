"""The cache, files, and the tools that are run."""
