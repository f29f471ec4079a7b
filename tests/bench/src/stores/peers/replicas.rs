//! Automerge, Loro and Yrs.

use std::path::Path;

use anyhow::{Context, Result, bail};
use automerge::transaction::Transactable;
use automerge::{Automerge, ObjType, ROOT, ReadDoc};
use leaflog_format::bytes::{Put, Reader};
use loro::{ExportMode, LoroDoc, LoroMap};
use yrs::updates::decoder::Decode;
use yrs::{Map, MapPrelim, MapRef, ReadTxn, StateVector, Transact, Update};

use super::rows::each_row;
use crate::data::Question;
use crate::stores::mergeable::Replica;

/// Taking in a thousand at once needs more than 8 GB of memory.
const AUTOMERGE_EDITS_AT_ONCE: usize = 50;

/// An empty document, on a machine of its own.
pub fn new(name: &str) -> Result<Box<dyn Replica>> {
    Ok(match name {
        "Automerge" => Box::new(Automerge::new()),
        "Loro" => Box::new(LoroDoc::new()),
        "Yrs" => Box::new(yrs::Doc::new()),
        _ => bail!("no mergeable peer is called {name}"),
    })
}

impl Replica for Automerge {
    fn import(&mut self, rows: &Path) -> Result<Vec<u8>> {
        let mut change = self.transaction();
        each_row(rows, |package, row, _| {
            let document = change.put_object(ROOT, package, ObjType::Map)?;
            Ok(row.iter().try_for_each(|(field, value)| change.put(&document, &*field.0, &*value.0))?)
        })?;
        change.commit();
        Ok(self.save())
    }

    fn load(&mut self, snapshot: &[u8], updates: &[Vec<u8>]) -> Result<()> {
        *self = Automerge::load(snapshot)?;
        for mut update in updates.iter().map(|update| Reader(update)) {
            while !update.0.is_empty() {
                self.load_incremental(update.sized()?)?;
            }
        }
        Ok(())
    }

    fn edit(&mut self, fields: &[Question], value: &str) -> Result<Vec<u8>> {
        let mut update = Vec::new();
        for share in fields.chunks(AUTOMERGE_EDITS_AT_ONCE) {
            let (before, mut change) = (self.get_heads(), self.transaction());
            for &(package, field) in share {
                let (_, document) = change.get(ROOT, package)?.context("no such package")?;
                change.put(&document, field, value)?;
            }
            change.commit();
            update.put_sized(&self.save_after(&before));
        }
        Ok(update)
    }

    fn field(&self, (package, field): Question) -> Option<String> {
        let (_, document) = self.get(ROOT, package).ok()??;
        self.get(&document, field).ok()??.0.into_string().ok()
    }
}

fn loro_document(all: &LoroDoc, package: &str) -> Option<LoroMap> {
    all.get_map("packages").get(package)?.into_container().ok()?.into_map().ok()
}

impl Replica for LoroDoc {
    fn import(&mut self, rows: &Path) -> Result<Vec<u8>> {
        let packages = self.get_map("packages");
        each_row(rows, |package, row, _| {
            let document = packages.insert_container(package, LoroMap::new())?;
            Ok(row.iter().try_for_each(|(field, value)| document.insert(&field.0, &*value.0))?)
        })?;
        Ok(self.export(ExportMode::Snapshot)?)
    }

    fn load(&mut self, snapshot: &[u8], updates: &[Vec<u8>]) -> Result<()> {
        *self = LoroDoc::from_snapshot(snapshot)?;
        if !updates.is_empty() {
            self.import_batch(updates)?;
        }
        Ok(())
    }

    fn edit(&mut self, fields: &[Question], value: &str) -> Result<Vec<u8>> {
        let before = self.oplog_vv();
        for &(package, field) in fields {
            loro_document(self, package).context("no such package")?.insert(field, value)?;
            self.commit();
        }
        Ok(self.export(ExportMode::updates(&before))?)
    }

    fn field(&self, (package, field): Question) -> Option<String> {
        Some(loro_document(self, package)?.get(field)?.into_value().ok()?.into_string().ok()?.to_string())
    }
}

impl Replica for yrs::Doc {
    fn import(&mut self, rows: &Path) -> Result<Vec<u8>> {
        let (packages, mut change) = (self.get_or_insert_map("packages"), self.transact_mut());
        each_row(rows, |package, row, _| {
            let document = packages.insert(&mut change, package, MapPrelim::default());
            row.iter().for_each(|(field, value)| _ = document.insert(&mut change, &*field.0, &*value.0));
            Ok(())
        })?;
        Ok(change.encode_state_as_update_v1(&StateVector::default()))
    }

    fn load(&mut self, snapshot: &[u8], updates: &[Vec<u8>]) -> Result<()> {
        let mut change = self.transact_mut();
        let mut all = std::iter::once(snapshot).chain(updates.iter().map(Vec::as_slice));
        all.try_for_each(|update| Ok(change.apply_update(Update::decode_v1(update)?)?))
    }

    fn edit(&mut self, fields: &[Question], value: &str) -> Result<Vec<u8>> {
        let (packages, before) = (self.get_or_insert_map("packages"), self.transact().state_vector());
        for &(package, field) in fields {
            let mut change = self.transact_mut();
            let document = packages.get(&change, package).and_then(|found| found.cast::<MapRef>().ok());
            document.context("no such package")?.insert(&mut change, field, value);
        }
        Ok(self.transact().encode_diff_v1(&before))
    }

    fn field(&self, (package, field): Question) -> Option<String> {
        let (packages, read) = (self.get_or_insert_map("packages"), self.transact());
        Some(packages.get(&read, package)?.cast::<MapRef>().ok()?.get(&read, field)?.to_string(&read))
    }
}
