"""The checksums that a host exchanges with redundant firmware. docs/soc.md gives the protocol."""

import numpy as np

#: Stands between an operation's input and its checksum, and says that there is one.
MARKER = 0x6D75_5343
#: The words that follow the input, and the output.
REQUEST_WORDS, REPLY_WORDS = 2, 1


def checksums(starts: np.ndarray | int, words: np.ndarray) -> np.ndarray:
    """For each row of `words`, its sum with its start, modulo 2³²."""
    return (words.sum(axis=-1, dtype=np.uint64) + np.asarray(starts, np.uint64)).astype("<u4")
