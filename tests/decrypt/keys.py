"""Derives keys from the recovery key, and checks signatures."""

import hashlib

from blake3 import blake3
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import ed25519, mlkem, x25519

BASE_32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
SEALS = hpke.Suite(
    hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM
)


class BadKey(Exception):
    """The recovery key is mistyped, or belongs to another store."""


class Pending(Exception):
    """A file fails a check. It is damaged, or has not fully arrived."""


def derive(length: int, label: str, *arguments: bytes) -> bytes:
    """This is the function that the specification calls D."""
    hasher = blake3(derive_key_context=f"leaflog 2 {label}")
    for argument in arguments:
        hasher.update(len(argument).to_bytes(8, "big"))
        hasher.update(argument)
    return hasher.digest(length)


def key_name(public_keys: bytes) -> bytes:
    return derive(16, "key name", public_keys)


def is_signed(public_keys: bytes, signature: bytes, digest: bytes) -> bool:
    try:
        key = ed25519.Ed25519PublicKey.from_public_bytes(public_keys[:32])
        key.verify(signature, digest)
    except (InvalidSignature, ValueError):
        return False
    return True


def parse_recovery_key(text: str) -> bytes:
    """Returns the 20 bytes that the text of a recovery key stands for."""
    letters = "".join(text.upper().split())
    letters = letters.translate(str.maketrans("OIL", "011", "-"))
    if len(letters) != 40 or any(letter not in BASE_32 for letter in letters):
        raise BadKey("a recovery key is ten groups of four letters and digits")
    number = 0
    for letter in letters:
        number = number * 32 + BASE_32.index(letter)
    decoded = number.to_bytes(25, "big")
    key, check = decoded[:20], decoded[20:]
    if check != derive(5, "check", b"recovery key", key):
        raise BadKey("the recovery key is mistyped")
    return key


class Recovery:
    """Holds the recovery identity, and what follows from it."""

    def __init__(self, recovery_key: bytes) -> None:
        secret = derive(32, "recovery", recovery_key)
        seed = derive(32, "signing key", secret)
        signing = ed25519.Ed25519PrivateKey.from_private_bytes(seed)

        # The library takes an X-Wing key as its two halves.
        halves = hashlib.shake_256(derive(32, "sealing key", secret)).digest(96)
        lattice = mlkem.MLKEM768PrivateKey.from_seed_bytes(halves[:64])
        curve = x25519.X25519PrivateKey.from_private_bytes(halves[64:])
        self.sealing_key = hpke.MLKEM768X25519PrivateKey(lattice, curve)

        self.public_keys = (
            signing.public_key().public_bytes_raw()
            + lattice.public_key().public_bytes_raw()
            + curve.public_key().public_bytes_raw()
        )
        self.key_name = key_name(self.public_keys)
        self.name_key = derive(32, "name key", recovery_key)
        name_key_hash = derive(32, "name key hash", self.name_key)
        self.root = self.public_keys + name_key_hash
        self.store_id = derive(16, "store id", self.public_keys, name_key_hash)

    def open_seal(self, seal: bytes, info: bytes) -> bytes:
        try:
            return SEALS.decrypt(seal, self.sealing_key, info)
        except (InvalidTag, ValueError) as error:
            raise Pending("the recovery key's seal does not open") from error
