//! The part of a sweep that removes loose objects. Workers read each packed copy once more; removals are
//! made one at a time.

use std::sync::atomic::{AtomicUsize, Ordering};

use leaflog_format::Sha256;
use leaflog_format::objects::names;

use super::Objects;
use super::resolver::Resolver;
use super::sweep::Sweep;
use crate::error::Result;
use crate::folder::FileVersion;
use crate::problem::Problem;

/// The most workers that can be asked for.
pub(crate) const MAX_WORKERS: usize = 16;
/// How many objects are checked before any of them is removed.
const QUEUE: usize = 256;
const SAMPLES: u64 = 64;
/// Below this, more workers only get in each other's way.
const LARGE_OBJECT_BYTES: u64 = 256 << 10;

/// A loose file as it looked when it was checked, and whether the generation holds a good copy.
type Checked = (Sha256, FileVersion, bool);

fn check(objects: &Objects, confined: &mut Resolver, digest: &Sha256) -> Result<Option<Checked>, Problem> {
    // A file that cannot be looked at is not removed.
    let Ok(stat) = objects.folder.stat(&names::loose(objects.me(), digest)) else { return Ok(None) };
    let Some(place) = confined.places(digest).pop() else { return Ok(Some((*digest, stat, false))) };
    confined.read_copy(digest, &place).map(|_| Some((*digest, stat, true)))
}

/// Checks a queue of objects, with one thread for each resolver. A failure stops them all.
fn check_all(
    objects: &Objects,
    resolvers: &mut [Resolver],
    queue: &[Sha256],
) -> Result<Vec<Checked>, Problem> {
    let next = AtomicUsize::new(0);
    let work = |resolver: &mut Resolver| {
        let digests = std::iter::from_fn(|| queue.get(next.fetch_add(1, Ordering::Relaxed)));
        let checked = digests.filter_map(|digest| check(objects, resolver, digest).transpose());
        checked.collect::<Result<Vec<_>, _>>().inspect_err(|_| next.store(queue.len(), Ordering::Relaxed))
    };
    let (mine, others) = resolvers.split_first_mut().expect("there is at least one worker");
    let results: Vec<_> = std::thread::scope(|scope| {
        let others = others.iter_mut().take(queue.len() - 1);
        let threads: Vec<_> = others.map(|resolver| scope.spawn(|| work(resolver))).collect();
        let joined = threads.into_iter().map(|thread| thread.join().expect("a worker does not panic"));
        std::iter::once(work(mine)).chain(joined).collect()
    });
    let mut checked = results.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    checked.sort_unstable_by_key(|(digest, ..)| *digest);
    Ok(checked)
}

impl Sweep<'_> {
    /// With `garbage`, also removes those that the generation lacks and nothing needs.
    pub fn retire_loose(&mut self, workers: usize, garbage: bool) -> Result<()> {
        let (operation, objects) = (self.operation, self.operation.objects);
        self.report.workers = if workers == 0 { self.choose_workers()? } else { workers };
        let mut resolvers: Vec<Resolver> =
            (0..self.report.workers).map(|_| self.proof.confined.twin()).collect();
        for dir in objects.loose_dirs()? {
            for queue in objects.loose_in(&dir)?.chunks(QUEUE) {
                let checked = check_all(objects, &mut resolvers, queue);
                let mut checked = checked.map_err(|problem| objects.own_error(problem))?;
                for (digest, _, spare) in &mut checked {
                    *spare = (*spare || garbage)
                        && self.authored.has(&digest.0)
                        && !self.proof.needed.loose.contains(digest);
                }
                if self.report.applied {
                    objects.forget_loose(
                        checked.iter().filter(|(.., spare)| *spare).map(|(digest, ..)| *digest),
                    )?;
                }
                for (digest, stat, spare) in checked {
                    (operation.progress)("loose objects", self.report.retired + self.report.retained)?;
                    match if spare { self.retire(&digest, stat)? } else { None } {
                        Some(freed) => {
                            self.report.retired += 1;
                            self.report.bytes_freed += freed;
                        }
                        None => self.report.retained += 1,
                    }
                }
            }
            if self.report.applied {
                self.watch.unless_held(&dir.1, || {
                    objects.shared.durable_dirs.lock().remove(&dir.1);
                    objects.folder.remove_dir(&dir.1)
                })?;
            }
        }
        Ok(())
    }

    fn retire(&mut self, digest: &Sha256, seen: FileVersion) -> Result<Option<u64>> {
        let name = names::loose(self.operation.objects.me(), digest);
        let removed = self.watch.unless_held(&name, || match self.report.applied {
            true => self.operation.remove_file(&name, Some(seen)),
            false => Ok(Some(seen.disk_bytes())),
        })?;
        self.deferred |= removed.flatten().is_none();
        Ok(removed.flatten())
    }

    /// One worker, or up to four if a sample of the generation has a large object.
    fn choose_workers(&self) -> Result<usize> {
        let Some((_, table)) = &self.proof.catalog.generation else { return Ok(1) };
        let longest = table.longest_of_sample(&self.operation.objects.folder, SAMPLES)?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(if longest >= LARGE_OBJECT_BYTES { cores.min(4) } else { 1 })
    }
}
