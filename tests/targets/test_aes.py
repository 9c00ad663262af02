import pytest

import sidelab as sl

#: FIPS 197, appendix C. The key is 00 01 02 and so on.
PLAINTEXT = "00112233445566778899aabbccddeeff"
CIPHERTEXTS = {
    128: "69c4e0d86a7b0430d8cdb78070b4c55a",
    192: "dda97ca4864cdfe06eaf70a0ec0d7191",
    256: "8ea2b7ca516745bfeafc49904b496089",
}


@pytest.mark.parametrize(
    ("bits", "protect"), [(128, []), (128, ["mask"]), (192, ["shuffle"]), (256, ["mask", "shuffle", "dmr"])]
)
def test_both_directions_give_the_standards_vectors_in_constant_time(bits, protect):
    options, key = {"settings": {"bits": bits}, "protect": protect, "jobs": 1}, bytes(range(bits // 8))
    blocks = {"plaintext": PLAINTEXT, "ciphertext": CIPHERTEXTS[bits]}
    for operation, (given, due) in {"encrypt": blocks, "decrypt": reversed(blocks)}.items():
        inputs = [{"key": key, given: blocks[given]}] + [{}] * 31
        answers = sl.run("aes", operation=operation, inputs=inputs, **options).results
        assert answers[0].outputs[due].hex() == blocks[due]
        assert all(answer.agrees for answer in answers)
        assert len({answer.cycles for answer in answers}) == 1
