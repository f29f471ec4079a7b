//! Whatever the cloud does to a machine's files, a reader's answers are right, old or pending, and right again once the true
//! files arrive. The tests of the `format` crate flip every byte of a page; these go through the whole engine.

use data_encoding::BASE64;
use leaflog::{ErrorKind, Snapshot};
use leaflog_format::encryption::{PAGE_OVERHEAD, PageSize};
use leaflog_tests::git::noise;
use leaflog_tests::memfs::Bytes;
use leaflog_tests::world::{A, Files, Machine, World};
use serde_json::{Value, json};

use crate::read;

/// A writer of which the reader has yet to hear, so that its `member` file and its key files matter too.
struct Scene {
    /// It is stopped, and each trial starts a copy of it.
    reader: Machine,
    /// The writer's files after each of its steps.
    versions: Vec<Files>,
    /// The tree after each of those steps, and before the first.
    trees: Vec<Value>,
    /// Other files that verify where they belong: those of another member, who has written the same.
    of_another_member: Files,
}

fn file_bytes() -> Vec<u8> {
    noise(1, 70_000)
}

/// Each step but the last writes once. Its logs and its pack get several pages.
const STEPS: [fn(&Machine); 5] = [
    |machine| drop(machine.put("/a", &BASE64.encode(&noise(2, 40_000))).unwrap()),
    |machine| drop(machine.put_file("/file", &file_bytes()[..]).unwrap()),
    |machine| drop((machine.put("/b", &"sealed").unwrap(), machine.seal().unwrap())),
    |machine| drop(machine.put("/b", &"open").unwrap()),
    |machine| drop(machine.put("/c", &"last").unwrap()),
];

impl Scene {
    fn new() -> Self {
        let mut world = World::encrypted(1);
        let (writer, other) = (world.stranger("writer"), world.stranger("other"));
        let (mut versions, mut trees) = (Vec::new(), vec![json!({})]);
        for step in STEPS {
            for machine in [&writer, &other] {
                step(machine);
                machine.flush().unwrap();
            }
            versions.push(writer.files_in(&writer.dir()));
            trees.push(writer.tree());
        }
        let moved = |(name, bytes): (String, Bytes)| (name.replace(&other.dir(), &writer.dir()), bytes);
        let of_another_member = other.files_in(&other.dir()).into_iter().map(moved).collect();
        world[A].stop();
        Self { reader: world.machines.remove(A), versions, trees, of_another_member }
    }

    fn files(&self) -> &Files {
        self.versions.last().unwrap()
    }

    /// Gives a reader all files, but `forged` in the place of one. It says whether that reader came to hold the newest tree.
    fn trial(&self, name: &str, forged: Vec<u8>, how: &str) -> bool {
        let mut reader = self.reader.fork(1);
        reader.start().unwrap();
        self.files().iter().for_each(|(name, bytes)| reader.receive(&(name.clone(), Some(bytes.clone()))));
        reader.receive(&(name.into(), Some(forged.into())));
        reader.catch_up().unwrap();
        let trial = format!("{name} {how}");
        self.check(&reader.snapshot(), &trial);
        match reader.snapshot_uncached() {
            Ok(snapshot) => self.check(&snapshot, &trial),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Pending, "{trial}: {error}"),
        }
        match read(&reader, "/file") {
            Ok(bytes) => assert!(bytes == file_bytes(), "{trial} gives other bytes"),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                assert_eq!(reader.tree(), json!({}), "{trial}")
            }
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged), "{trial}: {error}")
            }
        }
        let newest = self.trees.last().unwrap();
        let is_unnoticed = reader.status().unwrap().complete && reader.tree() == *newest;

        reader.receive(&(name.into(), Some(self.files()[name].clone())));
        reader.sync().unwrap();
        assert!(reader.is_complete() && reader.tree() == *newest, "{trial} does lasting harm");
        is_unnoticed
    }

    /// Each value is one that the writer has had there. A reader that calls a path absent shows one of the writer's trees.
    fn check(&self, snapshot: &Snapshot, trial: &str) {
        for key in ["a", "b", "c", "file"] {
            match snapshot.get::<Value>(&format!("/{key}")) {
                Ok(Some(value)) => {
                    assert!(self.trees.iter().any(|tree| tree[key] == value), "{trial}: {key}")
                }
                Ok(None) => assert!(self.trees.contains(&snapshot.get("/").unwrap().unwrap()), "{trial}"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Pending, "{trial}: {error}"),
            }
        }
    }

    /// As [`trial`](Self::trial), for a file that its writer never wrote. Unless nobody needs that file, that must be noticed.
    fn assert_noticed(&self, name: &str, forged: Vec<u8>, how: &str) {
        let is_spare = name.ends_with("/member") || name.contains("/objects/") || name.contains("/keys/");
        assert!(!self.trial(name, forged, how) || is_spare, "{name} {how} goes unnoticed");
    }
}

/// In each page: the first byte of the signature, of the key id and of the ciphertext, and the last of the tag.
fn places_in(name: &str, len: usize) -> Vec<usize> {
    let page = PageSize::of(name).stored();
    let in_page = |start: usize| [start, start + 64, start + 72, len.min(start + page) - 1];
    (0..len).step_by(page).flat_map(in_page).collect()
}

#[test]
fn a_flipped_byte_is_noticed_in_each_field_of_each_page() {
    let scene = Scene::new();
    assert!(scene.files().len() >= 12, "{:?}", scene.files().keys());
    for (name, bytes) in scene.files() {
        assert!(scene.trial(name, bytes.to_vec(), "unchanged"));
        for at in places_in(name, bytes.len()) {
            let mut forged = bytes.to_vec();
            forged[at] ^= 1;
            scene.assert_noticed(name, forged, &format!("flipped at {at}"));
        }
    }
}

#[test]
fn a_file_that_is_cut_is_pending_even_between_two_pages() {
    let scene = Scene::new();
    for (name, bytes) in scene.files() {
        let starts = (0..bytes.len()).step_by(PageSize::of(name).stored());
        let lengths = starts.flat_map(|start| [start, start + PAGE_OVERHEAD]).chain([bytes.len() - 1]);
        for len in lengths.filter(|&len| len < bytes.len()) {
            scene.assert_noticed(name, bytes[..len].to_vec(), &format!("cut to {len}"));
        }
    }
}

#[test]
fn a_page_or_a_file_counts_nowhere_but_in_its_own_place() {
    let scene = Scene::new();
    let mut swaps_of_pages = 0;
    let neighbours = scene.files().iter().cycle().skip(1);
    for ((name, bytes), (neighbour, other_bytes)) in scene.files().iter().zip(neighbours) {
        scene.assert_noticed(name, other_bytes.to_vec(), &format!("replaced by {neighbour}"));
        let page = PageSize::of(name).stored();
        if let Some(theirs) = scene.of_another_member.get(name) {
            scene.assert_noticed(name, theirs.to_vec(), "replaced by another member's");
            if bytes.len() > page {
                let spliced = [&bytes[..page], &theirs[page..]].concat();
                scene.assert_noticed(name, spliced, "continued by another member's");
            }
        }
        if bytes.len() > 2 * page {
            let swapped = [&bytes[page..2 * page], &bytes[..page], &bytes[2 * page..]].concat();
            scene.assert_noticed(name, swapped, "with two pages swapped");
            swaps_of_pages += 1;
        }
    }
    assert!(swaps_of_pages > 0);
}

#[test]
fn an_earlier_version_of_a_file_gives_only_old_answers() {
    let scene = Scene::new();
    let mut trials = 0;
    for (step, files) in scene.versions.iter().enumerate() {
        for (name, old) in
            files.iter().filter(|(name, old)| scene.files().get(*name).is_some_and(|it| it != *old))
        {
            scene.trial(name, old.to_vec(), &format!("as after step {step}"));
            trials += 1;
        }
    }
    assert!(trials > 5, "{trials}");
}

#[test]
fn the_same_file_in_plaintext_is_never_read() {
    let scene = Scene::new();
    let mut decryptor =
        leaflog_tests::encrypted::Decryptor::of(leaflog_tests::encrypted::recovery_secret().identity());
    for (name, plain) in decryptor.decrypt(scene.files()) {
        if plain != scene.files()[&name] {
            assert!(!plain.is_empty(), "{name} has not been decrypted");
            scene.assert_noticed(&name, plain.to_vec(), "in plaintext");
        }
    }
}
