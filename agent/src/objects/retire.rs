//! The part of a sweep that removes loose objects. Workers read each packed copy once more; removals are
//! made one at a time.

use std::sync::atomic::{AtomicUsize, Ordering};

use leaflog_format::Sha256;
use leaflog_format::objects::names;

use super::Objects;
use super::resolver::Resolver;
use super::sweep::{Scope, Sweep};
use crate::error::Result;
use crate::folder::FileVersion;
use crate::problem::Problem;

/// The most workers that can be asked for.
pub(crate) const MAX_WORKERS: usize = 16;
/// How many objects are checked before any of them is removed.
const QUEUE: usize = 256;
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

/// Checks a queue of objects, with one thread for each resolver. A failure stops them all.
fn check_all(
    objects: &Objects,
    resolvers: &mut [Resolver],
    queue: &[Sha256],
) -> Result<Vec<CheckedLoose>, Problem> {
    let next = AtomicUsize::new(0);
    let work = |resolver: &mut Resolver| {
        let digests = std::iter::from_fn(|| queue.get(next.fetch_add(1, Ordering::Relaxed)));
        let checked = digests.filter_map(|digest| check(objects, resolver, digest).transpose());
        let checked: Result<Vec<_>, _> = checked.collect();
        if checked.is_err() {
            next.store(queue.len(), Ordering::Relaxed);
        }
        checked
    };
    let (mine, others) = resolvers.split_first_mut().expect("there is at least one worker");
    let results: Vec<_> = std::thread::scope(|scope| {
        let others = others.iter_mut().take(queue.len() - 1);
        let threads: Vec<_> = others.map(|resolver| scope.spawn(|| work(resolver))).collect();
        let joined = threads.into_iter().map(|thread| thread.join().expect("a worker does not panic"));
        std::iter::once(work(mine)).chain(joined).collect()
    });
    let mut checked = results.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    checked.sort_unstable_by_key(|loose| loose.digest);
    Ok(checked)
}

impl Sweep<'_> {
    /// Removes loose objects, and the directories that this empties. With 0 `workers`, it chooses their number.
    pub fn retire_loose(&mut self, workers: usize, scope: Scope) -> Result<()> {
        let objects = self.operation.objects;
        self.report.workers = if workers == 0 { self.choose_workers()? } else { workers };
        let mut resolvers: Vec<Resolver> =
            (0..self.report.workers).map(|_| self.proof.confined.for_another_thread()).collect();
        for dir in objects.loose_dirs()? {
            for queue in objects.loose_in(&dir)?.chunks(QUEUE) {
                let checked = check_all(objects, &mut resolvers, queue);
                self.retire_checked(&checked.map_err(|problem| objects.own_error(problem))?, scope)?;
            }
            if self.report.applied {
                self.watch.unless_held(&dir.name, || {
                    objects.shared.durable_dirs.lock().remove(&dir.name);
                    objects.folder.remove_dir(&dir.name)
                })?;
            }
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
