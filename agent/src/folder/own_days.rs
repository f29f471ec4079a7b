//! Reads this machine's own index tree as its state knows it, from the private copies where there are any.

use std::sync::Arc;

use leaflog_format::bytes::Reader;
use leaflog_format::index::{Branch, DayIndex, DayMeta, FileId, Part, Root};
use leaflog_format::{Day, Hash, MachineId};

use super::{FolderFile, NewFile, OwnFiles, TopFile, Visit, Visitor, find_day, walk};
use crate::error::Result;
use crate::problem::{Problem, Reason};

/// A day's list of logs is kept for good, since its index can be built again from those logs. That private file has
/// the index's name with this added, and is never published.
pub(crate) const LOG_LIST: &str = " meta";

impl OwnFiles {
    pub fn root(&self, file: FileId) -> Result<Root> {
        let me = self.folder.me();
        let name = TopFile::Root.file(me);
        self.read(&name, file.hash, |bytes| match Root::decode(bytes, me)? {
            (root, found) if found == file => Ok(root),
            _ => Err(Problem::new(&name, Reason::Mismatched)),
        })
    }

    /// The year or month index that `part` names.
    pub fn branch(&self, part: &Part) -> Result<Branch> {
        let me = self.folder.me();
        self.read(&part.period.index_file(me), part.index.hash, |file| Branch::decode(file, me, part))
    }

    /// The day index that `part` names.
    pub fn day_index(&self, part: &Part) -> Result<DayIndex<FolderFile>> {
        let me = self.folder.me();
        let open = |file| DayIndex::open(file, me, part.period.first_day(), part.index);
        self.read(&part.period.index_file(me), part.index.hash, open)
    }

    /// How a sealed day is listed beneath a root.
    pub fn part_of(&self, root: &Root, day: Day) -> Result<Option<Part>> {
        find_day(&root.years, day, |part| self.branch(part).map(Arc::new))
    }

    /// Each sealed day beneath a branch, oldest first.
    pub fn days(&self, branch: &Branch) -> Result<Vec<Part>> {
        let mut list = DayList { own_files: self, days: Vec::new() };
        walk(branch, &mut list)?;
        list.days.reverse();
        Ok(list.days)
    }

    /// Writes the private list of the logs that `index` names.
    pub fn write_log_list(&self, index: &NewFile, meta: &DayMeta) -> Result<NewFile> {
        let list = meta.encode();
        self.write_bytes(index.name.clone() + LOG_LIST, index.hash, &[&Hash::of(&list).0[..], &list].concat())
    }

    /// A day's revision and its list of logs.
    pub fn day_meta(&self, part: &Part) -> Result<DayMeta> {
        let me = self.folder.me();
        let decode = |bytes: Vec<u8>| {
            let (_, list) = bytes.split_first_chunk().filter(|(hash, list)| **hash == Hash::of(list).0)?;
            DayMeta::read(&mut Reader(list), me, part.period.first_day()).ok()
        };
        let name = part.period.index_file(me) + LOG_LIST;
        let private = self.read(&name, part.index.hash, |file| file.read(0, file.len() as usize));
        // The index holds the same list, and its error is the one that counts.
        match private.ok().and_then(decode) {
            Some(meta) => Ok(meta),
            None => Ok(self.day_index(part)?.meta),
        }
    }
}

struct DayList<'a> {
    own_files: &'a OwnFiles,
    days: Vec<Part>,
}

impl Visitor for DayList<'_> {
    fn branch(&mut self, _: MachineId, part: &Part) -> Result<Visit> {
        Ok(Visit::Enter(Arc::new(self.own_files.branch(part)?)))
    }

    fn day(&mut self, _: MachineId, part: &Part) -> Result<bool> {
        self.days.push(*part);
        Ok(true)
    }
}
