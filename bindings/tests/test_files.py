"""Stored files as file objects, in Python."""

import hashlib
import io
import os
import random
import zipfile

import leaflog
import pytest

SEED = 1
CONTENT = random.Random(SEED).randbytes(3_000_000)


def test_a_file_is_written_read_and_searched(db: leaflog.Database) -> None:
    print("seed", SEED)
    info = db.put_file("/f", io.BytesIO(CONTENT))
    assert (info["size"], info["sha256"]) == (len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
    with db.open_file("/f") as file:
        assert file.read() == CONTENT
        for position in [5, 2_999_990, 0, 20_000, 1_000_000, 4_000_000]:
            assert (file.seek(position), file.read(100)) == (position, CONTENT[position : position + 100])
        assert (file.seek(-3, os.SEEK_END), file.read()) == (len(CONTENT) - 3, CONTENT[-3:])
    db.put_file("/empty", b"")
    assert (db.open_file("/empty").read(), db.file_info("/empty")["size"]) == (b"", 0)


def test_the_standard_library_takes_them_for_files(db: leaflog.Database) -> None:
    with db.open_file("/a.zip", "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", CONTENT)
    assert zipfile.ZipFile(db.open_file("/a.zip")).read("inner") == CONTENT
    with db.open_file("/a.txt", "w") as text:
        print("é\r\nb", file=text)
    assert list(db.open_file("/a.txt", "r")) == ["é\r\n", "b\n"]


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_write_that_fails_half_way_leaves_the_old_file(db: leaflog.Database, mode: str) -> None:
    db.put_file("/f", b"old")
    with pytest.raises(KeyError), db.open_file("/f", mode) as file:
        file.write("x" * 1_000_000 if mode == "w" else CONTENT)
        raise KeyError
    assert db.open_file("/f").read() == b"old"
    assert len(db.history("/f")) == 1


def test_a_reader_never_mixes_two_versions(db: leaflog.Database) -> None:
    db.put_file("/f", CONTENT)
    with db.open_file("/f") as file:
        db.put_file("/f", CONTENT[::-1])
        assert file.read() == CONTENT
        file.seek(0)
        with pytest.raises(leaflog.ConditionError, match="replaced"):
            file.read()


def test_what_cannot_be_done_is_refused_at_the_start(db: leaflog.Database) -> None:
    db.put("/object", {"a": 1})
    with pytest.raises(leaflog.RefusedError, match="would replace"):
        db.open_file("/object", "wb")
    with pytest.raises(leaflog.NotFoundError):
        db.open_file("/none")
    with pytest.raises(leaflog.InvalidError, match="mode"):
        db.open_file("/f", "ab")
    with pytest.raises(leaflog.ConditionError):
        db.put_file("/object/a", b"x", if_absent=True)
    with pytest.raises(TypeError, match="file object"):
        db.put_file("/f", "photo.jpg")
    assert db.get("/") == {"object": {"a": 1}}


def test_a_file_that_is_closed_after_its_store_says_that_it_is_not_stored(db: leaflog.Database) -> None:
    file = db.open_file("/f", "wb")
    file.write(b"late")
    with pytest.warns(leaflog.LeaflogWarning, match="/f has not been stored"):
        db.close()
    with pytest.raises(leaflog.RefusedError, match="closed"):
        file.close()


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_file_that_is_never_closed_warns_and_leaves_the_old_one(db: leaflog.Database, mode: str) -> None:
    db.put_file("/f", b"old")
    with pytest.warns(leaflog.LeaflogWarning, match="/f has not been stored"):
        db.open_file("/f", mode).write("half" if mode == "w" else b"half")
    assert db.open_file("/f").read() == b"old"
