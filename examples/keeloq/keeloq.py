"""KeeLoq in hardware, from its hopping codes: each round back from the last gives one bit of the key."""

from sidelab.analysis.models import hamming_weight

parts, hypotheses = 64, 2


def undo(data, key_bits):
    state = data["ciphertext"][:, :4] @ [1 << 24, 1 << 16, 1 << 8, 1]
    for key_bit in key_bits:
        taps = sum((state >> tap & 1) << at for at, tap in enumerate((0, 8, 19, 25, 30)))
        state = state << 1 & 0xFFFFFFFF | (0x3A5C742E >> taps ^ state >> 31 ^ state >> 15 ^ key_bit) & 1
    return state


def model(data, guess, index, earlier):
    return hamming_weight(undo(data, [*earlier, guess]) ^ undo(data, earlier))


def cycles(index):  # Neighbouring rounds predict nearly the same. These traces have three samples a round.
    return range(303 - 3 * index, 306 - 3 * index)


def key(subkeys):  # The last round takes bit 15.
    return sum(bit << (15 - at) % 64 for at, bit in enumerate(subkeys)).to_bytes(8)


def verify(key, data):  # Only the counter, in the lower half, differs between a transmitter's codes.
    bits = [int.from_bytes(key) >> (15 - at) % 64 & 1 for at in range(528)]
    return len(set(undo(data, bits) >> 16)) == 1
