"""Block ciphers as an attack sees them: round by round, from the plaintext or from the ciphertext."""

from sidelab.analysis.ciphers.aes import Aes
from sidelab.analysis.ciphers.base import Cipher
from sidelab.analysis.ciphers.des import Des

#: By the prefix of their models' names.
CIPHERS: dict[str, type[Cipher]] = {"aes": Aes, "des": Des}
