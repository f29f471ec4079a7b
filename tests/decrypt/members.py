"""Reads member files and key files, and works out who the members are."""

from dataclasses import dataclass

from blake3 import blake3

from keys import Pending, Recovery, derive, is_signed, key_name

PUBLIC_KEYS_BYTES = 1248
MEMBER_FILE_BYTES = 1336
LONGEST_KEY_FILE = 16 * 1024 * 1024
ADMIT = 1
REMOVE = 2


class Reader:
    """Takes the fields of a file, one after another."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def take(self, length: int) -> bytes:
        start, self.offset = self.offset, self.offset + length
        if self.offset > len(self.data):
            raise Pending("it is too short")
        return self.data[start : self.offset]

    def u32(self) -> int:
        return int.from_bytes(self.take(4), "big")

    def list_of(self, length: int) -> list[bytes]:
        return [self.take(length) for _ in range(self.u32())]

    def so_far(self) -> bytes:
        return self.data[: self.offset]

    def finish(self) -> None:
        if self.offset != len(self.data):
            raise Pending("it is too long")


@dataclass(frozen=True)
class Machine:
    id: str
    public_keys: bytes


@dataclass(frozen=True)
class Statement:
    kind: int
    signer: bytes
    # An admission names public keys, and a removal names a key name.
    subject: bytes
    body: bytes
    signature: bytes

    def is_signed_by(self, public_keys: bytes, store_id: bytes) -> bool:
        digest = derive(32, "statement", store_id, self.body)
        return self.signer == key_name(public_keys) and is_signed(
            public_keys, self.signature, digest
        )


@dataclass(frozen=True)
class KeyFile:
    writer: Machine
    key_ids: list[bytes]
    info: bytes
    # Each seal is found by the key name of its recipient.
    seals: dict[bytes, bytes]


def read_member_file(data: bytes, store_id: bytes) -> Machine:
    reader = Reader(data)
    if reader.take(8) != b"LLMEMBv2":
        raise Pending("it has no member file's magic")
    public_keys = reader.take(PUBLIC_KEYS_BYTES)
    digest = derive(32, "member", store_id, public_keys, reader.take(16))
    if not is_signed(public_keys, reader.take(64), digest):
        raise Pending("the member's signature is wrong")
    reader.finish()
    return Machine(derive(8, "machine id", data).hex(), public_keys)


def read_statement(reader: Reader) -> Statement:
    start = reader.offset
    kind = reader.take(1)[0]
    signer = reader.take(16)
    if kind == ADMIT:
        subject = reader.take(PUBLIC_KEYS_BYTES)
    elif kind == REMOVE:
        subject = reader.take(16)
        reader.take(8)  # Decrypting does not need the machine that takes over.
    else:
        raise Pending("it has a statement of an unknown kind")
    body = reader.data[start : reader.offset]
    return Statement(kind, signer, subject, body, reader.take(64))


def read_key_file(
    name: str, data: bytes, recovery: Recovery, statements: set[Statement]
) -> KeyFile:
    """Checks a key file, and adds its statements to the set.

    A statement has its own signature, so it is added even if the file then fails.
    """
    if len(data) > LONGEST_KEY_FILE:
        raise Pending("it is too long")
    reader = Reader(data)
    if reader.take(8) != b"LLKEYSv2":
        raise Pending("it has no key file's magic")
    root = reader.take(len(recovery.root))
    member_file = reader.take(MEMBER_FILE_BYTES)
    for _ in range(reader.u32()):
        statements.add(read_statement(reader))
    key_ids = reader.list_of(8)
    recipients = reader.list_of(16)
    info = derive(32, "key file info", reader.so_far())
    seals = {recipient: reader.take(reader.u32()) for recipient in recipients}
    digest = derive(32, "key file", reader.so_far())
    signature = reader.take(64)
    reader.finish()

    if root != recovery.root:
        raise Pending("it has the root of another store")
    writer = read_member_file(member_file, recovery.store_id)
    if not is_signed(writer.public_keys, signature, digest):
        raise Pending("its signature is wrong")
    # The name of a conflict copy goes on after the hash.
    if not name.startswith(blake3(data).hexdigest(16)):
        raise Pending("its name is not its hash")
    return KeyFile(writer, key_ids, info, seals)


def find_members(statements: set[Statement], recovery: Recovery) -> set[bytes]:
    """Returns the public keys of every member."""
    removed = {
        statement.subject
        for statement in statements
        if statement.kind == REMOVE
        and statement.is_signed_by(recovery.public_keys, recovery.store_id)
    }
    # Follow the admissions outward from the recovery identity.
    reached = {recovery.public_keys}
    signers = [recovery.public_keys]
    while signers:
        signer = signers.pop()
        for statement in statements:
            if (
                statement.kind == ADMIT
                and statement.subject not in reached
                and key_name(statement.subject) not in removed
                and statement.is_signed_by(signer, recovery.store_id)
            ):
                reached.add(statement.subject)
                signers.append(statement.subject)
    return reached - {recovery.public_keys}


def open_key_file(key_file: KeyFile, recovery: Recovery) -> dict[bytes, bytes]:
    """Returns the file's data keys by their ids."""
    if recovery.key_name not in key_file.seals:
        raise Pending("it has no seal for the recovery key")
    message = Reader(
        recovery.open_seal(key_file.seals[recovery.key_name], key_file.info)
    )
    if message.take(32) != recovery.name_key:
        raise Pending("its seal holds the wrong name key")
    data_keys = {key_id: message.take(32) for key_id in key_file.key_ids}
    message.finish()
    if any(derive(8, "key id", key) != key_id for key_id, key in data_keys.items()):
        raise Pending("a data key in its seal does not match its id")
    return data_keys
