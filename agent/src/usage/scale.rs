//! Weighs the records of one log. It changes nothing, so several logs can be weighed at once.

use leaflog_format::index::LogEntry;
use leaflog_format::{BlobRef, LogRead, NodePath};

use super::tally::{Class, Owner, Tally};
use crate::cached::garbage::weight;
use crate::compaction::{Judge, Verdict};
use crate::error::Result;
use crate::store::Published;

/// A record that names content in the object store.
pub(super) struct Reference {
    pub path: NodePath,
    pub is_file: bool,
    pub blob: BlobRef,
    pub class: Class,
}

pub(super) struct Weighed<'t> {
    /// The log's bytes, shared out among its records.
    pub tally: Tally<'t>,
    /// The content that they name.
    pub references: Vec<Reference>,
}

pub(super) struct Scale<'a, 't> {
    pub now: &'a Published,
    pub tally: &'a Tally<'t>,
    /// Whether an heir has copied the live records of the logs' machine.
    pub is_inherited: bool,
}

impl<'t> Scale<'_, 't> {
    /// The log takes so many `bytes` of the folder.
    pub fn weigh(&self, log: &LogEntry, read: &LogRead, mut bytes: u64) -> Result<Weighed<'t>> {
        // The weight of each run of records that have one owner and one class.
        let mut runs = Vec::<(Option<Owner>, Class, u64)>::new();
        let mut references = Vec::new();
        Judge::new(self.now, log).sift(read, |path, record, verdict| {
            let class = match verdict {
                Verdict::Live | Verdict::Stays if self.is_inherited => Class::Waiting,
                Verdict::Live | Verdict::Stays => Class::Live,
                Verdict::Garbage(_) => Class::History,
                Verdict::Copied(_) => Class::Waiting,
            };
            let owner = self.tally.owner_of(path);
            let is_collected =
                record.stored_hash.is_some_and(|hash| log.collected.binary_search(&hash).is_ok());
            if let Some(blob) = record.kind.blob(&record.value).filter(|_| owner.is_some() && !is_collected) {
                let is_file = record.kind.is_file() && !path.is_reserved();
                references.push(Reference { path: path.to_path(), is_file, blob, class });
            }
            match runs.last_mut() {
                Some(run) if run.0.as_ref().map(Owner::as_deref) == owner && run.1 == class => {
                    run.2 += weight(path, record)
                }
                _ => runs.push((owner.map(Owner::into_owned), class, weight(path, record))),
            }
            Ok(false)
        })?;
        self.now.cached.0.release();
        let mut tally = self.tally.for_log();
        let mut weights = runs.iter().map(|(.., weight)| weight).sum();
        for (owner, class, weight) in runs {
            let part = take_part(&mut bytes, &mut weights, weight);
            if let Some(owner) = owner {
                tally.add(log.id.machine, owner, class, part);
            }
        }
        tally.add_without_path(log.id.machine, Class::Live, bytes);
        Ok(Weighed { tally, references })
    }
}

/// Takes from `bytes` the part that falls to `weight`, out of all `weights` that are left. The parts add up exactly.
pub(super) fn take_part(bytes: &mut u64, weights: &mut u64, weight: u64) -> u64 {
    let part = (u128::from(*bytes) * u128::from(weight) / u128::from(*weights).max(1)) as u64;
    *bytes -= part;
    *weights -= weight;
    part
}
