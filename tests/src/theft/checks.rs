//! What must hold once the members have got all files.
//!
//! - They are complete and agree, with each other and with a machine that joins only then.
//! - Every write of a member is there, and so is each of the thief's that a member had verified when it heard of the removal.
//! - Nothing that the thief writes from then on is read.
//! - With every version of every file, the thief opens no key that was made after its removal.

use leaflog::Membership;
use leaflog::internals::identity_of;
use leaflog_format::encryption::KeyFile;
use serde_json::Value;

use super::{Theft, owner, thief};
use crate::encrypted::{Decryptor, is_key_file, recovery_secret, store_id};
use crate::logs::records;
use crate::model::Fact;
use crate::world::{Files, Machine, tree};

pub fn finish(theft: &mut Theft) {
    settle(theft);
    if !theft.is_removed {
        let remover = theft.members()[0];
        owner::remove_thief(theft, remover);
        assert!(theft.is_removed, "a member that has all files cannot remove the stolen machine");
        settle(theft);
    }
    approve_those_cut_off(theft);
    for member in theft.members() {
        owner::write(theft, member);
        assert_eq!(theft.encryption(member).unaware_of_removal, [""; 0]);
    }
    settle(theft);
    let agreed = check_agreement(theft);

    for machine in theft.thieves.clone() {
        thief::write(theft, machine);
        thief::seal_or_compact(theft, machine);
        theft.observe(machine);
    }
    settle(theft);
    assert_eq!(check_agreement(theft), agreed, "the thief has changed the tree after its removal");
    check_secrecy(theft);
}

/// Delivers everything to the members until none of them writes any more.
fn settle(theft: &mut Theft) {
    for _ in 0..20 {
        let mut has_changed = false;
        for member in theft.members() {
            has_changed |= theft.tool.update(member, &theft.world[member], "");
            theft.world[member].sync().expect("sync");
            theft.observe(member);
        }
        if !has_changed && theft.members().iter().all(|&member| theft.tool.due(member, "").is_empty()) {
            return theft.history.push("the members settle".into());
        }
    }
    panic!("the members never stop writing to the folder");
}

/// A member that the stolen machine had admitted, and of which the remover had not heard, needs a new approval.
fn approve_those_cut_off(theft: &mut Theft) {
    for member in theft.members() {
        let membership = theft.encryption(member).membership;
        assert_ne!(membership, Membership::Removed, "a member has been removed");
        if membership == Membership::AwaitingApproval {
            let sponsor = theft
                .members()
                .into_iter()
                .find(|&other| theft.may_write(other))
                .expect("some member is left");
            theft.approve(sponsor, member);
            theft.counts.add("a member that was cut off");
            settle(theft);
        }
    }
}

/// A tree without the thief's own files, if it may have destroyed their bytes. A record whose bytes are lost stays only in
/// the caches that had it.
fn comparable(theft: &Theft, mut tree: Value) -> Value {
    if theft.has_tampered {
        tree.as_object_mut().expect("the root is an object").remove("loot");
    }
    tree
}

fn check_agreement(theft: &Theft) -> Value {
    let members = theft.members();
    let first = &theft.world[members[0]];
    let (agreed, newcomer) = (comparable(theft, first.tree()), first.newcomer());
    for machine in members.iter().map(|&member| &theft.world[member]).chain([&newcomer]) {
        let name = &machine.computer.name;
        assert!(machine.is_complete(), "{name} is not complete: {:?}", machine.status());
        assert_eq!(comparable(theft, machine.tree()), agreed, "{name} differs");
        let uncached =
            machine.snapshot_uncached().and_then(|snapshot| tree(&snapshot)).expect("read without the cache");
        assert_eq!(comparable(theft, uncached), agreed, "{name} differs without its cache");
        check_files(theft, machine);
    }
    for (path, value) in &theft.must_stay {
        assert_eq!(agreed.pointer(path), Some(value), "{path} is lost");
    }
    agreed
}

fn check_files(theft: &Theft, machine: &Machine) {
    for (path, expected) in &theft.files {
        let mut bytes = Vec::new();
        let read = machine.open_file(path).and_then(|mut file| file.copy_to(&mut bytes));
        assert!(read.is_ok() && bytes == *expected, "{path} is lost on {}: {read:?}", machine.computer.name);
    }
}

/// Tries the keys of each of the thief's machines on everything, whatever the rules say of who is a member.
fn check_secrecy(theft: &mut Theft) {
    let versions = || {
        theft
            .tool
            .history("")
            .flat_map(|(name, versions)| versions.iter().flatten().map(move |bytes| (name, bytes)))
    };
    let key_files = versions().filter(|(name, _)| is_key_file(name));
    let key_files =
        Vec::from_iter(key_files.filter_map(|(_, bytes)| KeyFile::decode(bytes, store_id()).ok()));
    let was_known_before =
        |id: &u64| key_files.iter().any(|file| file.removed().is_empty() && file.key_ids.contains(id));
    let later_keys =
        Vec::from_iter(key_files.iter().flat_map(|file| &file.key_ids).filter(|id| !was_known_before(id)));
    assert!(!later_keys.is_empty(), "no key has been made since the removal");

    let newest: Files = theft.tool.held[&theft.members()[0]].clone();
    let values_read_by = |reader: &mut Decryptor| {
        let values = records(&reader.decrypt(&newest)).into_iter().filter_map(|record| match record.fact {
            Fact::Value(Value::String(text)) => Some(text),
            _ => None,
        });
        Vec::from_iter(values.filter(|text| theft.secrets.contains(text)))
    };
    assert!(
        !values_read_by(&mut Decryptor::of(recovery_secret().identity())).is_empty(),
        "the search finds nothing"
    );
    for &machine in &theft.thieves {
        let mut reader = Decryptor::of(identity_of(&theft.world[machine]));
        reader.learn(versions());
        assert!(
            !later_keys.iter().any(|id| reader.has_key(**id)),
            "the thief has a key from after its removal"
        );
        assert_eq!(
            values_read_by(&mut reader),
            [""; 0],
            "the thief reads what was written after its removal"
        );
    }
}
