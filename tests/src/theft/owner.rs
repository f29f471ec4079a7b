//! What the owner does on the honest machines.

use leaflog::{ErrorKind, RemoveOptions};
use serde_json::json;

use super::{MAX_MACHINES, Theft};
use crate::encrypted::recovery_key;

/// Writes a key of its own, and one that everybody overwrites.
pub fn write(theft: &mut Theft, machine: usize) {
    let value = theft.next_value();
    let path = format!("/members/{value}");
    theft.say(machine, format!("writes {value}"));
    let has_heard = theft.has_heard(machine);
    let store = &theft.world[machine];
    match store.put(&path, &value).and_then(|_| store.put("/shared", &value)) {
        Ok(_) => {
            theft.secrets.extend(has_heard.then(|| value.clone()));
            theft.must_stay.insert(path, json!(value));
        }
        Err(error) => assert!(!theft.may_write(machine) && error.kind() == ErrorKind::Refused, "{error}"),
    }
}

pub fn store_file(theft: &mut Theft, machine: usize) {
    let path = format!("/files/{}", theft.next_value());
    let bytes = Vec::from_iter((0..theft.rng.usize(1..5000)).map(|_| theft.rng.u8(..)));
    theft.say(machine, format!("stores {path}"));
    match theft.world[machine].put_file(&path, &bytes[..]) {
        Ok(_) => _ = theft.files.insert(path, bytes),
        Err(error) => assert!(!theft.may_write(machine), "{error}"),
    }
}

pub fn seal(theft: &mut Theft, machine: usize) {
    theft.say(machine, "seals");
    let sealed = theft.world[machine].seal();
    assert!(sealed.is_ok() || !theft.may_write(machine), "{sealed:?}");
}

pub fn compact(theft: &mut Theft, machine: usize) {
    theft.say(machine, "compacts");
    if let Err(error) = theft.world[machine].compact(true) {
        let lacks_files = matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged);
        assert!(lacks_files || !theft.may_write(machine), "{error}");
    }
}

pub fn restart(theft: &mut Theft, machine: usize) {
    theft.say(machine, "loses power");
    theft.world[machine].cut_power(Some(&mut theft.rng));
    theft.world[machine].start().expect("open");
    theft.world[machine].sync().expect("sync");
}

pub fn wait_a_day(theft: &mut Theft, machine: usize) {
    theft.say(machine, "and all the others wait a day");
    theft.pass_a_day();
}

/// Adds a machine, by approval on this one or by the recovery key.
pub fn add_member(theft: &mut Theft, machine: usize) {
    if theft.rng.u8(..3) > 0 {
        theft.add_by_approval(machine);
    } else if theft.world.machines.len() < MAX_MACHINES {
        let new = theft.world.join();
        theft.say(new, "joins with the recovery key");
        theft.observe(new);
    }
}

/// Removes the stolen machine, if this one knows of it, and tells its own machines from the thief's.
pub fn remove_thief(theft: &mut Theft, machine: usize) {
    let Some(&stolen) = theft.thieves.first() else { return };
    theft.world[machine].catch_up().expect("catch up");
    if !theft.may_write(machine) || theft.has_heard(machine) {
        return;
    }
    let known = theft.world[machine].status().expect("status").machines;
    let known_ids = |machine: usize| {
        let ids = theft.world[machine].ids().into_iter().map(|id| id.to_string());
        ids.filter(|id| known.iter().any(|other| other.id == *id))
    };
    let Some(target) = known_ids(stolen).next() else { return };
    let mut options = RemoveOptions::default();
    options.accept_loss = true;
    let (key, store) = (recovery_key(), &theft.world[machine]);
    let removed = loop {
        let refusal = match store.remove_machine(&target, &key, &options) {
            Ok(removed) => break removed,
            // Its id is known from another machine's word, and its keys are still on their way.
            Err(error)
                if error.kind() == ErrorKind::Pending && error.to_string().contains("have not arrived") =>
            {
                return;
            }
            Err(error) => error.to_string(),
        };
        let asked = known.iter().find(|other| refusal.contains(&format!("({})", other.id))).expect(&refusal);
        let is_mine = theft.members().into_iter().flat_map(known_ids).any(|id| id == asked.id);
        if is_mine { &mut options.keep } else { &mut options.also }.push(asked.id.clone());
    };
    theft.say(machine, format!("removes {target} with {options:?}: {removed:?}"));
    theft.counts.add(if theft.is_removed { "two removals at once" } else { "a removal" });
    if !options.keep.is_empty() {
        theft.counts.add("a member admitted again");
    }
    if !options.also.is_empty() {
        theft.counts.add("a spare machine removed too");
    }
    theft.is_removed = true;
}
