//! Writes one new run in the place of a snapshot's newest ones.

use std::ops::Bound;
use std::sync::Arc;

use crate::merge::{Merge, Source};
use crate::run::{self, Cursor, Run, RunId, Writer};
use crate::snapshot::find;
use crate::{Change, Error, Snapshot, Storage, Tuning};

/// What a new run is made of: all of a snapshot but its oldest `keep` runs.
pub(crate) struct Rewrite {
    pub storage: Arc<dyn Storage>,
    pub tuning: Tuning,
    /// The number of the new run.
    pub number: u64,
    pub snapshot: Snapshot,
    pub keep: usize,
}

impl Rewrite {
    /// Writes the run, with `changes` as its newest rows. It is not synced. `after_part` is called after every few megabytes.
    pub fn write(
        &self,
        changes: &[Change],
        after_part: impl Fn() -> Result<(), Error>,
    ) -> Result<Run, Error> {
        let file = self.storage.create(&run::file_name(self.number));
        let file = file.map_err(|error| Error::on("its directory", error))?;
        let mut writer = Writer::new(file, self.tuning.part_rows);
        let (kept, runs) = self.snapshot.runs.split_at(self.keep);
        let mut merge = Merge::new(false);
        for run in runs {
            // What is copied gets a new checksum, so a page that went bad after its first check would stay wrong for ever.
            run.forget_checks();
            merge.push(Source::Run(Cursor::forward(run, &[])?))?;
        }
        merge.push(Source::Memory(Box::new(self.snapshot.tail_rows(&[], Bound::Unbounded))))?;
        merge.push(Source::Memory(Box::new(changes.iter().copied())))?;
        while let Some(row) = merge.next()? {
            // A deletion is needed only while an older run holds its key. Each one that stays slows down a scan.
            if row.1.is_some() || find(kept, row.0)?.is_some() {
                writer.push(row)?;
            }
            if merge.read_bytes >= self.tuning.release_bytes {
                merge.read_bytes = 0;
                runs.iter().for_each(|run| run.release());
                after_part()?;
            }
        }
        Run::open(&*self.storage, RunId { number: self.number, checksum: writer.finish()? })
    }
}

/// A merge that was put off because it is long. It needs no access to the [`Cache`](crate::Cache), which can be written
/// meanwhile. For as long as it lives, the cache leaves its runs and its new file alone.
pub struct LongMerge(pub(crate) Arc<Rewrite>);

/// The result of a [`LongMerge`], for [`Cache::finish_long_merge`](crate::Cache::finish_long_merge).
///
/// It holds the replaced runs. Letting go of large ones takes a while, so drop it where no writer waits.
pub struct Merged {
    pub(crate) rewrite: Arc<Rewrite>,
    /// `None` once the cache has taken it.
    pub(crate) run: Option<Result<Run, Error>>,
}

impl LongMerge {
    /// Writes the new run and syncs it. A failure is reported when the merge is finished.
    pub fn run(self) -> Merged {
        let rewrite = self.0;
        let name = run::file_name(rewrite.number);
        let sync = || rewrite.storage.sync(&name).map_err(|error| Error::on(&name, error));
        // While a disk writes hundreds of megabytes for one sync, every other sync waits. So this one goes in parts.
        let run = rewrite.write(&[], sync).and_then(|run| sync().map(|()| run));
        Merged { rewrite, run: Some(run) }
    }
}
