//! Reads whole batches out of conflict copies and damaged logs.

use std::collections::BTreeSet;

use leaflog_format::{Facts, LogBytes, LogCursor, LogId, LogPart, MAX_DATA_BYTES};

use crate::folder::{Folder, Role, original_of};
use crate::problem::{Problem, Reason};

/// The logs that the files with these names are, or are conflict copies of.
pub(super) fn logs_of<'a>(files: impl Iterator<Item = &'a str>) -> BTreeSet<LogId> {
    let log = |file| match Role::of(&original_of(file)?) {
        Role::Log(log, _) => Some(log),
        _ => None,
    };
    files.filter_map(log).collect()
}

/// The batches of each version of a log in its directory. A record file and a data file that belong together
/// may bear any two of the names, so every pair is tried; the CRCs and hashes say which fit.
/// Each file that cannot be read is added to `unread`.
pub(super) fn versions_of(folder: &Folder, log: &LogId, unread: &mut Vec<Problem>) -> Vec<Facts> {
    let data_files = read_versions(folder, &log.file(LogPart::Data), unread);
    let best_pairing = |records: Vec<u8>| {
        let pairs = data_files.iter().map(|data| LogBytes { records: records.clone(), data: data.clone() });
        pairs.map(|bytes| LogCursor::start(log).decode_batches(&bytes).facts).max_by_key(Facts::len)
    };
    read_versions(folder, &log.file(LogPart::Records), unread).into_iter().filter_map(best_pairing).collect()
}

fn read_versions(folder: &Folder, file: &str, unread: &mut Vec<Problem>) -> Vec<Vec<u8>> {
    let mut note = |problem| {
        if !unread.contains(&problem) {
            unread.push(problem);
        }
    };
    let names = folder.versions_of(file).map_err(&mut note).unwrap_or_default();
    let read = |name: &String| match folder.open(name)? {
        file if file.len() > MAX_DATA_BYTES.into() => Err(file.problem(Reason::Mismatched)),
        file => file.read_sound_part(0, file.len() as usize),
    };
    names.iter().filter_map(|name| read(name).map_err(&mut note).ok()).collect()
}
