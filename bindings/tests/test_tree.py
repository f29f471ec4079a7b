"""Reads, writes, queries and the past, in Python."""

import threading
from typing import Any

import leaflog
import pytest
from conftest import PATIENCE, World, eventually

VALUES: list[Any] = [
    None,
    False,
    "",
    'é😀\u2028\n"\\\0',
    2**64 + 1,
    -(10**40),
    0.1,
    1e300,
    [],
    {},
    [1, {"a": [2**80]}],
    {"": {"a/b": 1, "..": None}, "__class__": 2},
    "long " * 100_000,
    {str(number): number for number in range(5000)},
]


def test_values_come_back_exactly(db: leaflog.Database) -> None:
    for number, value in enumerate(VALUES):
        db.put(f"/values/{number}", value)
        found = db.get(f"/values/{number}", "absent")
        assert (found, type(found)) == (value, type(value))
    assert db.get("/values/10/1/a/0") == 2**80
    assert (db.get("/nothing"), db.get("/values/10/7", 5)) == (None, 5)


def test_any_key_can_be_named(db: leaflog.Database) -> None:
    keys = ["", ".", "..", "a/b", "~", "~1", " ", "%2F"]
    for key in keys:
        db.put(leaflog.child_path("/keys", key), key)
    assert db.get("/keys") == {key: key for key in keys}


def test_each_kind_of_error_has_its_exception_and_writes_nothing(db: leaflog.Database) -> None:
    db.put("/a", 1)
    tag = db.etag("/a")
    db.put("/a", 2, if_match=tag)
    for kind, cause, call in [
        (leaflog.InvalidError, "is not a path", lambda: db.put("a", 1)),
        (leaflog.InvalidError, "is not a path", lambda: db.get("a")),
        (leaflog.InvalidError, "argument", lambda: db.put("/b", "\ud800")),
        (leaflog.InvalidError, "argument", lambda: db.increment("/b", 2**63)),
        (leaflog.InvalidError, "no filter", lambda: db.list("/", where=["a=1"])),
        (leaflog.InvalidError, "timeout", lambda: db.wait(timeout=-1)),
        (leaflog.RefusedError, "/a", lambda: db.put("/a/b", 1)),
        (leaflog.RefusedError, "everything", lambda: db.remove("/")),
        (leaflog.ConditionError, "has changed", lambda: db.put("/a", 3, if_match=tag)),
        (leaflog.ConditionError, "already", lambda: db.put("/a", 3, if_absent=True)),
        (leaflog.NotFoundError, "/b", lambda: db.etag("/b")),
        (leaflog.TooLargeError, "key", lambda: db.put("/" + "k" * 100_000, 1)),
        (leaflog.PendingError, "0 of 1", lambda: db.wait(copies=1, timeout=0.05)),
        (ValueError, "JSON", lambda: db.put("/b", float("nan"))),
        (TypeError, "set", lambda: db.put("/b", {1})),
    ]:
        with pytest.raises(kind, match=cause):
            call()
    assert db.get("/") == {"a": 2}


def test_entries_links_and_patches(db: leaflog.Database) -> None:
    project = db.add("/projects", {"name": "Garden"})
    task = db.add("/tasks", {"title": "Dig", "due": 1}, owner=project)
    db.link("/pinned", task)
    db.patch(task, {"due": None, "done": True})
    assert (db.get(task), db.refs(project), db.refs(task)) == ({"title": "Dig", "done": True}, [task], ["/pinned"])
    db.remove(project)
    assert (db.get(task), db.get("/pinned")) == (None, None)
    db.put("/foreign", {"$link": "https://example.org"}, literal=True)
    assert db.get("/foreign/$link") == "https://example.org"


def test_lists_filter_sort_and_page(db: leaflog.Database) -> None:
    db.put("/t", {key: {"n": n, "a<": n % 2, "odd": n % 2 == 1} for n, key in enumerate("abcde")})

    def keys(**options: Any) -> str:
        return "".join(child["key"] for child in db.list("/t", **options))

    assert keys(where={"odd": True}) == keys(where={"a<": 1}) == "bd"
    assert keys(where=[("n", ">=", 1), ("n", "<", 4)], order_by=[("a<", "desc"), "n"]) == "bdc"
    assert keys(order_by=("n", "desc"), limit=2) == keys(reverse=True, limit=2) == "ed"
    page = db.list("/t", order_by="n", limit=2, cursor="start", fields=["n"])
    assert [child["value"] for child in page] == [{"n": 0}, {"n": 1}]
    assert keys(order_by="n", cursor=page[-1]["cursor"]) == "cde"
    assert db.list("/t", prefix="a", values=False) == [{"key": "a", "path": "/t/a"}]
    assert (db.count("/t", where={"odd": False}), db.count("/none"), db.list("/none")) == (3, 0, [])
    with pytest.warns(leaflog.LeaflogWarning, match="misspelt") as caught:
        db.list("/t", order_by="misspelt")
    assert caught[0].filename == __file__
    assert leaflog.sort_key() < leaflog.sort_key(after=leaflog.sort_key())


def test_a_batch_is_written_whole_or_not_at_all(db: leaflog.Database) -> None:
    with db.batch() as batch:
        batch.test_absent("/count")
        batch.increment("/count", 2)
        entry = batch.add("/notes", {"title": "One"})
        batch.put_text(f"{entry}/body", "😀 b")
        batch.splice(f"{entry}/body", 2, 1, "c")
        batch.link("/latest", entry)
    assert batch.committed
    [note] = batch.committed["added"]
    with pytest.raises(leaflog.RefusedError, match="is over"):
        batch.put("/late", 1)
    before = db.get("/")
    assert (before["count"], before["latest"], db.get(note)["body"]) == (2, {"$link": note}, "😀 c")
    with pytest.raises(leaflog.ConditionError), db.batch() as batch:
        batch.remove("/latest")
        batch.test("/count", None)
    with pytest.raises(ZeroDivisionError), db.batch() as batch:
        batch.remove("/latest")
        batch.put("/count", 1 / 0)
    assert db.get("/") == before


def test_sql_binds_values_and_keeps_integers(db: leaflog.Database) -> None:
    db.put("/t", {"a": {"name": "it's", "n": 2**62 + 1}, "b": {"name": "other", "n": 1}})
    assert db.add_table("t", "/t", columns=["name", "n:integer"], indexes=["n"], search=["name"])
    assert db.sql("SELECT key, n FROM t WHERE name = ?", ["it's"]) == [{"key": "a", "n": 2**62 + 1}]
    assert db.sql("SELECT key FROM t_search WHERE t_search MATCH :w", {"w": "other"}) == [{"key": "b"}]
    with pytest.raises(leaflog.RefusedError):
        db.sql("DELETE FROM t")
    assert [table["indexes"] for table in db.tables()] == [[["n"]]]
    db.remove_table("t")
    assert db.tables() == []


def test_the_past_can_be_read_restored_and_undone(db: leaflog.Database) -> None:
    first = db.put("/a", 1)["version"]
    db.put("/a", 2)
    removal = db.remove("/a")["version"]
    assert first and removal
    assert [write.get("value") for write in db.history("/a")] == [None, 2, 1]
    assert [(gone["version"], gone["value"]) for gone in db.deleted()] == [(removal, 2)]
    assert (db.get("/a", at=first), db.undo(removal)["wrote"], db.get("/a")) == (1, ["/a"], 2)
    db.restore("/a", first)
    assert db.get("/a") == 1


def test_a_watch_gives_each_change_and_goes_on_from_a_cursor(db: leaflog.Database, world: World) -> None:
    with db.watch("/w") as watch:
        assert next(watch).get("exists") is False
        assert watch.poll() is None
        world.open("desktop").put("/w/a", "x" * 20_000)
        event = watch.poll(PATIENCE)
    assert event and event["event"] == "change" and event["machine"] == "desktop"
    assert list(watch) == []
    db.put("/w/b", 2**70)
    later = next(db.watch("/w", since=event["cursor"]))
    assert later.get("changes") == [{"op": "put", "path": "/w/b", "value": 2**70}]
    db.put("/w/c", "é" * 400_000)
    assert next(db.watch("/w")).get("value") == db.get("/w")


def test_closing_ends_what_other_threads_wait_for(db: leaflog.Database) -> None:
    outcomes: list[object] = []
    watch = db.watch("/")
    next(watch)

    def wait() -> None:
        try:
            db.wait(copies=1)
        except leaflog.RefusedError as error:
            outcomes.append(str(error))

    threads = [threading.Thread(target=wait), threading.Thread(target=lambda: outcomes.append(list(watch)))]
    for thread in threads:
        thread.start()
    db.close()
    eventually(lambda: len(outcomes) == 2)
    assert sorted(map(str, outcomes)) == ["[]", "the store has been closed"]
    with pytest.raises(leaflog.RefusedError, match="closed"):
        db.get("/")


def test_threads_share_a_database(db: leaflog.Database) -> None:
    threads = [threading.Thread(target=lambda: [db.increment("/n") for _ in range(25)]) for _ in range(12)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert db.get("/n") == 300
