#!/usr/bin/env python3
"""Measures the file store through the `agent` command, on Linux.

    cargo build --release
    tests/bench/files.py peers      store and restore a tar, plain and encrypted, beside restic and borg
    tests/bench/files.py big        peak memory for one 5 GB file
    tests/bench/files.py many       peak memory for a million objects
    tests/bench/files.py small      files in the folder for 20,000 small ones

Every restored copy is compared with its original. The exit status is 1 if a target is missed.
"""

import argparse
import filecmp
import hashlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
MB = 1_000_000
SEED = 5


@dataclass
class Cost:
    seconds: float
    peak_bytes: int


@dataclass
class Tool:
    name: str
    repository: Path
    init: Command
    store: Callable[[str], Command]
    restore: Command


def run(command: Command, work: Path, cwd: Path | None = None) -> Cost:
    """Runs a command whose caches and keys stay under `work`."""
    env = os.environ | {
        "LEAFLOG_HOME": str(work / "private/leaflog"),
        "RESTIC_CACHE_DIR": str(work / "private/restic"),
        "RESTIC_PASSWORD": "benchmark",
        "BORG_BASE_DIR": str(work / "private/borg"),
    }
    env.pop("LEAFLOG_FOLDER", None)
    os.sync()
    started = time.perf_counter()
    child = subprocess.Popen(command, env=env, cwd=cwd or work, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"{command} ended with {child.returncode}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024)


def files_in(root: Path) -> list[Path]:
    return [path for path in root.rglob("*") if path.is_file()]


def bytes_in(root: Path) -> int:
    return sum(path.stat().st_size for path in files_in(root))


def tree_digest(root: Path) -> str:
    digest = hashlib.sha256()
    for directory, children, names in os.walk(root):
        children.sort()
        for name in sorted(names):
            path = Path(directory, name)
            digest.update(bytes(path.relative_to(root)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def verdict(what: str, holds: bool) -> bool:
    print(f"{'met   ' if holds else 'MISSED'}  {what}")
    return holds


def make_tars(work: Path) -> None:
    """The Rust toolchain's `lib`, and the same with 1 KB put in its middle."""
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    for name in ("first", "edited"):
        (work / name).mkdir()
    run(["tar", "--sort=name", "-cf", work / "first/data.tar", "-C", sysroot, "lib"], work)
    with open(work / "first/data.tar", "rb") as first, open(work / "edited/data.tar", "wb") as edited:
        edited.write(first.read(os.fstat(first.fileno()).st_size // 2))
        edited.write(random.Random(SEED).randbytes(1000))
        shutil.copyfileobj(first, edited)


def tools(agent: Path, work: Path) -> list[Tool]:
    repo = work / "repository"
    return [
        Tool(
            "leaflog",
            repo,
            [agent, "init", repo],
            lambda name: [agent, "file", "put", f"/{name}", "data.tar"],
            [agent, "file", "get", "/first", "data.tar"],
        ),
        Tool(
            "encrypted",
            repo,
            [agent, "init", repo, "--encrypt"],
            lambda name: [agent, "file", "put", f"/{name}", "data.tar"],
            [agent, "file", "get", "/first", "data.tar"],
        ),
        Tool(
            "restic",
            repo,
            ["restic", "-q", "-r", repo, "init", "--repository-version", "2"],
            lambda _: ["restic", "-q", "-r", repo, "backup", "data.tar"],
            ["restic", "-q", "-r", repo, "restore", "latest", "--target", "."],
        ),
        Tool(
            "borg",
            repo,
            ["borg", "init", "--encryption", "none", repo],
            lambda name: ["borg", "create", "--compression", "zstd,3", f"{repo}::{name}", "data.tar"],
            ["borg", "extract", f"{repo}::first"],
        ),
    ]


def one_round(tool: Tool, work: Path) -> list[float]:
    """Seconds to store, seconds to restore, bytes stored, and bytes added by the edit."""
    (work / "out").mkdir()
    run(tool.init, work)
    store = run(tool.store("first"), work, work / "first")
    stored = bytes_in(tool.repository)
    restore = run(tool.restore, work, work / "out")
    filecmp.clear_cache()
    if not filecmp.cmp(work / "first/data.tar", work / "out/data.tar", shallow=False):
        sys.exit(f"{tool.name} restored other bytes")
    run(tool.store("edited"), work, work / "edited")
    added = bytes_in(tool.repository) - stored
    for used in (tool.repository, work / "private", work / "out"):
        shutil.rmtree(used)
    return [store.seconds, restore.seconds, stored, added]


def peers(agent: Path, work: Path, rounds: int) -> bool:
    make_tars(work)
    print(f"a tar of {bytes_in(work / 'first') / MB:.0f} MB; medians of {rounds} rounds, with their range")
    results: dict[str, list[list[float]]] = {}
    for _ in range(rounds):
        for tool in tools(agent, work):
            results.setdefault(tool.name, []).append(one_round(tool, work))
    medians = {}
    for name, rows in results.items():
        stores, restores, *_ = columns = list(zip(*rows, strict=True))
        store, restore, stored, added = medians[name] = [statistics.median(column) for column in columns]
        print(
            f"{name:9} store {store:5.2f} s ({min(stores):.2f} to {max(stores):.2f})"
            f"  restore {restore:5.2f} s ({min(restores):.2f} to {max(restores):.2f})"
            f"  {stored / MB:6.1f} MB  edit adds {added / 1000:5.0f} KB"
        )
    store, restore, stored, added = medians.pop("leaflog")
    encrypted, restic = medians.pop("encrypted"), medians["restic"]
    best = [min(column) for column in zip(*medians.values(), strict=True)]
    return all(
        [
            verdict(f"stores {best[0] / store:.2f} times as fast (1.5 or more)", best[0] >= 1.5 * store),
            verdict(f"restores {best[1] / restore:.2f} times as fast (1.5 or more)", best[1] >= 1.5 * restore),
            verdict(f"takes {stored / best[2]:.3f} times the bytes (1.1 or less)", stored <= 1.1 * best[2]),
            verdict(f"the edit adds {added / 1000:.0f} KB (under 700)", added < 700_000),
            verdict(
                f"encrypted, restoring takes {encrypted[1] / restore:.2f} times as long (1.3 or less)",
                encrypted[1] <= 1.3 * restore,
            ),
            verdict(
                f"encrypted, it takes {encrypted[2] / stored:.3f} times the bytes (1.05 or less)",
                encrypted[2] <= 1.05 * stored,
            ),
            verdict(
                f"encrypted, it stores {restic[0] / encrypted[0]:.2f} and restores {restic[1] / encrypted[1]:.2f}"
                " times as fast as restic (over 1)",
                encrypted[0] < restic[0] and encrypted[1] < restic[1],
            ),
        ]
    )


def life_cycle(agent: Path, work: Path, flags: list[str]) -> bool:
    """Stores `in`, packs it, checks it and restores it as `out`, each in under 256 MB."""
    run([agent, "init", "folder"], work)
    held = []
    for step in (
        ["file", "put", *flags, "/data", "in"],
        ["pack", "build"],
        ["pack", "build", "--incremental=false"],
        ["pack", "doctor"],
        ["verify", "--rehash"],
        ["file", "get", *flags, "/data", "out"],
    ):
        cost = run([agent, *step], work)
        line = f"{cost.peak_bytes / MB:4.0f} MB  {cost.seconds:6.1f} s  agent {' '.join(step)}"
        held.append(verdict(line, cost.peak_bytes < 256 * MB))
    return all(held)


def big(agent: Path, work: Path, _rounds: int) -> bool:
    """No chunk repeats. Half of the bytes compress and half do not."""
    chance = random.Random(SEED)
    with open(work / "in", "wb") as file:
        file.writelines(chance.randbytes(MB) + chance.randbytes(MB // 2).hex().encode() for _ in range(2500))
    held = life_cycle(agent, work, [])
    return verdict("the copy is exact", filecmp.cmp(work / "in", work / "out", shallow=False)) and held


def make_files(root: Path, count: int, longest: int) -> None:
    chance = random.Random(SEED)
    for number in range(count):
        directory = root / f"{number // 1000:04}"
        if number % 1000 == 0:
            directory.mkdir(parents=True)
        (directory / f"{number}.txt").write_text(f"{number} {chance.randbytes(chance.randrange(longest // 2)).hex()}")


def many(agent: Path, work: Path, _rounds: int) -> bool:
    make_files(work / "in", 1_000_000, 400)
    held = life_cycle(agent, work, ["-r"])
    return verdict("the copy is exact", tree_digest(work / "in") == tree_digest(work / "out")) and held


def small(agent: Path, work: Path, _rounds: int) -> bool:
    make_files(work / "in", 20_000, 4000)
    held = life_cycle(agent, work, ["-r"])
    count = len(files_in(work / "folder"))
    held &= verdict("the copy is exact", tree_digest(work / "in") == tree_digest(work / "out"))
    return verdict(f"20,000 files are {count} in the folder (under 50)", count < 50) and held


def main() -> None:
    measures = {measure.__name__: measure for measure in (peers, big, many, small)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--agent", type=Path, default=Path(__file__).parents[2] / "target/release/agent")
    parser.add_argument("--scratch", type=Path, help="a directory on a real disk, with 20 GB free")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory(dir=options.scratch) as work:
        held = measures[options.measure](options.agent.resolve(), Path(work).resolve(), options.rounds)
    sys.exit(0 if held else 1)


if __name__ == "__main__":
    main()
