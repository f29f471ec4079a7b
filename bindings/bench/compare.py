"""Reads by key and durable commits, through Leaflog's Python package and through `sqlite3` storing JSON.

python compare.py [DIR]

It works in DIR, which should be on the disk that you care about. The two take turns, and it prints the median round of each.
"""

import json
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import leaflog

SEED = 1
DOCUMENTS = 100_000
ROUNDS = 9
READS = 20_000
COMMITS = 500


def document(number: int, version: int = 0) -> dict[str, object]:
    return {
        "title": f"Task number {number}",
        "done": number % 3 == 0,
        "priority": number % 5,
        "due": f"2027-01-{number % 28 + 1:02}",
        "owner": f"user{number % 100}",
        "tags": ["home", "soon"],
        "estimate": number % 40 / 4,
        "version": version,
    }


def compare(name: str, count: int, ours: Callable[[int], object], theirs: Callable[[int], object]) -> None:
    rates: tuple[list[float], list[float]] = ([], [])
    for _ in range(ROUNDS):
        numbers = random.choices(range(DOCUMENTS), k=count)
        for work, found in zip((ours, theirs), rates, strict=True):
            started = time.perf_counter()
            for number in numbers:
                work(number)
            found.append(count / (time.perf_counter() - started))
    ratios = sorted(own / other for own, other in zip(*rates, strict=True))
    own, other = map(statistics.median, rates)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"{name}: Leaflog {own:,.0f}/s, SQLite {other:,.0f}/s, ratio {statistics.median(ratios):.2f} ({spread})")


def measure(db: leaflog.Database, sqlite: sqlite3.Connection, way: str) -> None:
    def read_sqlite(number: int) -> object:
        return json.loads(sqlite.execute("SELECT doc FROM docs WHERE key = ?", (f"k{number}",)).fetchone()[0])

    def write_sqlite(number: int) -> object:
        text = json.dumps(document(number, time.time_ns()))
        return sqlite.execute("INSERT OR REPLACE INTO docs VALUES (?, ?)", (f"k{number}", text))

    def write(number: int) -> object:
        return db.put(f"/docs/k{number}", document(number, time.time_ns()))

    assert db.get("/docs/k7")["title"] == document(7)["title"]
    compare(f"Reads, {way}", READS, lambda number: db.get(f"/docs/k{number}"), read_sqlite)
    compare(f"Commits, {way}", COMMITS, write, write_sqlite)


def main(root: Path) -> None:
    print(f"seed {SEED}, Python {sys.version.split()[0]}, SQLite {sqlite3.sqlite_version}")
    random.seed(SEED)
    sqlite = sqlite3.connect(root / "docs.sqlite", isolation_level=None)
    sqlite.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -262144;
        CREATE TABLE docs(key TEXT PRIMARY KEY, doc TEXT) WITHOUT ROWID; BEGIN;"""
    )
    sqlite.executemany("INSERT INTO docs VALUES (?, ?)", ((f"k{n}", json.dumps(document(n))) for n in range(DOCUMENTS)))
    sqlite.execute("COMMIT")
    with leaflog.open(root / "folder", root / "home") as db:
        for start in range(0, DOCUMENTS, 10_000):
            db.patch("/docs", {f"k{number}": document(number) for number in range(start, start + 10_000)})
        measure(db, sqlite, "in the app")
        program = Path(sys.executable).with_name("leaflog")
        with subprocess.Popen([program, "--home", root / "home", "run", "--log-level", "warn"]) as service:
            try:
                while not db.status()["service"]["running"]:
                    time.sleep(0.05)
                measure(db, sqlite, "through the service")
            finally:
                service.terminate()


with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
    main(Path(scratch))
