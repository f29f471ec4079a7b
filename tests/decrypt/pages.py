"""Checks and decrypts the pages of one file."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from keys import Pending, derive, is_signed

# A page has a signature, a key id and a tag besides its ciphertext.
OVERHEAD = 64 + 8 + 16


def decrypt_pages(
    path: Path,
    name: str,
    store_id: bytes,
    public_keys: bytes,
    data_keys: dict[bytes, bytes],
) -> Iterator[bytes]:
    """Yields the plaintext of each page, and raises Pending at the first that fails."""
    kibibytes = 64 if name.endswith((".pack", ".keeper")) else 16
    full_page = kibibytes * 1024 + OVERHEAD
    place = (store_id, name.encode(errors="replace"))
    previous = bytes(16)
    with path.open("rb") as file:
        for number in count():
            page = file.read(full_page)
            if not page and number > 0:
                raise Pending("it ends in a full page, so its end is missing")
            if len(page) < OVERHEAD:
                raise Pending(f"page {number} is too short")

            n = number.to_bytes(8, "big")
            signature, rest = page[:64], page[64:]
            digest = derive(32, "page", *place, n, previous, rest)
            if not is_signed(public_keys, signature, digest):
                raise Pending(f"the signature of page {number} is wrong")

            key_id, ciphertext_and_tag = rest[:8], rest[8:]
            if key_id not in data_keys:
                raise Pending(f"the key of page {number} has not arrived")
            cipher = AESGCMSIV(derive(32, "file", data_keys[key_id], *place))
            try:
                yield cipher.decrypt(bytes(4) + n, ciphertext_and_tag, previous)
            except InvalidTag as error:
                raise Pending(f"page {number} does not decrypt") from error

            if len(page) < full_page:
                return
            previous = page[-16:]
