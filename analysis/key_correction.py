"""Finishes a lattice key from most of its subkeys, since some linear function of the right ones is small."""

from typing import NamedTuple

import numpy as np

#: So many of the most doubtful subkeys are solved for, in turn. Beyond that, LLL is too weak.
_ERASED = (8, 32, 64)
#: Each erased subkey takes two small numbers.
CHECKED = 2 * _ERASED[-1]


class Smallness(NamedTuple):
    """For the right subkeys, subkeys @ `effects` + `offset` is at most `bound` in magnitude, modulo `q`.

    `effects` is subkeys × `CHECKED`, and `q` a prime.
    """

    effects: np.ndarray
    offset: np.ndarray | int
    q: int
    bound: int

    def complete(self, guesses: np.ndarray, leads: np.ndarray) -> tuple[np.ndarray | None, int]:
        """The right subkeys modulo `q` or None, and how many lattices were reduced.

        It succeeds if the wrong guesses are among those that lead their runners-up by the least.
        """
        guesses, doubtful = guesses % self.q, np.argsort(leads, kind="stable")
        if self._holds(guesses):
            return guesses, 0
        for tried, count in enumerate(_ERASED, 1):
            if (found := self._solve(guesses, doubtful[:count])) is not None:
                return found, tried
        return None, len(_ERASED)

    def _holds(self, subkeys: np.ndarray) -> bool:
        return bool(((subkeys @ self.effects + self.offset + self.bound) % self.q <= 2 * self.bound).all())

    def _solve(self, guesses: np.ndarray, erased: np.ndarray) -> np.ndarray | None:
        """The errors of the erased guesses are the secret of a small LWE problem, in Kannan's embedding."""
        from flint import fmpz_mat, nmod_mat

        count, q = len(erased), self.q
        effects, totals = self.effects[erased, : 2 * count], (guesses @ self.effects + self.offset) % q
        try:
            inverse = np.array(nmod_mat(effects[:, :count].tolist(), q).inv().tolist(), np.int64)
        except ZeroDivisionError:
            return None
        # The first half of the small numbers gives the errors, and those give the second half.
        spread = inverse @ effects[:, count:] % q
        basis = np.zeros((2 * count + 1,) * 2, np.int64)
        basis[:count, count:-1] = q * np.eye(count)
        basis[count:-1, :-1] = np.hstack([np.eye(count), spread])
        basis[-1, count:] = [*(totals[count : 2 * count] - totals[:count] @ spread) % q, 1]
        reduced = np.array(fmpz_mat(basis.tolist()).lll().tolist(), np.int64)
        for row in reduced[np.abs(reduced[:, -1]) == 1]:
            mended = guesses.copy()
            mended[erased] = (guesses[erased] + (row[:count] * row[-1] - totals[:count]) @ inverse) % q
            if self._holds(mended):
                return mended
        return None
