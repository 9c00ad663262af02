"""The test `probing` of `locate`: whether any few probes, with glitches and transitions, see a secret."""
