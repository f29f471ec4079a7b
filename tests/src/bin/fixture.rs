//! Writes a small store that has every kind of file, with one machine's state and what they should read as.
//!
//! `cargo run --bin fixture DIR [encrypted]`. A released format's fixture is never written again.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use leaflog::internals::{ObjectSizes, Settings};
use leaflog::{Batch, RemoveOptions};
use leaflog_format::Time;
use leaflog_tests::encrypted::{self, TOP};
use leaflog_tests::git::{Repo, noise, page};
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::logs::abridge;
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C, FOLDER, Files, STATE, World};
use serde_json::json;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Noon on 30 December 2025, so that a month and a year end soon.
const START: Time = Time(1_767_096_000_000_000);

fn main() -> Result {
    let (dir, is_encrypted) = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [dir] => (PathBuf::from(dir), false),
        [dir, word] if word == "encrypted" => (PathBuf::from(dir), true),
        _ => return Err("usage: fixture DIR [encrypted]".into()),
    };
    fs::create_dir(&dir).map_err(|error| format!("cannot create {}: {error}", dir.display()))?;
    let settings = Settings { objects: ObjectSizes::tiny(), ..Settings::default() };
    let (mut world, mut tool) = (World::empty(1, settings, START), Tool::default());
    world.is_encrypted = is_encrypted;
    world.join();
    world.settings.wide_index = true;
    world.join();
    world.join();
    tool.settle(&world);

    let repo = Repo::default();
    repo.ok("init --initial-branch=main");
    write_a_finished_year(&mut world, &mut tool, &repo)?;
    if is_encrypted {
        remove_a_stolen_machine(&mut world, &mut tool)?;
    }
    write_the_last_days(&mut world, &mut tool, &repo)?;
    let mut published = world[A].tree();

    // This write is in the journal and nowhere else.
    world[A].disk().rename(FOLDER, "/away");
    world[A].put("/queued", &true)?;
    world[A].stop();
    world[A].disk().rename("/away", FOLDER);

    abridge(&mut published);
    let expected = json!({"tree": published, "refs": repo.refs(), "now": world.now()});
    fs::write(dir.join("expected.json"), format!("{expected:#}\n"))?;
    let mut state = world[A].disk().files(STATE);
    state.insert(
        "joined.json".into(),
        json!({"alias": "notes", "folder": world[A].setup().folder}).to_string().into_bytes().into(),
    );
    if is_encrypted {
        let store_dir = dir.join("folder").join(encrypted::store_dir().strip_prefix(TOP)?);
        save(&world[A].folder(), &store_dir)?;
        save(&world[A].disk().files(TOP), &dir.join("folder"))?;
        fs::write(dir.join("recovery-key"), encrypted::recovery_key().reveal() + "\n")?;
    } else {
        save(&world[A].folder(), &dir.join("folder"))?;
    }
    save(&state, &dir.join("home/state/00000001"))
}

fn write_a_finished_year(world: &mut World, tool: &mut Tool, repo: &Repo) -> Result {
    let a = &world[A];
    a.put(
        "/values",
        &json!({"text": "blåbär 葉", "number": 1.5, "null": null, "list": [1, {}], "a/b~": {}}),
    )?;
    a.put("/large", &"long ".repeat(14_000))?;
    let (project, doomed) =
        (a.add("/projects", &json!({"title": "kept"}))?, a.add("/projects", &json!({"title": "gone"}))?);
    let mut batch = Batch::new();
    batch.add_owned("/tasks", &json!({"n": 1}), &project)?.add_owned("/tasks", &json!({"n": 2}), &doomed)?;
    batch.link("/pinned", &project)?.link("/dangling", &doomed)?;
    a.commit(batch)?;
    a.put_file("/files/packed", &noise(1, 10_000)[..])?;
    a.put_file("/files/empty", &b""[..])?;
    repo.commit("page", page(1));
    repo.push_into(a, "main");
    world[C].put("/retired", &"its data stays")?;
    tool.settle(world);
    world[B].remove(&doomed)?;
    world[B].put("/wide", &1)?;
    tool.settle(world);
    world[A].compact(true)?;

    // Too little of this log is garbage for a rewrite, so the removed file's record is only marked.
    world.advance(DAY);
    let mut batch = Batch::new();
    batch.put("/many", &json!({"a": 1, "b": 2, "c": 3, "d": 4, "e": 5, "f": 6}))?;
    world[A].commit(batch)?;
    world[A].put_file("/files/removed", &noise(2, 3000)[..])?;
    world[A].remove("/files/removed")?;
    world.advance(DAY * 40);
    for machine in &world.machines {
        machine.put("/after", &"the new year")?;
        machine.seal()?;
    }
    tool.settle(world);
    world[A].compact(false)?;
    tool.settle(world);
    Ok(())
}

/// Its directory stays in the folder, with one more write that nobody may read.
fn remove_a_stolen_machine(world: &mut World, tool: &mut Tool) -> Result {
    let stolen = world.join();
    world[stolen].put("/inherited", &"from before the removal")?;
    tool.settle(world);
    world[A].remove_machine("d", &encrypted::recovery_key(), &RemoveOptions::default())?;
    let thief = world.machines.remove(stolen);
    thief.put("/inherited", &"forged")?;
    thief.flush()?;
    tool.scan(stolen, &thief);
    tool.settle(world);
    Ok(())
}

fn write_the_last_days(world: &mut World, tool: &mut Tool, repo: &Repo) -> Result {
    // B's home moves to another computer, where it takes a new id.
    world[B].computer.name = "moved".into();
    world[B].start()?;
    world[B].retire("c")?;
    world.advance(DAY);
    world[B].put("/clash", &"lost")?;
    world.advance(HOUR);
    world[A].put("/clash", &"won")?;
    world[A].put_file("/files/in-a-generation", &noise(3, 6000)[..])?;
    world[A].pack_build(false)?;
    tool.settle(world);

    repo.commit("page", page(2));
    repo.ok("tag --annotate --message=first v1");
    repo.push_into(&world[B], "main");
    repo.push_into(&world[B], "v1");
    tool.settle(world);
    // No peer acknowledges this day, so its journal and the copies of its files are still kept.
    world[A].put_file("/files/loose", &b"a few bytes"[..])?;
    world[A].seal()?;
    world[A].remove("/many/f")?;
    world[A].remove(&world[A].add("/tasks", &json!({"n": 3}))?)?;
    Ok(world[A].sync()?)
}

fn save(files: &Files, dir: &Path) -> Result {
    for (name, bytes) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().ok_or("a file has no directory")?)?;
        fs::write(path, &bytes[..])?;
    }
    Ok(())
}
