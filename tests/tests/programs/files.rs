//! `agent file`, `agent pack` and the routes for files.

mod changing;
mod excluding;
mod exporting;
mod private;
#[cfg(target_os = "linux")]
mod refusing;
mod replacing;
mod summaries;
mod targets;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use leaflog_tests::programs::{Agent, Ran, World, eventually, files_in, fingerprint, finish};
use serde_json::json;

use crate::http::listen;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Text that is long enough for several chunks, and so for a pack.
fn long_text(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..100_000).map(|_| format!("{:015x}\n", rng.u64(..1 << 60))).collect()
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

fn listing(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let describe = |file: PathBuf| (file.strip_prefix(dir).unwrap().into(), fs::read(&file).unwrap());
    files_in(dir).into_iter().map(describe).collect()
}

fn object_files(world: &World, part: &str) -> Vec<PathBuf> {
    files_in(&world.folder()).into_iter().filter(|file| text(file).contains(part)).collect()
}

fn with_and_without_a_service(test: impl Fn(&World, &Agent)) {
    for served in [false, true] {
        let world = World::new();
        let agent = world.machine("a");
        let _service = served.then(|| agent.serve(&[]));
        test(&world, &agent);
    }
}

/// Fills `dir` with files that each hold their own name.
fn write_all(dir: &Path, names: &[&str]) {
    names.iter().for_each(|name| write(&dir.join(name), name));
}

fn names_in(dir: &Path) -> Vec<String> {
    files_in(dir).iter().map(|file| text(file.strip_prefix(dir).unwrap()).into()).collect()
}

/// The names of all files that are stored beneath `path`.
fn stored_names(agent: &Agent, path: &str) -> Vec<String> {
    let copy = tempfile::tempdir().unwrap();
    agent.ok(&["file", "get", "-r", path, text(copy.path())]);
    names_in(copy.path())
}

/// Runs a shell script in the world's directory. `agent` is the program.
fn shell(world: &World, agent: &Agent, script: &str) -> Ran {
    let script = format!(r#"agent() {{ "$PROGRAM" "$@"; }}; {script}"#);
    let mut command = Command::new("sh");
    command.args(["-c", &script]).current_dir(world.path(""));
    finish(command.env("PROGRAM", &agent.program).env("LEAFLOG_HOME", &agent.home), b"")
}

#[test]
fn a_file_goes_in_and_out_by_name_by_pipe_and_in_ranges() {
    with_and_without_a_service(|world, agent| {
        let (content, source, copy) = (long_text(1), world.path("tool"), world.path("copy"));
        write(&source, &content);
        fs::set_permissions(&source, PermissionsExt::from_mode(0o755)).unwrap();
        assert_eq!(agent.json(&["file", "put", "/bin/tool", text(&source), "--json"])["size"], content.len());
        write(&copy, "private");
        fs::set_permissions(&copy, PermissionsExt::from_mode(0o600)).unwrap();
        agent.ok(&["file", "get", "/bin/tool", text(&copy)]);
        assert!(fs::read_to_string(&copy).unwrap() == content && mode(&copy) == 0o700);

        let pipe = r#""$0" file get /bin/tool | "$0" file put /piped - && "$0" file get /piped | head -c 3"#;
        let ran = finish(
            Command::new("sh").args(["-c", pipe]).arg(&agent.program).env("LEAFLOG_HOME", &agent.home),
            b"",
        );
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, &content[..3], ""));
        assert!(agent.ok(&["file", "get", "/piped"]) == content);
        let range = |range| agent.ok(&["file", "get", "/piped", "--range", range]);
        assert_eq!(range("1000000-1000009"), content[1_000_000..1_000_010]);
        assert_eq!(range("-5"), content[content.len() - 5..]);

        agent.fails(&["file", "get", "/piped", "--range", "9999999-"], 1, "none of the file's 1600000 bytes");
        agent.fails(&["file", "get", "/piped", "--range", "5-2"], 2, "FIRST-LAST");
        agent.fails(&["file", "get", "/nothing", text(&world.path("never"))], 3, "nothing is at");
        agent.fails(&["file", "get", "/bin"], 1, "file get -r");
        agent.fails(&["file", "put", "/x", text(&world.path("absent"))], 1, "absent");
        agent.fails(&["file", "put", "/x", text(&world.folder())], 1, "add -r");
        agent.fails(&["file", "put", "/bin", text(&source)], 1, "would replace all");
        agent.fails(&["file", "put", "/piped", text(&source), "--if-absent"], 6, "already has");
        assert!(!world.path("never").exists());
    });
}

#[test]
fn a_directory_goes_in_and_out_and_what_is_skipped_is_listed() {
    with_and_without_a_service(|world, agent| {
        let (source, copy) = (world.path("source"), world.path("copy"));
        for name in ["a/b/deep.txt", "a/z", "naïve ~1 name\n", "$link", "only/$file", "-r"] {
            write(&source.join(name), name);
        }
        write(&source.join("empty"), "");
        write(&source.join("long"), long_text(1));
        fs::set_permissions(source.join("a/z"), PermissionsExt::from_mode(0o755)).unwrap();
        fs::create_dir(source.join("nothing")).unwrap();
        let expected = listing(&source);
        symlink("long", source.join("link")).unwrap();

        let ran = agent.run(&["file", "put", "-r", "/dir", text(&source)]);
        assert!(
            ran.code == 0 && ran.stdout.starts_with("8 files") && ran.stderr.contains("link: it is a link"),
            "{ran:?}"
        );
        agent.ok(&["put", "/dir/note", "1"]);
        let (tag, history) = (agent.ok(&["get", "/dir", "--etag"]), agent.ok(&["history", "/dir", "--json"]));
        agent.ok(&["file", "put", "-r", "/dir", text(&source)]);
        assert_eq!(
            (agent.ok(&["get", "/dir", "--etag"]), agent.ok(&["history", "/dir", "--json"])),
            (tag, history)
        );

        let ran = agent.run(&["file", "get", "-r", "/dir", text(&copy)]);
        assert!(ran.code == 0 && ran.stderr.contains("/dir/note: it is not a file"), "{ran:?}");
        assert!(listing(&copy) == expected && copy.join("nothing").is_dir());
        assert_eq!((mode(&copy.join("a/z")) & 0o100, mode(&copy.join("long")) & 0o111), (0o100, 0));
        agent.fails(&["file", "get", "-r", "/nothing", text(&world.path("never"))], 3, "nothing is at");
        assert!(!world.path("never").exists());
    });
}

#[test]
fn a_directory_that_holds_the_store_or_what_cannot_be_stored_keeps_the_rest() {
    let world = World::new();
    let agent = world.machine("a");
    write(&world.folder().join("fine"), "fine");
    write(&world.folder().join("d/".repeat(130)).join("too deep"), "deep");
    // Some file systems refuse such a name.
    let unnamed = fs::write(world.folder().join(std::ffi::OsStr::from_bytes(b"\xFF")), "").is_ok();
    let ran = agent.fails(&["file", "put", "-r", "/dir", text(&world.folder())], 1, "too deep or too long");
    assert!(
        ran.stderr.contains("part of the store") && ran.stderr.contains("not UTF-8") == unnamed,
        "{ran:?}"
    );
    assert_eq!(agent.ok(&["ls", "/dir"]), "d\nfine\n");
}

#[test]
fn replace_keeps_a_file_that_has_been_given_a_name_which_is_not_text() {
    let world = World::new();
    let agent = world.machine("a");
    let dir = world.path("photos");
    write(&dir.join("fern"), "fern");
    write(&dir.join("fig"), "fig");
    agent.ok(&["file", "put", "-r", "/photos", text(&dir)]);
    // Some file systems refuse such a name.
    if fs::rename(dir.join("fig"), dir.join(std::ffi::OsStr::from_bytes(b"fig\xFF"))).is_err() {
        return;
    }
    agent.fails(&["file", "put", "-r", "--replace", "/photos", text(&dir)], 1, "not UTF-8");
    assert_eq!(agent.ok(&["ls", "/photos"]), "fern\nfig\n");
}

#[test]
fn no_stored_name_and_no_link_in_the_target_leads_outside_it() {
    let world = World::new();
    let (agent, target, outside) = (world.machine("a"), world.path("out/target"), world.path("out/outside"));
    assert_eq!(agent.run_with(&["file", "put", "/file", "-"], "stored").code, 0);
    let file = agent.json(&["get", "/file"]);
    let names = json!({
        "..": {"escaped": file}, "../escaped": file, text(&outside.join("absolute")): file, ".": file, "": file,
        "nul\0": file, "dir link": {"escaped": file}, "file link": file, "fine": file, "x".repeat(300): file,
    });
    agent.ok(&["put", "/dir", &names.to_string()]);
    write(&outside.join("victim"), "untouched");
    fs::create_dir(&target).unwrap();
    symlink(&outside, target.join("dir link")).unwrap();
    symlink(outside.join("victim"), target.join("file link")).unwrap();

    agent.fails(&["file", "get", "-r", "/dir", text(&target)], 1, "8 could not be written");
    fs::remove_file(target.join("dir link")).unwrap();
    let expected =
        [("outside/victim", "untouched"), ("target/file link", "stored"), ("target/fine", "stored")];
    assert_eq!(listing(&world.path("out")), expected.map(|(name, bytes)| (name.into(), bytes.into())));
    agent.fails(&["file", "get", "/dir/..~1escaped", text(&target)], 1, "cannot be called");
}

#[test]
fn a_damaged_or_late_file_leaves_its_target_as_it_was_and_others_are_still_written() {
    let world = World::new();
    let (agent, other, out) = (world.machine("a"), world.machine("b"), world.path("out"));
    agent.run_with(&["file", "put", "/dir/long", "-"], long_text(1));
    agent.run_with(&["file", "put", "/dir/short", "-"], "short");
    let [pack] = &object_files(&world, ".pack")[..] else { panic!("there is not one pack") };
    let mut bytes = fs::read(pack).unwrap();
    fs::remove_file(pack).unwrap();
    other.fails(&["file", "get", "/dir/long"], 4, "is missing");
    assert_eq!(other.json(&["get", "/dir/long"])["$file"]["size"], 1_600_000);
    agent.fails(&["wait", "--peer", "b", "--timeout", "0"], 4, "b");

    bytes[600_000] ^= 1;
    write(pack, bytes);
    write(&out.join("long"), "earlier");
    let name = pack.file_name().unwrap().to_str().unwrap();
    agent.fails(&["file", "get", "/dir/long", text(&out.join("long"))], 5, name);
    agent.fails(&["file", "get", "-r", "/dir", text(&out)], 5, name);
    assert_eq!(listing(&out), [("long".into(), "earlier".into()), ("short".into(), "short".into())]);
    assert!(
        agent
            .fails(&["pack", "doctor"], 5, "store the same content again")
            .stdout
            .contains("bad block at byte")
    );
    assert_eq!(agent.run(&["status", "--check"]).code, 5);

    agent.run_with(&["file", "put", "/dir/long", "-"], long_text(1));
    agent.ok(&["pack", "build"]);
    agent.ok(&["pack", "doctor"]);
    agent.ok(&["status", "--check"]);
}

#[test]
fn an_interrupted_get_leaves_nothing() {
    let world = World::new();
    let (agent, out) = (world.machine("a"), world.path("out"));
    agent.run_with(&["file", "put", "/file", "-"], "content");
    fs::create_dir(&out).unwrap();
    // It waits for a service that is paused.
    let service = agent.serve(&[]);
    let signal = |name: &str| {
        assert!(
            Command::new("kill").args([name, &service.process.id().to_string()]).status().unwrap().success()
        )
    };
    signal("-STOP");
    let mut get = agent.start(&["file", "get", "/file", text(&out)]);
    eventually("a partial file", || files_in(&out).pop());
    let code = get.stop();
    signal("-CONT");
    assert_eq!((code, files_in(&out)), (-1, vec![]));
}

#[test]
fn objects_are_packed_and_retired_by_command() {
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.ok(&["pack", "build"]), "there is nothing to pack\n");
    agent.run_with(&["file", "put", "/file", "-"], "content");
    assert_eq!(agent.json(&["pack", "build", "--json"])["packs_written"], 1);
    let folder = fingerprint(&world.folder());
    assert!(agent.ok(&["pack", "retire-loose"]).contains("add --apply"));
    assert_eq!(fingerprint(&world.folder()), folder);
    agent.fails(&["pack", "retire-loose", "--workers", "17"], 2, "17");
    let done = agent.json(&["pack", "retire-loose", "--apply", "--workers", "2", "--json"]);
    assert!(done["retired"] == 1 && Path::new(done["audit_record"].as_str().unwrap()).is_file(), "{done}");
    assert_eq!(agent.json(&["pack", "build", "--incremental=false", "--json"])["packs_kept"], 0);
    assert_eq!(agent.ok(&["file", "get", "/file"]), "content");
}

#[test]
fn many_small_files_become_a_few_in_the_folder() {
    let world = World::new();
    let (agent, source) = (world.machine("a"), world.path("source"));
    (0..2000)
        .for_each(|number| write(&source.join(format!("{}/{number}", number % 7)), format!("file {number}")));
    agent.ok(&["file", "put", "-r", "/", text(&source)]);
    assert!(files_in(&world.folder()).len() < 12, "{:?}", files_in(&world.folder()));
    agent.ok(&["file", "get", "-r", "/", text(&world.path("copy"))]);
    assert!(listing(&world.path("copy")) == listing(&source));
}

#[test]
fn links_planted_in_the_object_store_are_not_written_or_removed_through() {
    let world = World::new();
    let (agent, outside) = (world.machine("a"), world.path("outside"));
    agent.run_with(&["file", "put", "/first", "-"], "first");
    agent.ok(&["pack", "build"]);
    let objects = object_files(&world, "CURRENT")[0].parent().unwrap().to_owned();
    for name in ["victim", "objects.idx", "blocks.idx", "index.meta.json"] {
        write(&outside.join(name), "untouched");
    }
    fs::hard_link(outside.join("victim"), objects.join("~syncthing~leaflog-0.tmp")).unwrap();
    symlink(outside.join("victim"), objects.join("~syncthing~leaflog-1.tmp")).unwrap();
    let before = listing(&outside);
    agent.run_with(&["file", "put", "/second", "-"], "second");
    agent.ok(&["pack", "build"]);
    for planted in ["~syncthing~leaflog-candidate.tmp", "gen-1"] {
        symlink(&outside, objects.join(planted)).unwrap();
        agent.fails(&["pack", "build", "--incremental=false"], 1, "move it away");
        fs::remove_file(objects.join(planted)).unwrap();
    }
    assert_eq!(listing(&outside), before);

    for moved in ["loose", "packs"] {
        fs::rename(objects.join(moved), outside.join(moved)).unwrap();
        symlink(outside.join(moved), objects.join(moved)).unwrap();
    }
    let before = listing(&outside);
    for content in ["third".into(), long_text(1)] {
        let ran = agent.run_with(&["file", "put", "/third", "-"], content);
        assert!(ran.code == 1 && ran.stderr.contains("move it away"), "{ran:?}");
    }
    agent.fails(&["pack", "retire-loose", "--apply"], 1, "move it away");
    assert_eq!(listing(&outside), before);
}

#[test]
fn the_routes_stream_files_with_ranges_and_conditions() {
    let world = World::new();
    let (service, content) = (listen(&world.machine("a")), long_text(1));
    let url = "/v1/files/dir/a%22b%0D%0A.html";
    let stored = service.request("PUT", &format!("{url}?executable"), &[], &content).json();
    assert_eq!((&stored["size"], &stored["executable"]), (&json!(content.len()), &json!(true)));
    let whole = service.get(url);
    assert!(whole.text() == content);
    assert_eq!(whole.header("content-type"), Some("application/octet-stream"));
    assert_eq!(whole.header("content-disposition"), Some("attachment; filename*=UTF-8''a%22b%0D%0A%2Ehtml"));
    let tag = whole.header("etag").unwrap();
    assert_eq!(service.request("HEAD", url, &[], "").header("content-length"), Some("1600000"));
    assert_eq!(service.request("GET", url, &[("If-None-Match", tag)], "").status, 304);

    let part = service.request("GET", url, &[("Range", "bytes=700000-700004"), ("If-Range", tag)], "");
    assert_eq!((part.status, part.text()), (206, &content[700_000..700_005]));
    assert_eq!(part.header("content-range"), Some("bytes 700000-700004/1600000"));
    let past = service.request("GET", url, &[("Range", "bytes=1600000-")], "");
    assert_eq!((past.status, past.header("content-range")), (416, Some("bytes */1600000")));
    for ignored in [&[("Range", "bytes=0-1,5-6")][..], &[("Range", "bytes=0-1"), ("If-Range", "\"other\"")]] {
        assert_eq!(service.request("GET", url, ignored, "").body.len(), content.len());
    }

    assert_eq!(service.request("PUT", url, &[("If-None-Match", "*")], "new").status, 412);
    assert_eq!(service.request("PUT", "/v1/files/dir", &[], "new").status, 409);
    assert_eq!(service.get("/v1/files/nothing").status, 404);
    assert_eq!(service.request("PUT", url, &[("If-Match", tag)], "").status, 200);
    assert_eq!((service.get(url).status, service.get(url).body), (200, vec![]));
    assert!(service.get(&format!("{url}?at={}", stored["version"].as_str().unwrap())).text() == content);
}

#[test]
fn an_upload_that_breaks_off_stores_nothing() {
    use std::io::{Read, Write};
    let world = World::new();
    let service = world.machine("a").serve(&["--http", "127.0.0.1:0"]);
    let mut socket = std::os::unix::net::UnixStream::connect(service.socket()).unwrap();
    socket
        .write_all(b"PUT /v1/files/cut HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nonly this")
        .unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(!answer.starts_with("HTTP/1.1 200"), "{answer}");
    assert_eq!(service.get("/v1/files/cut").status, 404);
}
