#!/usr/bin/env python3
"""Measures git over Leaflog beside a bare repository, on Linux. It needs GNU time.

    cargo build --release
    tests/bench/git.py [--keep DIR]

The history is generated: 10,000 commits that each edit three of 1,000 source files.
Times are medians of interleaved runs, with warm caches and no service. The exit status is 1 if a target
is missed.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

COMMITS = 10_000
FILES = 1_000
LARGE_BYTES = 200_000_000
CLONES = 7
ROUNDS = 25
SEED = 6


@dataclass(frozen=True)
class Remote:
    """Each has a store of its own, so that none pays for another's history."""

    name: str
    commits: int
    pushes: int
    large: bool = False
    bare: bool = False


BARE = Remote("bare repository", COMMITS, 1, bare=True)
ONE = Remote("1 push", COMMITS, 1)
TEN = Remote("10 pushes", COMMITS, 10)
THOUSAND = Remote("1,000 pushes", COMMITS, 1_000)
SMALL = Remote("100 commits", 100, 10)
LARGE = Remote("10 pushes and 200 MB more", COMMITS, 10, large=True)
REMOTES = [BARE, ONE, TEN, THOUSAND, SMALL, LARGE]


def history() -> Iterator[bytes]:
    """Input for `git fast-import`."""
    rng = random.Random(SEED)
    words = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(3_000)]

    def line() -> str:
        return " ".join(rng.choices(words, k=rng.randint(2, 10))) + "\n"

    def data(text: str) -> str:
        return f"data {len(text)}\n{text}\n"

    files = {f"src/{n % 7}/{n % 40}/{n}.c": [line() for _ in range(rng.randint(20, 200))] for n in range(FILES)}
    names = list(files)
    for number in range(COMMITS):
        text = f"commit refs/heads/main\ncommitter t <t@example.invalid> {1_600_000_000 + number} +0000\n"
        text += data(line())
        for name in rng.sample(names, 3) if number else names:
            at = rng.randrange(len(files[name]))
            files[name][at : at + 2] = [line() for _ in range(rng.randint(1, 5))]
            text += f"M 644 inline {name}\n" + data("".join(files[name]))
        yield text.encode()


class Bench:
    def __init__(self, programs: Path, work: Path) -> None:
        self.programs = programs
        self.work = work

    def place(self, remote: Remote) -> Path:
        return self.work / str(REMOTES.index(remote))

    def url(self, remote: Remote) -> str:
        return str(self.place(remote) / "bare.git") if remote.bare else "leaflog::bench"

    def run(self, remote: Remote, *command: str | Path, stdin: bytes = b"") -> str:
        env = {
            "PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.work),
            "GIT_CONFIG_NOSYSTEM": "1",
            "LEAFLOG_HOME": str(self.place(remote) / "home"),
        }
        ran = subprocess.run(command, env=env, cwd=self.work, input=stdin, capture_output=True, check=False)
        if ran.returncode != 0:
            sys.exit(f"{command}: {ran.stderr.decode(errors='replace')}")
        return ran.stdout.decode().strip()

    def cost(self, remote: Remote, *arguments: str | Path) -> tuple[float, float]:
        """The seconds that git takes, and the peak megabytes of its largest process, helpers included."""
        peak = self.work / "peak"
        started = time.perf_counter()
        self.run(remote, "time", "--format=%M", f"--output={peak}", "git", *arguments)
        return time.perf_counter() - started, int(peak.read_text()) * 1024 / 1e6

    def prepare(self) -> None:
        (self.work / ".gitconfig").write_text(
            "[user]\nname = t\nemail = t@example.invalid\n[init]\ndefaultBranch = main\n"
            "[maintenance]\nauto = false\n[gc]\nauto = 0\n"
        )
        self.run(BARE, "git", "init", "--bare", "source")
        self.run(BARE, "git", "-C", "source", "fast-import", stdin=b"".join(history()))
        self.run(BARE, "git", "-C", "source", "repack", "-adf", "--no-write-bitmap-index")
        commits = self.run(BARE, "git", "-C", "source", "rev-list", "--reverse", "main").split()
        for remote in REMOTES:
            place, step = self.place(remote), remote.commits // remote.pushes
            (place / "folder").mkdir(parents=True)
            create = ["git", "init", "--bare", self.url(remote)] if remote.bare else ["agent", "init", place / "folder"]
            self.run(remote, *create)
            for commit in commits[step - 1 : remote.commits : step]:
                self.run(remote, "git", "-C", "source", "push", self.url(remote), f"{commit}:refs/heads/main")
            writer = place / "writer"
            self.run(remote, "git", "clone", "--no-local", self.url(remote), writer)
            if remote.large:
                rng = random.Random(SEED)
                for number in range(LARGE_BYTES // 1_000_000):
                    (writer / "src" / f"{number}.bin").write_bytes(rng.randbytes(1_000_000))
                self.run(remote, "git", "-C", writer, "add", "--all")
                self.run(remote, "git", "-C", writer, "commit", "--message=large")
                self.run(remote, "git", "-C", writer, "-c", "pack.window=0", "push")
            self.run(remote, "git", "clone", "--no-local", "--bare", self.url(remote), place / "reader")
        (self.work / "prepared").touch()

    def clones(self) -> bool:
        seconds: dict[Remote, list[float]] = {BARE: [], ONE: [], THOUSAND: []}
        for attempt in range(CLONES):
            for remote, times in seconds.items():
                times.append(self.cost(remote, "clone", "--no-local", self.url(remote), "clone")[0])
                if attempt == 0:
                    self.run(remote, "git", "-C", "clone", "fsck", "--strict")
                    assert int(self.run(remote, "git", "-C", "clone", "rev-list", "--count", "HEAD")) >= COMMITS
                shutil.rmtree(self.work / "clone")
        median = {remote: statistics.median(times) for remote, times in seconds.items()}
        for remote, taken in median.items():
            print(f"clone, {remote.name}: {taken:.2f} s")
        targets = [(ONE, 1.3), (THOUSAND, 2.0)]
        met = [judge(f"clone, {r.name} / bare", median[r] / median[BARE], most) for r, most in targets]
        return all(met)

    def one_commit(self) -> bool:
        remotes = [remote for remote in REMOTES if remote != ONE]
        costs: dict[tuple[str, Remote], list[tuple[float, float]]] = {}
        for _ in range(ROUNDS):
            for remote in remotes:
                writer, reader = self.place(remote) / "writer", self.place(remote) / "reader"
                with (writer / "src/0/0/0.c").open("a") as file:
                    file.write("one more line\n")
                self.run(remote, "git", "-C", writer, "commit", "--all", "--message=one")
                costs.setdefault(("push", remote), []).append(self.cost(remote, "-C", writer, "push"))
                fetch = self.cost(remote, "-C", reader, "fetch", "origin", "main:main")
                costs.setdefault(("fetch", remote), []).append(fetch)
                tips = {self.run(remote, "git", "-C", clone, "rev-parse", "main") for clone in (writer, reader)}
                assert len(tips) == 1
        met = []
        for action in ("push", "fetch"):
            seconds = {r: statistics.median(cost[0] for cost in costs[action, r]) for r in remotes}
            peak = {r: max(cost[1] for cost in costs[action, r]) for r in remotes}
            for remote in remotes:
                print(f"{action}, {remote.name}: {seconds[remote] * 1000:.0f} ms, {peak[remote]:.1f} MB")
            met.append(judge(f"{action} time, 1,000 pushes / 10", seconds[THOUSAND] / seconds[TEN], 1.2))
            met.append(judge(f"{action} memory, 200 MB more / without", peak[LARGE] / peak[TEN], 1.2))
        return all(met)


def judge(what: str, ratio: float, most: float) -> bool:
    print(f"  {what}: {ratio:.2f}, target {most}: {'met' if ratio <= most else 'MISSED'}")
    return ratio <= most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=Path, default=Path(__file__).parents[2] / "target/release")
    parser.add_argument("--keep", type=Path, help="keep the repositories here, and use them again")
    parser.add_argument("--prepare-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (arguments.keep or Path(temporary)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        bench = Bench(arguments.programs.resolve(), work)
        if not (work / "prepared").exists():
            bench.prepare()
        if not arguments.prepare_only and not all([bench.clones(), bench.one_commit()]):
            sys.exit(1)


if __name__ == "__main__":
    main()
