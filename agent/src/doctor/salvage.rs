//! Reads whole batches out of conflict copies and damaged logs.

use std::collections::BTreeSet;

use leaflog_format::{Facts, LogBytes, LogCursor, LogId, MAX_DATA_BYTES, Period, names};

use crate::folder::Folder;
use crate::problem::Problem;

/// The logs that the files with these names are, or are conflict copies of.
pub(super) fn logs_of<'a>(files: impl Iterator<Item = &'a str>) -> BTreeSet<LogId> {
    let log = |file| match names::place_of(file)? {
        (machine, Period::Day(day), name) => {
            let (number, revision) = numbers(name)?;
            Some(LogId { machine, day, number, revision })
        }
        _ => None,
    };
    files.filter_map(log).collect()
}

/// The log's number and revision in a name. Sync tools add their marks before or after the extension.
fn numbers(name: &str) -> Option<(u32, u32)> {
    let digits = |text: &str| {
        text[..text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len())].parse().ok()
    };
    let revision = name.split(".r").skip(1).find_map(digits);
    Some((digits(name)?, revision.unwrap_or(1)))
}

/// The batches of each version of a log in its directory. A record file and a data file that belong together
/// may bear any two of the names, so every pair is tried; the CRCs and hashes say which fit.
/// Each file that cannot be read is added to `unread`.
pub(super) fn versions_of(folder: &Folder, log: &LogId, unread: &mut Vec<Problem>) -> Vec<Facts> {
    let dir = Period::Day(log.day).dir(log.machine);
    let mut names = folder.list(&dir).map_err(|problem| unread.push(problem)).unwrap_or_default();
    names.retain(|name| numbers(name) == Some((log.number, log.revision)));
    let mut read = |extension: &str| {
        let mut files = Vec::new();
        for name in names.iter().filter(|name| name.contains(extension)) {
            match folder.read(&format!("{dir}/{name}"), MAX_DATA_BYTES.into()) {
                Ok(bytes) => files.push(bytes),
                Err(problem) => unread.push(problem),
            }
        }
        files
    };
    let data = read(".data");
    let best = |records: Vec<u8>| {
        let pairs = data.iter().map(|data| LogBytes { records: records.clone(), data: data.clone() });
        pairs.map(|bytes| LogCursor::start(log).decode_batches(&bytes).facts).max_by_key(Facts::len)
    };
    read(".log").into_iter().filter_map(best).collect()
}
