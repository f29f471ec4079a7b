//! What the thief does. Any of it may fail, since the thief's own store is in a poor state.

use super::Theft;
use crate::world::Delivery;

/// Takes a machine. Half of the time the thief also runs a copy of its home, which has the same keys.
pub fn steal(theft: &mut Theft) {
    let stolen = theft.rng.usize(..theft.world.machines.len());
    // A write that has never left the stolen machine is gone with it, so only what a member has verified must stay.
    theft.world[stolen].sync().expect("sync");
    theft.observe(stolen);
    for member in theft.members().into_iter().filter(|&member| member != stolen) {
        theft.deliver_everything(member);
        theft.observe(member);
    }
    theft.thieves.push(stolen);
    theft.say(stolen, "is stolen");
    theft.world[stolen].disk().write_back();
    theft.image = Some(theft.world[stolen].fork(theft.rng.u64(..)));
    if theft.rng.bool() {
        let mut copy = theft.world[stolen].fork(theft.rng.u64(..));
        copy.computer.name = "the thief's own".into();
        copy.start().expect("open");
        let index = theft.world.machines.len();
        theft.tool.held.insert(index, theft.tool.held[&stolen].clone());
        theft.world.machines.push(copy);
        theft.thieves.push(index);
        theft.counts.add("a copied home");
    }
}

pub fn write(theft: &mut Theft, machine: usize) {
    let value = theft.next_value();
    theft.say(machine, format!("writes {value}"));
    let store = &theft.world[machine];
    let written = store.put(&format!("/thief/{value}"), &value).and_then(|_| store.put("/shared", &value));
    if theft.rng.bool() {
        let _ = written.and_then(|_| store.flush());
    }
}

pub fn store_file(theft: &mut Theft, machine: usize) {
    let value = theft.next_value();
    theft.say(machine, format!("stores a file {value}"));
    let _ = theft.world[machine].put_file(&format!("/loot/{value}"), value.repeat(300).as_bytes());
}

pub fn seal_or_compact(theft: &mut Theft, machine: usize) {
    let compacts = theft.rng.bool();
    theft.say(machine, if compacts { "compacts" } else { "seals" });
    let store = &theft.world[machine];
    let _ = if compacts { store.compact(true).map(drop) } else { store.seal().map(drop) };
}

/// Admits a further machine, in the hope that it outlasts the removal.
pub fn admit_spare(theft: &mut Theft, machine: usize) {
    let spare = theft.world.machines.len();
    theft.thieves.push(spare);
    match theft.add_by_approval(machine) {
        Some(_) => theft.counts.add("a spare machine"),
        None => _ = theft.thieves.pop(),
    }
}

/// Goes back to the image of the stolen machine, and writes another history under the same names.
pub fn rewrite_history(theft: &mut Theft, _: usize) {
    let stolen = theft.thieves[0];
    let Some(mut image) = theft.image.as_ref().map(|image| image.fork(theft.rng.u64(..))) else { return };
    theft.say(stolen, "goes back to its image");
    theft.world[stolen].stop();
    image.computer.clock.set(theft.world.now());
    image.start().expect("open");
    theft.tool.held.insert(stolen, image.files_in("machines"));
    theft.world.machines[stolen] = image;
    for _ in 0..theft.rng.usize(1..4) {
        write(theft, stolen);
    }
    theft.observe(stolen);
    theft.has_tampered = true;
    theft.counts.add("a rewritten history");
}

/// Deletes or garbles one of its files in the cloud. It spares what members stored before the theft: whoever has the cloud's
/// login can destroy any file, and nothing is promised against that.
pub fn destroy_a_file(theft: &mut Theft, machine: usize) {
    let own = theft.world[machine].files_in(&theft.world[machine].dir());
    let is_spared = |name: &str| {
        theft.image.as_ref().is_some_and(|image| image.folder().contains_key(name))
            && name.contains("/objects/")
    };
    let own = Vec::from_iter(own.into_iter().filter(|(name, _)| !is_spared(name)));
    let Some((name, bytes)) = theft.rng.choice(own) else { return };
    theft.say(machine, format!("destroys {name}"));
    let garbled = theft.rng.bool().then(|| Vec::from_iter(bytes.iter().rev().copied()).into());
    let delivery: Delivery = (name, garbled);
    theft.world[machine].receive(&delivery);
    theft.has_tampered = true;
    theft.counts.add("a destroyed file");
}
