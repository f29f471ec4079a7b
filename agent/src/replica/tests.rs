//! The replica by itself, with no writer and no store.

use std::sync::Arc;

use leaflog_format::MachineId;

use super::{Reading, Replica};
use crate::cached::keys::Space;
use crate::error::Error;
use crate::folder::Folder;
use crate::settings::Setup;
use crate::shared::Shared;

const FIRST_ID: MachineId = MachineId([1; 8]);
const SECOND_ID: MachineId = MachineId([2; 8]);

fn open(setup: &Setup, me: MachineId, predecessor: Option<MachineId>) -> Replica {
    let folder = Folder::new(setup.host.fs.clone(), &setup.folder, me);
    Replica::open(Arc::new(Shared::new(setup, folder)), predecessor).unwrap()
}

fn add_row(replica: &mut Replica, name: &[u8]) {
    let added = replica.edit(|edit| {
        edit.set(&Space::Large.key(&[name]), b"row");
        Ok(())
    });
    added.unwrap();
}

fn has_row(replica: &Replica, name: &[u8]) -> bool {
    replica.cached().get(&Space::Large.key(&[name])).unwrap().is_some()
}

#[test]
fn what_a_reading_takes_is_durable_at_once_or_else_undone() {
    let dir = tempfile::tempdir().unwrap();
    let setup = Setup::within(dir.path());
    let mut replica = open(&setup, FIRST_ID, None);

    let before = replica.savepoint();
    add_row(&mut replica, b"kept");
    replica.keep_or_undo(before, &Reading::unlimited(), Ok(())).unwrap();
    let before = replica.savepoint();
    add_row(&mut replica, b"undone");
    replica
        .keep_or_undo(before, &Reading::unlimited(), Err(Error::refused("the reading has failed")))
        .unwrap_err();
    assert!(!has_row(&replica, b"undone"));

    drop(replica);
    assert!(has_row(&open(&setup, FIRST_ID, None), b"kept"));
}

#[test]
fn a_cache_passes_to_a_successor_but_not_to_a_stranger() {
    let dir = tempfile::tempdir().unwrap();
    let setup = Setup::within(dir.path());
    let mut replica = open(&setup, FIRST_ID, None);
    add_row(&mut replica, b"old");
    replica.checkpoint().unwrap();
    drop(replica);

    assert!(has_row(&open(&setup, SECOND_ID, Some(FIRST_ID)), b"old"));
    assert!(!has_row(&open(&setup, SECOND_ID, None), b"old"));
}
