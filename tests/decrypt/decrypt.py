#!/usr/bin/env python3
"""Decrypts an encrypted Leaflog folder into a plain one, with its recovery key.

This program shares no code with Leaflog. It follows docs/format-encrypted.md.

It exits with 0 on success, 1 if it cannot read or write, 2 for a wrong key or
wrong arguments, and 4 if some files are damaged or have not fully arrived.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from keys import BadKey, Pending, Recovery, parse_recovery_key
from members import (
    KeyFile,
    Statement,
    find_members,
    open_key_file,
    read_key_file,
    read_member_file,
)
from pages import decrypt_pages


def say(message: str) -> None:
    print(message, file=sys.stderr)


def files_beneath(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file())


class Store:
    """Reads the members and data keys of a store, and then decrypts its files."""

    def __init__(self, folder: Path, recovery: Recovery) -> None:
        self.recovery = recovery
        self.directory = folder / "encrypted" / recovery.store_id.hex()
        if not self.directory.is_dir():
            raise BadKey(f"{folder} has no store that belongs to this recovery key")
        self.machines = sorted(
            p for p in self.directory.glob("machines/*") if p.is_dir()
        )
        # These are the public keys of each machine, by its id.
        self.public_keys: dict[str, bytes] = {}
        self.members: set[bytes] = set()
        self.data_keys: dict[bytes, bytes] = {}
        # This says what is wrong with each file that failed.
        self.failures: dict[Path, str] = {}

    def name(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def read_member_files(self) -> None:
        for machine in self.machines:
            path = machine / "member"
            try:
                if not path.is_file():
                    raise Pending("it is missing")
                found = read_member_file(path.read_bytes(), self.recovery.store_id)
                if found.id != machine.name:
                    raise Pending("it belongs to another machine")
                self.public_keys[found.id] = found.public_keys
            except Pending as error:
                self.failures[path] = str(error)

    def read_key_files(self) -> None:
        statements: set[Statement] = set()
        key_files: dict[Path, KeyFile] = {}
        for machine in self.machines:
            for path in files_beneath(machine / "keys"):
                try:
                    key_files[path] = read_key_file(
                        path.name, path.read_bytes(), self.recovery, statements
                    )
                except Pending as error:
                    self.failures[path] = str(error)

        # Every statement must be known before any key is trusted.
        self.members = find_members(statements, self.recovery)
        for path, key_file in key_files.items():
            # A key file stands in for its writer's member file.
            self.public_keys[key_file.writer.id] = key_file.writer.public_keys
            if key_file.writer.public_keys in self.members:
                try:
                    self.data_keys |= open_key_file(key_file, self.recovery)
                except Pending as error:
                    self.failures[path] = str(error)

    def decrypt_machine(self, machine: Path, out: Path) -> None:
        public_keys = self.public_keys.get(machine.name)
        if public_keys is None:
            say(f"{self.name(machine)} is left out: its keys are unknown")
        elif public_keys not in self.members:
            say(f"{self.name(machine)} is left out: it is not a member")
            # Damage in such a directory does not make the output incomplete.
            for path in [path for path in self.failures if machine in path.parents]:
                del self.failures[path]
        else:
            for path in files_beneath(machine):
                if path.relative_to(machine).parts[0] not in ("member", "keys"):
                    try:
                        self.decrypt_file(path, public_keys, out)
                    except Pending as error:
                        self.failures[path] = str(error)

    def decrypt_file(self, path: Path, public_keys: bytes, out: Path) -> None:
        name = self.name(path)
        store_id = self.recovery.store_id
        # The plaintext gets its name only once every page has passed.
        with tempfile.TemporaryFile(dir=out) as plaintext:
            plaintext.writelines(
                decrypt_pages(path, name, store_id, public_keys, self.data_keys)
            )
            plaintext.seek(0)
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            with (out / name).open("xb") as target:
                shutil.copyfileobj(plaintext, target)


def decrypt(folder: Path, key_file: Path, out: Path) -> int:
    """Decrypts the folder, and returns the exit code."""
    key = parse_recovery_key(key_file.read_text(encoding="utf-8-sig", errors="replace"))
    store = Store(folder, Recovery(key))
    store.read_member_files()
    store.read_key_files()

    # Only its owner may look into the plaintext.
    out.mkdir(mode=0o700, parents=True)
    for machine in store.machines:
        store.decrypt_machine(machine, out)

    for path, reason in sorted(store.failures.items()):
        say(f"{store.name(path)} fails: {reason}")
    if not store.members:
        say("no key file admits a member, so nothing can be decrypted")
    return 4 if store.failures or not store.members else 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("key_file", metavar="RECOVERY-KEY-FILE", type=Path)
    parser.add_argument("out", metavar="OUT-DIR", type=Path)
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} already exists")
    try:
        return decrypt(arguments.folder, arguments.key_file, arguments.out)
    except (BadKey, OSError) as error:
        say(f"error: {error}")
        return 2 if isinstance(error, BadKey) else 1


if __name__ == "__main__":
    sys.exit(main())
