"""An app beside commands, services, signals and forks, in Python."""

import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import leaflog
import pytest
from conftest import PATIENCE, World, eventually, stop

ENDLESS_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def script(world: World, code: str) -> "subprocess.Popen[str]":
    """Runs Python that has `folder` and `home`."""
    start = "import leaflog, os, sys\nfolder, home = sys.argv[1:]\n"
    command = [sys.executable, "-u", "-c", start + textwrap.dedent(code), world.folder, world.home("laptop")]
    return world.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def output_of(process: "subprocess.Popen[str]") -> list[str]:
    lines = process.communicate(timeout=PATIENCE)[0].splitlines()
    assert process.returncode == 0
    return lines


def test_commands_and_other_apps_use_the_home_of_an_app_and_outlast_it(world: World) -> None:
    first, second = world.open("laptop"), world.open("laptop")
    watch = second.watch("/n")
    assert next(watch)["event"] == "snapshot"
    world.command("laptop", "incr", "/n")
    second.increment("/n")
    assert first.get("/n") == 2
    first.close()
    second.increment("/n")
    assert world.command("laptop", "get", "/n") == "3\n"
    assert [next(watch).get("changes") for _ in range(3)] == [[{"op": "put", "path": "/n", "value": n}] for n in (1, 2, 3)]


def test_no_write_fails_or_doubles_while_a_service_comes_and_goes(world: World) -> None:
    db = world.open("laptop")
    is_over = threading.Event()
    acknowledged = []

    def write() -> None:
        while not is_over.is_set():
            acknowledged.append(db.increment("/n"))

    def sees_progress() -> None:
        before = len(acknowledged)
        eventually(lambda: len(acknowledged) > before + 5 or not writer.is_alive())
        assert writer.is_alive()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(2):
            service = world.serve("laptop")
            sees_progress()
            stop(service)
            sees_progress()
    finally:
        is_over.set()
        writer.join()
    assert db.get("/n") == len(acknowledged)


def test_an_app_keeps_serving_until_its_open_files_are_closed(world: World) -> None:
    db = world.open("laptop")
    with db.open_file("/f", "wb") as file:
        service = world.start(["leaflog", "--home", world.home("laptop"), "run"], stderr=subprocess.PIPE)
        assert service.stderr and "waiting for" in service.stderr.readline()
        db.put("/a", 1)
        assert world.command("laptop", "get", "/a") == "1\n"
        file.write(b"whole")
    eventually(lambda: db.status()["service"]["running"])
    assert db.open_file("/f").read() == b"whole"


def test_a_child_that_outlives_its_parent_holds_nothing_of_its_store(world: World) -> None:
    code = """
        db = leaflog.open(folder, home)
        print("open")
        sys.stdin.readline()
        if os.fork() == 0:
            print("forked")
            sys.stdin.read()
        os._exit(0)
    """
    app = script(world, code)
    assert app.stdin and app.stdout and app.stdout.readline() == "open\n"
    other = world.open("laptop")
    print(file=app.stdin, flush=True)
    assert (app.stdout.readline(), app.wait(PATIENCE)) == ("forked\n", 0)
    other.put("/a", 1)
    assert world.command("laptop", "get", "/a") == "1\n"


def test_a_service_that_hangs_is_busy(world: World) -> None:
    world.serve("laptop").send_signal(signal.SIGSTOP)
    with pytest.raises(leaflog.BusyError, match="does not answer"):
        world.open("laptop", timeout=0.3)


@pytest.mark.parametrize("is_served", [False, True])
@pytest.mark.parametrize("call", ["db.wait(copies=1)", "list(db.watch('/'))", f"db.sql({ENDLESS_QUERY!r}, timeout=600)"])
def test_other_threads_run_during_a_long_call_and_ctrl_c_ends_it(world: World, call: str, is_served: bool) -> None:
    if is_served:
        world.serve("laptop")
    app = script(
        world,
        f"""
        import threading
        with leaflog.open(folder, home) as db:
            try:
                threading.Timer(0.3, print, ["another thread runs"]).start()
                {call}
            except KeyboardInterrupt:
                db.put("/after", 1)
                print(db.get("/after"))
        """,
    )
    assert app.stdout and app.stdout.readline() == "another thread runs\n"
    app.send_signal(signal.SIGINT)
    assert output_of(app) == ["1"]


def test_an_app_that_never_closes_still_announces_its_writes(world: World) -> None:
    output_of(script(world, "db = leaflog.open(folder, home)\nfor n in range(200): db.put('/n', n)"))
    assert world.open("desktop", require_complete=True).get("/n") == 199


def test_a_forked_child_is_told_what_it_cannot_do_and_leaves_its_parent_alone(world: World) -> None:
    app = script(
        world,
        """
        def in_child(work):
            if os.fork() == 0:
                try:
                    print(work())
                except leaflog.RefusedError as error:
                    print(error)
                sys.exit()
            assert os.wait()[1] == 0

        def store_much():
            with leaflog.open(folder, home) as own:
                own.put("/many", {str(n): os.getpid() for n in range(10_000)})
                return own.put_file("/file", os.urandom(5_000_000))["size"]

        db = leaflog.open(folder, home)
        watch = db.watch("/n")
        next(watch)
        in_child(lambda: db.put("/n", 1))
        in_child(lambda: next(watch))
        in_child(lambda: leaflog.open(folder, home + "-other"))
        in_child(lambda: leaflog.open(folder, home).put("/n", 2)["records"])
        print(next(watch)["changes"][0]["value"], store_much())
        db.close()
        in_child(store_much)
        """,
    )
    inherited, inherited_watch, other_home, *rest = output_of(app)
    assert "before the process was forked" in inherited and inherited == inherited_watch
    assert "forked while a store was open" in other_home
    assert rest == ["1", "2 5000000", "5000000"]


def test_a_service_that_is_installed_starts_the_script_and_not_python(world: World) -> None:
    world.open("laptop")
    unit = world.command("laptop", "service", "install", "--print")
    assert str(Path(sys.executable).with_name("leaflog")) in unit
