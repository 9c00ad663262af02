"""The loops of a key search: listing candidates, and trying each on one block."""

import numpy as np

from sidelab._jit import compiled

#: DES keys that are tried side by side, as each round waits for the one before.
_ABREAST = 8


@compiled()
def list_keys(
    losses: np.ndarray, changes: np.ndarray, low: int, high: int, stack: np.ndarray, words: np.ndarray,
    keys: np.ndarray,
) -> int:  # fmt: skip
    """Fills `keys` with those whose loss is in (low, high], and returns their number. It can be called again.

    Every step of the walk changes one more subkey from its best hypothesis, and so is a key. `losses` rise
    along both axes from column 1, and end in a row and a column that are too high. `stack` has the subkey,
    the hypothesis and the loss so far at each depth, and the depth in its last row.
    """
    depth, count = stack[-1, 0], 0
    while depth >= 0 and count < len(keys):
        subkey, pick = stack[depth, 0], stack[depth, 1]
        loss = stack[depth, 2] + losses[subkey, pick]
        if loss > high:
            stack[depth, 0], stack[depth, 1] = subkey + 1, 1
            if pick == 1:
                depth -= 1
            continue
        stack[depth, 1] = pick + 1
        for at in range(keys.shape[1]):
            keys[count, at] = words[depth + 1, at] = words[depth, at] ^ changes[subkey, pick, at]
        if loss > low:
            count += 1
        if loss + losses[subkey + 1, 1] <= high:
            depth += 1
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = subkey + 1, 1, loss
    stack[-1, 0] = depth
    return count


@compiled(inline="always")
def _substitute(sbox: np.ndarray, a: int, b: int, c: int, d: int) -> int:
    return sbox[a & 255] | sbox[b >> 8 & 255] << 8 | sbox[c >> 16 & 255] << 16 | sbox[d >> 24 & 255] << 24


@compiled(inline="always")
def _mix(tables: np.ndarray, a: int, b: int, c: int, d: int) -> int:
    return tables[0, a & 255] ^ tables[1, b >> 8 & 255] ^ tables[2, c >> 16 & 255] ^ tables[3, d >> 24 & 255]


@compiled()
def find_aes_key(
    parts: np.ndarray, at_end: bool, blocks: np.ndarray, tables: np.ndarray, sbox: np.ndarray,
    constants: np.ndarray,
) -> int:  # fmt: skip
    """The first row that encrypts one of `blocks` to the other, or -1.

    A row is the start of a key schedule, or its end, in words that have their first byte lowest.
    """
    length = parts.shape[1]
    total = 4 * length + 28
    w, steps = np.zeros(total, np.uint32), np.arange(length, total)
    steps, first = (steps[::-1].copy(), total - length) if at_end else (steps, 0)
    places, added = steps % length, constants[steps // length]
    for row in range(len(parts)):
        for column in range(length):
            w[first + column] = parts[row, column]
        for step in range(len(steps)):
            at, before, back = (
                np.uint64(steps[step]),
                np.uint64(steps[step] - 1),
                np.uint64(steps[step] - length),
            )
            word = np.int64(w[before])
            if places[step] == 0:
                word = word >> 8 | word << 24
                word = np.int64(_substitute(sbox, word, word, word, word) ^ added[step])
            elif places[step] == 4 and length == 8:
                word = np.int64(_substitute(sbox, word, word, word, word))
            if at_end:
                w[back] = w[at] ^ word
            else:
                w[at] = w[back] ^ word
        a, b, c, d = blocks[0, 0] ^ w[0], blocks[0, 1] ^ w[1], blocks[0, 2] ^ w[2], blocks[0, 3] ^ w[3]
        for key in range(4, total - 4, 4):
            a, b, c, d = (
                _mix(tables, a, b, c, d) ^ w[key],
                _mix(tables, b, c, d, a) ^ w[key + 1],
                _mix(tables, c, d, a, b) ^ w[key + 2],
                _mix(tables, d, a, b, c) ^ w[key + 3],
            )
        if (
            _substitute(sbox, a, b, c, d) ^ w[-4] == blocks[1, 0]
            and _substitute(sbox, b, c, d, a) ^ w[-3] == blocks[1, 1]
            and _substitute(sbox, c, d, a, b) ^ w[-2] == blocks[1, 2]
        ):
            return row
    return -1


@compiled()
def find_des_key(keys: np.ndarray, schedules: np.ndarray, tables: np.ndarray, halves: np.ndarray) -> int:
    """The first key whose 16 rounds and swap take the first two of `halves` to the others, or -1."""
    round_keys = np.zeros((_ABREAST, 16), np.uint64)
    left, right = np.zeros(_ABREAST, np.int64), np.zeros(_ABREAST, np.int64)
    held = np.zeros(_ABREAST, np.int64)
    for top in range(0, len(keys), _ABREAST):
        for lane in range(_ABREAST):
            # Neighbours differ in few bytes.
            key = np.int64(keys[min(top + lane, len(keys) - 1)])
            for byte in range(8):
                change = (key ^ held[lane]) >> 8 * byte & 255
                if change:
                    for number in range(16):
                        round_keys[lane, number] ^= schedules[byte, change, number]
            held[lane], left[lane], right[lane] = key, halves[0], halves[1]
        for number in range(16):
            for lane in range(_ABREAST):
                half, subkeys, mixed = right[lane], np.int64(round_keys[lane, number]), left[lane]
                wide = half << 33 | half << 1 | half >> 31
                for box in range(8):
                    mixed ^= tables[box, (wide >> 28 - 4 * box ^ subkeys >> 8 * box) & 63]
                left[lane], right[lane] = half, mixed
        for lane in range(_ABREAST):
            if right[lane] == halves[2] and left[lane] == halves[3]:
                return top + lane
    return -1
