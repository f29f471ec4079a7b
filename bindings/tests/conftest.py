"""Stores and services for the tests. They use the installed package, and the `leaflog` program that it brings."""

import json
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import leaflog
import pytest

T = TypeVar("T")
# Only a failing test waits this long, in seconds.
PATIENCE = 60

# A shell starts a background job with Ctrl-C ignored, and children inherit that. A handler is not inherited, so with
# one in place every process that a test starts can be interrupted, however the tests were started.
signal.signal(signal.SIGINT, signal.default_int_handler)


def eventually(ask: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return answer


class World:
    """One folder, as if the sync tool were instant, and a home for each machine."""

    def __init__(self, root: Path, stack: ExitStack) -> None:
        self.root = root
        self.folder = root / "folder é"
        self._stack = stack

    def home(self, name: str) -> Path:
        return self.root / f"home-{name}"

    def open(self, name: str, **options: Any) -> leaflog.Database:
        return self._stack.enter_context(leaflog.open(self.folder, self.home(name), name=name, **options))

    def command(self, name: str, *arguments: str) -> str:
        command = ["leaflog", "--home", str(self.home(name)), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE).stdout

    def start(self, command: list[Any], **options: Any) -> "subprocess.Popen[str]":
        """Starts a process, which is killed at the end of the test if it still runs."""
        process = self._stack.enter_context(subprocess.Popen(command, text=True, **options))
        self._stack.callback(process.kill)
        return process

    def serve(self, name: str) -> "subprocess.Popen[str]":
        self.command(name, "init", str(self.folder), "--name", name)
        service = self.start(["leaflog", "--home", self.home(name), "run"], stderr=subprocess.DEVNULL)
        eventually(lambda: json.loads(self.command(name, "status", "--json"))["service"].get("pid") == service.pid)
        return service


def stop(process: "subprocess.Popen[str]") -> None:
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 0


@pytest.fixture
def world(tmp_path: Path) -> Iterator[World]:
    with ExitStack() as stack:
        yield World(tmp_path, stack)


@pytest.fixture(params=["alone", "through the service"])
def db(request: pytest.FixtureRequest, world: World) -> leaflog.Database:
    """The machine `laptop`, in each of the two ways to reach a store."""
    if request.param != "alone":
        world.serve("laptop")
    return world.open("laptop")
