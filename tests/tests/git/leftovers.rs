//! The helper leaves nothing behind in a local repository.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{Process, World, eventually, files_in, finish, write_program};

use crate::rig::{MAIN, pushed};

fn temporary_dirs(repo: &Repo) -> Vec<PathBuf> {
    let entries = fs::read_dir(repo.dir().join(".git/objects")).unwrap().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(b"tmp_"))
        .map(|entry| entry.path())
        .collect()
}

/// A push that has begun to pack and gets no further. It has a process group of its own, as a shell's job has.
struct StalledPush(Process);

impl StalledPush {
    fn start(repo: &Repo) -> Self {
        // The helper runs the `git` that it finds in this directory.
        let programs = tempfile::tempdir_in(repo.dir().parent().unwrap()).unwrap().keep();
        let real = Path::new(&repo.ok("--exec-path")).join("git");
        let script = r#"case "$*" in *pack-objects*) touch "$GIT_EXEC_PATH/stalled"; exec sleep 600;; esac"#;
        write_program(
            &programs.join("git"),
            format!("#!/bin/sh\n{script}\nexec '{}' \"$@\"\n", real.display()),
        );
        let mut push = repo.command("push origin main:stalled");
        let push =
            Self(Process::start(push.env("GIT_EXEC_PATH", &programs).stderr(Stdio::null()).process_group(0)));
        eventually("the push to begin packing", || programs.join("stalled").exists().then_some(()));
        push
    }

    fn signal(&mut self, signal: libc::c_int) {
        if self.0.is_running() {
            // SAFETY: it takes no pointer. The group's first process has not been reaped, so the id is still its own.
            unsafe { libc::killpg(self.0.id() as libc::pid_t, signal) };
            self.0.wait();
        }
    }
}

impl Drop for StalledPush {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
    }
}

#[test]
fn an_interrupted_push_leaves_no_temporary_directory() {
    let world = World::new();
    let (_, repo) = pushed(&world);
    repo.commit("f", "3");
    let mut push = StalledPush::start(&repo);
    assert_eq!(temporary_dirs(&repo).len(), 1);
    push.signal(libc::SIGTERM);
    eventually("the directory to go", || temporary_dirs(&repo).is_empty().then_some(()));
    assert_eq!(Vec::from_iter(repo.remote_refs().keys()), [MAIN]);
}

#[test]
fn a_push_removes_what_a_killed_one_left_and_spares_a_running_one() {
    let world = World::new();
    let (_, repo) = pushed(&world);
    repo.commit("f", "3");
    let mut stalled = StalledPush::start(&repo);
    repo.ok("push");
    let [left] = &temporary_dirs(&repo)[..] else { panic!("{:?}", temporary_dirs(&repo)) };
    stalled.signal(libc::SIGKILL);
    eventually("the helper to end", || fs::File::open(left.join("leaflog.lock")).unwrap().try_lock().ok());
    repo.commit("f", "4");
    repo.ok("push");
    assert_eq!(temporary_dirs(&repo), Vec::<PathBuf>::new());
}

#[test]
fn a_directory_of_any_name_works_and_keeps_no_lock() {
    let world = World::new();
    let (agent, first) = pushed(&world);
    let mut names: Vec<&[u8]> = vec![b"two\nlines", "é \"quoted\" ".as_bytes()];
    // macOS takes only names that are UTF-8.
    names.extend(cfg!(target_os = "linux").then_some(&b"caf\xe9"[..]));
    for (number, name) in names.into_iter().enumerate() {
        let parent = Repo::beside(&agent);
        let dir = parent.dir().join(OsStr::from_bytes(name));
        assert_eq!(finish(parent.command("clone leaflog::notes").arg(&dir), b"").code, 0);
        first.commit("f", format!("for clone {number}"));
        first.ok(&format!("tag --annotate --message=release v{number}"));
        first.ok("push --follow-tags");
        for arguments in
            ["-c fetch.unpackLimit=1 pull --ff-only", "commit --allow-empty --message=change", "push"]
        {
            let ran = finish(parent.command(arguments).current_dir(&dir), b"");
            assert!(ran.code == 0 && !ran.stderr.contains("warning"), "{arguments}: {ran:?}");
        }
        let is_lock = |file: &PathBuf| file.extension().is_some_and(|end| end == "keep");
        assert_eq!(files_in(&dir).into_iter().find(is_lock), None);
        first.ok("pull --ff-only");
    }
}
