//! The order in which writes are listed. A write's *place* is its version, inverted, and then its path.

use std::collections::BTreeSet;

use leaflog_format::{PathRef, Version};

use crate::batch::parse_read_path;
use crate::error::{Error, Result};
use crate::json::quote;

/// The bytes by which a write is sorted. No place is the start of another.
pub(super) fn place(version: Version, path: PathRef) -> Vec<u8> {
    let mut place = (!version.0).to_be_bytes().to_vec();
    for key in path.to_path().keys() {
        // No byte of UTF-8 is above 0xF4. Raising each leaves the two lowest values free to end a key, and a path.
        place.extend(key.bytes().map(|byte| byte + 2));
        place.push(1);
    }
    place.push(0);
    place
}

/// The version with which a place starts.
pub(super) fn version_at(place: &[u8]) -> Version {
    Version(!u64::from_be_bytes(*place.first_chunk().expect("a place starts with a version")))
}

/// How long the place is with which a row starts.
pub(super) fn place_len(row: &[u8]) -> usize {
    let path_start = size_of::<Version>();
    path_start + row[path_start..].iter().take_while(|&&byte| byte != 0).count() + 1
}

pub(super) fn parse_cursor(cursor: &str) -> Result<Vec<u8>> {
    let (version, path) = cursor.split_at(cursor.find('/').unwrap_or(cursor.len()));
    match (version.parse(), parse_read_path(path)) {
        (Ok(version), Ok(parsed)) if !path.is_empty() => Ok(place(version, parsed.as_ref())),
        _ => Err(Error::invalid(format_args!(
            "{} is not a cursor of a history; give the version of the last write that you have, followed by its path",
            quote(cursor)
        ))),
    }
}

/// The first so many of the places that have been met, in whatever order those come.
pub(super) struct FirstPlaces {
    /// Without a limit, every place is among the first.
    limit: Option<usize>,
    places: BTreeSet<Vec<u8>>,
}

impl FirstPlaces {
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit, places: BTreeSet::new() }
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| self.places.len() >= limit)
    }

    /// The last place within the limit, once so many have been met.
    pub fn border(&self) -> Option<&[u8]> {
        self.places.last().filter(|_| self.is_full()).map(Vec::as_slice)
    }

    /// Whether enough places have been met that come before this one.
    pub fn excludes(&self, place: &[u8]) -> bool {
        self.is_full() && self.border().is_none_or(|border| border < place)
    }

    /// Meets a place, and says whether it is among the first so far.
    pub fn admit(&mut self, place: &[u8]) -> bool {
        let Some(limit) = self.limit else { return true };
        if self.excludes(place) {
            return false;
        }
        self.places.insert(place.to_vec());
        if self.places.len() > limit {
            self.places.pop_last();
        }
        true
    }
}
