//! The part of a sweep that removes loose objects. One pool of workers reads each packed copy once more, while the sweep's
//! own thread lists the directories and makes the removals.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};

use itertools::Itertools;
use leaflog_format::Sha256;
use leaflog_format::objects::names;
use parking_lot::Mutex;

use super::Objects;
use super::resolver::Resolver;
use super::sweep::{Scope, Sweep};
use crate::error::Result;
use crate::folder::FileVersion;
use crate::problem::Problem;

/// The most workers that can be asked for.
pub(crate) const MAX_WORKERS: usize = 16;
/// How many objects are checked before any of them is removed. The workers may be ahead by as many again.
const GROUP: usize = 256;
/// How many of the generation's objects are looked at to choose the number of workers.
const SAMPLES: u64 = 64;
/// Below this, more workers only get in each other's way.
const LARGE_OBJECT_BYTES: u64 = 256 << 10;

/// A loose file that has been looked up in the generation.
#[derive(Clone, Copy)]
struct CheckedLoose {
    digest: Sha256,
    version: FileVersion,
    /// Whether the generation holds a good copy.
    is_packed: bool,
}

fn check(
    objects: &Objects,
    confined: &mut Resolver,
    digest: &Sha256,
) -> Result<Option<CheckedLoose>, Problem> {
    // A file that cannot be looked at is not removed.
    let Ok(version) = objects.folder.stat(&names::loose(objects.me(), digest)) else { return Ok(None) };
    let place = confined.places(digest).pop();
    if let Some(place) = &place {
        confined.read_copy(digest, place)?;
    }
    Ok(Some(CheckedLoose { digest: *digest, version, is_packed: place.is_some() }))
}

type Verdict = Result<Option<CheckedLoose>, Problem>;

/// An object to check, and where to send the verdict.
type Job = (Sha256, SyncSender<Verdict>);

/// Checks the objects of `jobs` until there are no more, or the sweep has ended.
fn work(objects: &Objects, mut confined: Resolver, jobs: &Mutex<Receiver<Job>>, has_ended: &AtomicBool) {
    while !has_ended.load(Ordering::Relaxed) {
        let Ok((digest, verdict)) = jobs.lock().recv() else { return };
        // Nobody listens if the sweep has ended meanwhile.
        let _ = verdict.send(check(objects, &mut confined, &digest));
    }
}

impl Sweep<'_> {
    /// Removes loose objects, and the directories that this empties. With 0 `workers`, it chooses their number.
    pub fn retire_loose(&mut self, workers: usize, scope: Scope) -> Result<()> {
        let objects = self.operation.objects;
        self.report.workers = if workers == 0 { self.choose_workers()? } else { workers };
        let dirs = objects.loose_dirs()?;
        let digests = dirs.iter().map(|dir| -> Result<_> { Ok(objects.loose_in(dir)?) }).flatten_ok();
        if self.report.workers == 1 {
            let mut confined = self.proof.confined.for_another_thread();
            self.retire_all(digests.map_ok(|digest| check(objects, &mut confined, &digest)), scope)?;
        } else {
            self.retire_with_pool(digests, scope)?;
        }
        for dir in dirs.iter().filter(|_| self.report.applied) {
            self.watch.unless_held(&dir.name, || {
                objects.shared.durable_dirs.lock().remove(&dir.name);
                objects.folder.remove_dir(&dir.name)
            })?;
        }
        Ok(())
    }

    fn retire_with_pool(
        &mut self,
        mut digests: impl Iterator<Item = Result<Sha256>>,
        scope: Scope,
    ) -> Result<()> {
        let objects = self.operation.objects;
        let (queue, jobs) = mpsc::channel::<Job>();
        let jobs = &Mutex::new(jobs);
        let has_ended = &AtomicBool::new(false);
        std::thread::scope(|threads| {
            for _ in 0..self.report.workers {
                let confined = self.proof.confined.for_another_thread();
                threads.spawn(move || work(objects, confined, jobs, has_ended));
            }
            let mut awaited = VecDeque::new();
            let next_verdict = move || -> Result<Option<Verdict>> {
                for digest in digests.by_ref().take(2 * GROUP - awaited.len()) {
                    let (sender, verdict) = mpsc::sync_channel(1);
                    queue.send((digest?, sender)).expect("the queue outlives the pool");
                    awaited.push_back(verdict);
                }
                Ok(awaited.pop_front().map(|verdict| verdict.recv().expect("a worker does not panic")))
            };
            // The queue closes when this returns, which ends the workers that wait.
            let retired =
                self.retire_all(std::iter::repeat_with(next_verdict).map_while(Result::transpose), scope);
            has_ended.store(true, Ordering::Relaxed);
            retired
        })
    }

    /// Removes what is spare, a group at a time. If a check fails, nothing more is removed.
    fn retire_all(&mut self, verdicts: impl Iterator<Item = Result<Verdict>>, scope: Scope) -> Result<()> {
        let objects = self.operation.objects;
        for group in &verdicts.chunks(GROUP) {
            let checked = group.map(|verdict| verdict?.map_err(|problem| objects.own_error(problem)));
            self.retire_checked(&checked.flatten_ok().collect::<Result<Vec<_>>>()?, scope)?;
        }
        Ok(())
    }

    fn retire_checked(&mut self, checked: &[CheckedLoose], scope: Scope) -> Result<()> {
        if self.report.applied {
            let spare = checked.iter().filter(|loose| self.is_spare(loose, scope));
            let count = spare.clone().count() as u64;
            if count > 0 {
                self.announce_removal(count)?;
            }
            self.operation.objects.forget_loose(spare.map(|loose| loose.digest))?;
        }
        for loose in checked {
            (self.operation.progress)("loose objects", self.report.retired + self.report.retained)?;
            if self.is_spare(loose, scope)
                && let Some(freed) = self.retire(loose)?
            {
                self.report.retired += 1;
                self.report.bytes_freed += freed;
            } else {
                self.report.retained += 1;
            }
        }
        Ok(())
    }

    fn is_spare(&self, loose: &CheckedLoose, scope: Scope) -> bool {
        (loose.is_packed || scope == Scope::Everything)
            && self.authored.has(&loose.digest.0)
            && !self.proof.needed.loose.contains(&loose.digest)
    }

    /// Removes one file and returns the bytes freed, unless it is in use or has changed since it was checked.
    fn retire(&mut self, loose: &CheckedLoose) -> Result<Option<u64>> {
        let objects = self.operation.objects;
        let name = names::loose(objects.me(), &loose.digest);
        let remove = || {
            if !self.report.applied {
                return Ok(Some(loose.version.disk_bytes()));
            }
            objects.folder.remove_if(&name, |found| found == loose.version)
        };
        let freed = self.watch.unless_held(&name, remove)?.flatten();
        self.deferred |= freed.is_none();
        Ok(freed)
    }

    /// One worker, or up to four if a sample of the generation has a large object.
    fn choose_workers(&self) -> Result<usize> {
        let Some((_, table)) = &self.proof.catalog.generation else { return Ok(1) };
        let longest = table.longest_of_sample(&self.operation.objects.folder, SAMPLES)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(if longest >= LARGE_OBJECT_BYTES { cores.min(4) } else { 1 })
    }
}
