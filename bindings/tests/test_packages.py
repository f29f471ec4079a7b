"""Every package on one folder. `test.sh` has unpacked the archive and the .deb beside these tests."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import leaflog
import pytest
from conftest import PATIENCE, World, stop

INSTALLED = Path(__file__).parent.parent
TREES = [INSTALLED / "archive", *([INSTALLED / "deb/usr"] if (INSTALLED / "deb").exists() else [])]
BINS = [Path(sys.executable).parent, *(tree / "bin" for tree in TREES)]


def run(*command: object, **options: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_examples_and_every_program_share_a_folder(world: World) -> None:
    examples = []
    for name, command in [("python", [sys.executable, "tasks.py"]), ("node", ["node", "tasks.mjs"])]:
        environment = {**os.environ, "LEAFLOG_HOME": str(world.home(name))}
        examples.append(world.start([*command, world.folder, name], cwd=INSTALLED, env=environment, stdout=subprocess.PIPE))
    titles = ["node", "python"]
    for programs in BINS:
        for name in ["agent", "leaflog"]:
            titles.append(f"program {len(titles)}")
            home = world.home(titles[-1])
            run(programs / name, "--home", home, "init", world.folder)
            run(programs / name, "--home", home, "add", "/tasks", json.dumps({"title": titles[-1], "done": False}))
    for example in examples:
        assert example.stdout
        assert any(json.loads(line.removeprefix("To do:").replace("'", '"')) == sorted(titles) for line in example.stdout)
        stop(example)
    assert len(world.command(titles[-1], "ls", "/tasks").splitlines()) == len(titles)


@pytest.mark.parametrize("programs", BINS, ids=str)
def test_git_finds_its_helper_in_each_package(world: World, programs: Path) -> None:
    world.open("laptop")
    tools = INSTALLED / "tools"
    options = {"cwd": world.root, "env": {"PATH": f"{programs}:{tools}", "LEAFLOG_HOME": str(world.home("laptop"))}}
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run("git", "init", "--quiet", "--initial-branch=main", "work", **options)
    run("git", "-C", "work", *author, "commit", "--quiet", "--allow-empty", "--message=First", **options)
    run("git", "-C", "work", "push", "--quiet", "leaflog::notes", "main", timeout=PATIENCE, **options)
    assert "refs/heads/main" in run("git", "ls-remote", "leaflog::notes", **options)
    assert run(programs / "leaflog", "--version") == f"leaflog {leaflog.__version__}\n"


@pytest.mark.parametrize("tree", TREES, ids=str)
def test_the_archive_and_the_deb_have_manual_pages_and_completions(tree: Path) -> None:
    for page, words in [("agent", "synced folder"), ("leaflog-token-add", "read"), ("git-remote-leaflog", "git push")]:
        assert words in gzip.decompress((tree / f"share/man/man1/{page}.1.gz").read_bytes()).decode()
    for name in ["agent", "leaflog"]:
        assert f"complete -F _{name} " in (tree / f"share/bash-completion/completions/{name}").read_text()
    assert b".symtab" not in (tree / "bin/leaflog").read_bytes()[-4096:]
