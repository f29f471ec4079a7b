"""Several machines, and encrypted stores, in Python."""

import shutil

import leaflog
import pytest
from conftest import PATIENCE, World, eventually


def test_machines_that_were_apart_merge_texts_and_counters_and_list_a_conflict(world: World) -> None:
    with world.open("laptop") as laptop:
        laptop.put_text("/note", "milk and eggs")
        laptop.increment("/n")
    apart = world.root / "apart"
    shutil.copytree(world.folder, apart)
    laptop = world.open("laptop")
    laptop.put_text("/note", "bread and eggs", base="milk and eggs")
    laptop.increment("/n", 2)
    laptop.put("/theme", "dark")
    with leaflog.open(apart, world.home("desktop"), name="desktop") as desktop:
        desktop.splice("/note", 13, 0, " and jam")
        desktop.increment("/n", 4)
        desktop.put("/theme", "light")
        own = f"machines/{desktop.status()['machine']['id']}"
    shutil.copytree(apart / own, world.folder / own)
    laptop.wait(timeout=PATIENCE)
    assert laptop.get("/") == {"note": "bread and eggs and jam", "n": 7, "theme": "light"}
    assert [(conflict["path"], conflict["loser"]["value"]) for conflict in laptop.conflicts()] == [("/theme", "dark")]
    assert laptop.resolve("/theme", None)["settled"] == ["/theme"]
    assert (laptop.conflicts(), laptop.get("/theme", "absent")) == ([], None)


def test_a_wait_returns_once_the_peer_holds_the_write(db: leaflog.Database, world: World) -> None:
    desktop = world.open("desktop", join_only=True)
    db.put("/a", 1)
    assert [holder["name"] for holder in db.wait(peers="desktop", timeout=PATIENCE)] == ["desktop"]
    assert desktop.get("/a") == 1


def test_what_has_not_arrived_is_pending_and_never_absent(world: World) -> None:
    with world.open("desktop") as desktop:
        desktop.put("/late", 1)
    [log] = world.folder.rglob("*.data")
    withheld = log.rename(world.root / "withheld")
    laptop = world.open("laptop")
    laptop.put("/own", 2)
    with pytest.warns(leaflog.LeaflogWarning, match="not complete"):
        assert laptop.get("/own") == 2
    for read in [laptop.get, laptop.list, laptop.count]:
        with pytest.warns(leaflog.LeaflogWarning), pytest.raises(leaflog.PendingError):
            read("/late")
    with pytest.raises(leaflog.PendingError):
        world.open("laptop", require_complete=True).get("/own")
    assert not laptop.status()["complete"]
    withheld.rename(log)
    laptop.wait(timeout=PATIENCE)
    assert laptop.get("/late") == 1


def test_a_write_to_a_missing_folder_warns_and_closing_says_so(world: World) -> None:
    db = world.open("laptop")
    away = world.folder.rename(world.root / "away")
    with pytest.warns(leaflog.LeaflogWarning, match="queued"):
        assert db.put("/a", 1)["queued"]
    with pytest.raises(leaflog.Error, match="safe on this machine"):
        db.close()
    away.rename(world.folder)
    world.open("laptop").close()
    assert world.open("desktop").get("/a") == 1


def test_an_encrypted_store_is_created_and_joined_in_both_ways(world: World) -> None:
    key = leaflog.generate_recovery_key()
    laptop = world.open("laptop", encrypt=key)
    laptop.put("/secret", "a plain secret")
    laptop.sync()
    assert not any(b"plain secret" in file.read_bytes() for file in world.folder.rglob("*") if file.is_file())
    with pytest.raises(leaflog.RefusedError, match="is encrypted; open it with its recovery key"):
        world.open("stranger")
    with pytest.raises(leaflog.Error):
        world.open("stranger", recovery_key=leaflog.generate_recovery_key())
    with pytest.raises(TypeError, match="generate_recovery_key"):
        world.open("stranger", encrypt=True)
    with world.open("desktop", recovery_key=key) as desktop:
        assert desktop.get("/secret") == "a plain secret"
    assert world.open("desktop").get("/secret") == "a plain secret"

    def encryption(db: leaflog.Database, field: str) -> str:
        return str(dict(db.sync()["encryption"] or {})[field])

    tablet = world.open("tablet", store_code=encryption(laptop, "store_code"))
    with pytest.raises(leaflog.RefusedError):
        tablet.put("/a", 1)
    code = encryption(tablet, "machine_code")
    laptop.sync()
    assert laptop.approve(code)
    eventually(lambda: encryption(tablet, "membership") == "member")
    tablet.wait(timeout=PATIENCE)
    assert tablet.get("/secret") == "a plain secret"
