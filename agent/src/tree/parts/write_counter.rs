//! Planning an increment, or the setting of a counter.

use leaflog_format::parts::{PartKey, PartName, Role, Setting, Total};
use leaflog_format::{Kind, MAX_INLINE_BYTES, PathRef, Version};

use super::counter::{count, seen, totals};
use crate::error::{Error, ErrorKind, Result};
use crate::tree::Shown;
use crate::tree::leaf::flawed;
use crate::tree::plan::Plan;
use crate::tree::write::Site;

impl<'a> Plan<'a> {
    /// Adds to the counter at `path`, which it makes of nothing or of a whole number. An increment that must count once, however
    /// often it is written, has a `total` of its own.
    pub(in crate::tree) fn increment(
        &mut self,
        path: PathRef,
        site: &mut Site<'a>,
        by: i128,
        total: Option<PartName>,
    ) -> Result<()> {
        let not_a_count =
            || Error::refused(format_args!("{path} holds no whole number, so nothing can be added to it"));
        let head = match self.shown(path, site)? {
            Shown::Leaf(head) if head.kind == Kind::Counter => head,
            Shown::Leaf(number) => {
                let start = self.view().parse(&number)?.ok_or_else(not_a_count)?;
                self.make_head(path, site, Kind::Counter, start)?
            }
            Shown::Absent => self.make_head(path, site, Kind::Counter, 0)?,
            Shown::Object => return Err(not_a_count()),
        };
        let view = self.view();
        let parts = view.parts_of(path, &head)?;
        let present = count(head.start_of_counter(), &parts).map_err(|flaw| flawed(flaw).within(path))?;
        let totals = totals(&parts).map_err(flawed)?;
        let name = match total {
            Some(name) if totals.contains_key(&name) => return Ok(()),
            Some(name) => name,
            None if self.author.has_own_records => self.author.machine.0,
            // The cache may lack this machine's latest total. A new one cannot replace it.
            None => self.texts.folds().spare_total(path, &totals, self.author.now)?,
        };
        let old = totals.get(&name).copied().unwrap_or_default();
        let sum = old.sum.checked_add(by).filter(|_| present.checked_add(by).is_some());
        let sum = sum.ok_or_else(|| {
            Error::new(ErrorKind::TooLarge, format_args!("the counter at {path} would overflow"))
        })?;
        let key = PartKey { id: head.id(), role: Role::Total, name, piece: 0 };
        let value = Total { steps: old.steps.saturating_add(1), sum }.encode();
        // A machine's write with the highest version is taken for its last, when the counter is removed. A setting may have
        // a version from a faster clock, so the increment is put above it.
        let settings = parts.iter().filter(|part| part.key.role == Role::Setting);
        let known = settings.map(|setting| setting.cell.committed_version()).max().unwrap_or_default();
        self.stage_part(path, site, (key, value), known)
    }

    /// Makes `path` a counter with this value. Increments that have not come yet will be added to it.
    pub(super) fn set_counter(&mut self, path: PathRef, site: &mut Site<'a>, value: i128) -> Result<()> {
        let (head, seen) = match self.shown(path, site)? {
            Shown::Leaf(head) if head.kind == Kind::Counter => {
                let view = self.view();
                let parts = view.parts_of(path, &head)?;
                if self.is_deliberate && count(head.start_of_counter(), &parts) == Ok(value) {
                    return Ok(());
                }
                (Some(head), seen(&parts).ok())
            }
            _ => (None, None),
        };
        let kept = head.zip(seen).map(|(head, seen)| (head, Setting { value, seen }.encode()));
        // A counter with a flaw, or with more totals than a record can list, starts anew.
        let (head, setting) = match kept.filter(|(_, setting)| setting.len() <= MAX_INLINE_BYTES) {
            Some(kept) => kept,
            None => (
                self.make_head(path, site, Kind::Counter, 0)?,
                Setting { value, ..Setting::default() }.encode(),
            ),
        };
        let key = PartKey { id: head.id(), role: Role::Setting, name: PartName::default(), piece: 0 };
        self.stage_part(path, site, (key, setting), Version(0))
    }
}
