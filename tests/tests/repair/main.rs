//! Twins, restored backups, and what the doctor finds and brings back, on disks in memory.

mod background_checks;
mod contained;
#[cfg(unix)]
mod copies;
mod doctor;
mod faulty_peer;
mod identity;
mod losses;
mod panics;
mod sweeps;
mod twins;

use leaflog::{Batch, ErrorKind, Severity};
use leaflog_tests::git::noise;
use leaflog_tests::world::{Machine, tiny_world as world};
use serde_json::{Value, json};

fn file_of(tag: &str) -> Vec<u8> {
    noise(tag.bytes().map(u64::from).sum(), 9000)
}

/// Writes one of each kind of thing beneath `/<tag>`.
fn write_all_kinds(machine: &Machine, tag: &str) {
    machine.put(&format!("/{tag}/field"), tag).unwrap();
    machine.put(&format!("/{tag}/large"), &tag.repeat(70_000 / tag.len())).unwrap();
    machine.put_file(&format!("/{tag}/file"), &file_of(tag)[..]).unwrap();
    let entry = machine.add(&format!("/{tag}/entries"), &json!({"by": tag})).unwrap();
    let mut batch = Batch::new();
    batch.add_owned(&format!("/{tag}/owned"), &json!({"of": tag}), &entry).unwrap();
    batch.link(&format!("/{tag}/link"), &entry).unwrap();
    machine.commit(batch).unwrap();
}

/// Checks that a machine shows what [`write_all_kinds`] wrote, once each, whatever its entries are called now.
#[track_caller]
fn assert_has_all_kinds(machine: &Machine, tag: &str) {
    let tree = machine.tree()[tag].take();
    let children = |key: &str| tree[key].as_object().into_iter().flatten().collect::<Vec<_>>();
    let values =
        |key: &str| children(key).into_iter().map(|(_, value)| value.clone()).collect::<Vec<Value>>();
    assert_eq!(tree["field"], tag);
    assert!(tree["large"] == tag.repeat(70_000 / tag.len()), "the large value of {tag} differs");
    assert_eq!((values("entries"), values("owned")), (vec![json!({"by": tag})], vec![json!({"of": tag})]));
    assert_eq!(tree["link"], json!({"$link": format!("/{tag}/entries/{}", children("entries")[0].0)}));
    let mut bytes = Vec::new();
    machine.open_file(&format!("/{tag}/file")).unwrap().copy_to(&mut bytes).unwrap();
    assert!(bytes == file_of(tag), "the file of {tag} differs");
}

/// The value at a path, or why there is none.
fn read(machine: &Machine, path: &str) -> Result<Value, ErrorKind> {
    machine.get(path).map_err(|error| error.kind())?.ok_or(ErrorKind::NotFound)
}

fn warnings(machine: &Machine) -> String {
    machine.status().unwrap().warnings.join("\n")
}

/// All that the doctor says at one severity.
fn findings(machine: &Machine, severity: Severity) -> String {
    let all = machine.doctor().unwrap().findings.into_iter().filter(|found| found.severity == severity);
    all.map(|found| format!("{} {}\n", found.what, found.advice)).collect()
}
