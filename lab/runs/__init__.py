"""Run folders, and the workers that fill them."""
