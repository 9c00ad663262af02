"""The kernel for one run or a few: the gates of a run side by side in machine words."""
