//! Encrypted stores: what the cloud cannot read or forge, how machines join and are removed, and the commands for that.

#[cfg(unix)]
mod commands;
mod joining;
mod removal;
mod secrecy;
mod simulator;
mod sweeps;
mod tampering;
#[cfg(target_os = "linux")]
mod terminal;

use leaflog::internals::Credential;
use leaflog::{Encryption, Error, ErrorKind, RemoveOptions, Removed};
use leaflog_format::encryption::Code;
use leaflog_tests::encrypted::recovery_key;
use leaflog_tests::host::Computer;
use leaflog_tests::world::{Machine, World};

/// Checks that something has failed with this kind of error, and has named the `cause`.
#[track_caller]
fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it should fail");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
}

fn encryption(machine: &Machine) -> Encryption {
    machine.status().unwrap().encryption.unwrap()
}

fn read(machine: &Machine, path: &str) -> leaflog::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    machine.open_file(path)?.copy_to(&mut bytes).map(|()| bytes)
}

/// Copies the directory of `from` to `to`, which then syncs.
fn give(from: &Machine, to: &Machine) {
    from.files_in(&from.dir()).into_iter().for_each(|(name, bytes)| to.receive(&(name, Some(bytes))));
    to.sync().unwrap();
}

/// A computer that has the whole folder of `member`, and has not joined.
fn outsider(world: &World, member: usize, name: &str) -> Machine {
    let computer = Computer::new(name, 1000 + world.machines.len() as u64);
    computer.clock.set(world.now());
    let outsider = Machine::blank(computer, world.settings.clone(), true);
    world[member].flush().unwrap();
    let files = world[member].files_in("machines");
    files.into_iter().for_each(|(name, bytes)| outsider.receive(&(name, Some(bytes))));
    outsider
}

fn store_code(member: &Machine) -> Credential {
    Credential::StoreCode(Code::of_store(&encryption(member).store_code.unwrap()).unwrap())
}

/// A machine that has asked to join, and whose request `member` has got.
fn applicant(world: &World, member: usize, name: &str) -> Machine {
    let mut applicant = outsider(world, member, name);
    applicant.join_with(&store_code(&world[member])).unwrap();
    give(&applicant, &world[member]);
    applicant
}

/// Adds a machine that `member` approves, and returns its index. Only those two have heard of it.
fn add_by_approval(world: &mut World, member: usize, name: &str) -> usize {
    let new = applicant(world, member, name);
    assert!(world[member].approve(&encryption(&new).machine_code.unwrap()).unwrap());
    give(&world[member], &new);
    give(&new, &world[member]);
    world.machines.push(new);
    world.machines.len() - 1
}

fn remove(
    remover: &Machine,
    name: &str,
    adjust: impl FnOnce(&mut RemoveOptions),
) -> leaflog::Result<Removed> {
    let mut options = RemoveOptions::default();
    adjust(&mut options);
    remover.remove_machine(name, &recovery_key(), &options)
}
