//! Folds a text's updates into a document, and keeps the last few documents in memory, so that an edit costs little more than
//! its own length.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use leaflog_format::parts::{PartName, Total, name_of};
use leaflog_format::{Hash, NodePath, PathRef, Time, Version};
use lru::LruCache;
use parking_lot::Mutex;

use super::Part;
use super::updates::{BAD_UPDATE, Update, holders, updates};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Random;
use crate::tree::leaf::ValueFlaw;
use crate::yjs::{Document, EMPTY_UPDATE, Outline, Splice, applied, client_from};

const KEPT_DOCUMENTS: usize = 64;
/// Beside the latest, documents are kept only while their updates come to no more than this.
const KEPT_BYTES: usize = 4 << 20;
/// After a pause of so many microseconds, a text is edited as a new client. Otherwise a virtual machine that is resumed from a
/// snapshot would give its characters the ids that the original has given to others meanwhile, and one of each pair would be lost.
const LONGEST_PAUSE_OF_A_CLIENT: u64 = 5 * 60 * 1_000_000;

/// One state of a text.
pub(crate) struct Folded {
    id: Version,
    document: Document,
    /// The hashes of the updates that it stands for, in the order of folding.
    hashes: Vec<Hash>,
    /// The length of those updates.
    bytes: usize,
    /// The updates that build on one which has not come.
    waiting: Vec<(Vec<u8>, Outline)>,
    /// If this process has drawn the document's client: the clock after its last insertion.
    own_clock: Option<u32>,
    /// When this process last opened it for an edit.
    edited_at: Time,
    string: Option<String>,
}

impl Folded {
    /// An empty text. If it has no `client`, it cannot be edited.
    pub fn new(id: Version, client: Option<u64>) -> Self {
        let document = Document::new(client.unwrap_or(0));
        let own_clock = client.map(|_| 0);
        Self {
            id,
            document,
            hashes: Vec::new(),
            bytes: 0,
            waiting: Vec::new(),
            own_clock,
            edited_at: Time(0),
            string: None,
        }
    }

    /// Takes an update in, or sets it aside until those that it builds on have been. After a flaw, it must not be used again.
    pub fn offer(&mut self, update: &Update) -> Result<(), ValueFlaw> {
        let outline = update.outline().map_err(|_| BAD_UPDATE)?;
        self.bytes += update.bytes().len();
        if !self.document.can_take(outline) {
            self.waiting.push((update.bytes().to_vec(), outline.clone()));
            return Ok(());
        }
        self.string = None;
        self.document.take(update.bytes(), outline).map_err(|_| BAD_UPDATE)?;
        while let Some(at) = self.waiting.iter().position(|(_, outline)| self.document.can_take(outline)) {
            let (bytes, outline) = self.waiting.remove(at);
            self.document.take(&bytes, &outline).map_err(|_| BAD_UPDATE)?;
        }
        Ok(())
    }

    pub fn string(&mut self) -> &str {
        self.string.get_or_insert_with(|| self.document.string())
    }

    pub fn id(&self) -> Version {
        self.id
    }

    pub fn document(&self) -> &Document {
        &self.document
    }

    /// Whether every update shows.
    pub fn is_whole(&self) -> bool {
        self.waiting.is_empty()
    }

    /// What the updates that do not show would insert.
    pub fn waiting_strings(&self) -> impl Iterator<Item = String> {
        self.waiting.iter().flat_map(|(bytes, _)| Outline::strings(bytes))
    }

    /// Whether the next insertion would get ids that no other has. If the document lacks an earlier insertion of its client, it
    /// would repeat those of that one.
    fn may_be_edited(&self) -> bool {
        self.own_clock == Some(self.document.clock_of(self.document.client()))
    }

    /// Makes an edit as its client, and returns the update.
    pub(super) fn splice(&mut self, splices: &[Splice]) -> Vec<u8> {
        assert!(self.may_be_edited(), "it has been folded for an edit");
        let string = self.string.take().unwrap_or_else(|| self.document.string());
        let update = self.document.splice(&string, splices);
        self.own_clock = Some(self.document.clock_of(self.document.client()));
        self.note(&update);
        // Reading the string out again would take a walk over every character that the text has ever had.
        self.string = Some(applied(&string, splices));
        update
    }

    /// Takes an editor's update, and returns what was new in it.
    pub(super) fn take_news(&mut self, update: &[u8], outline: &Outline) -> Result<Vec<u8>, ValueFlaw> {
        let news = self.document.take_news(update, outline)?;
        self.note(&news);
        self.string = None;
        Ok(news)
    }

    /// Counts an update that the document has made. If no record of it is committed, the next fold starts afresh.
    fn note(&mut self, update: &[u8]) {
        if update != EMPTY_UPDATE {
            self.hashes.push(Hash::of(update));
            self.bytes += update.len();
        }
    }
}

/// The documents of the texts that were last used.
pub(crate) struct Folds {
    random: Arc<dyn Random>,
    kept: Mutex<LruCache<NodePath, Folded>>,
    /// For each counter, the total that this process has drawn for it, as it was last planned.
    spare_totals: Mutex<HashMap<NodePath, (PartName, u64)>>,
}

impl Folds {
    pub fn new(random: Arc<dyn Random>) -> Self {
        // It takes no memory until a text is read.
        Self { random, kept: Mutex::new(LruCache::unbounded()), spare_totals: Mutex::default() }
    }

    /// Bytes that no other machine or process has. The time goes into them, since a snapshot of a computer may repeat its
    /// random numbers.
    fn draw(&self, now: Time) -> Result<[u8; 8]> {
        let mut bytes = [0; 8];
        let failed =
            |error| Error::new(ErrorKind::Io, format_args!("the system gives no random numbers: {error}"));
        self.random.fill(&mut bytes).map_err(failed)?;
        Ok(name_of([bytes, now.0.to_be_bytes()].as_flattened()))
    }

    /// The name of a total of the counter at `path` that only this process adds to, and of which `totals` has the latest state.
    pub(super) fn spare_total(
        &self,
        path: PathRef,
        totals: &BTreeMap<PartName, Total>,
        now: Time,
    ) -> Result<PartName> {
        let mut spares = self.spare_totals.lock();
        let is_current =
            |(name, steps): &(PartName, u64)| totals.get(name).is_some_and(|total| total.steps == *steps);
        let (name, steps) = match spares.get(&path.to_path()).copied().filter(is_current) {
            Some(spare) => spare,
            None => (self.draw(now)?, 0),
        };
        spares.insert(path.to_path(), (name, steps + 1));
        Ok(name)
    }

    /// The text that these parts give, ready to be edited `now`.
    pub(super) fn fold_for_edit(
        &self,
        path: PathRef,
        id: Version,
        parts: &[Part],
        now: Time,
    ) -> Result<Result<Folded, ValueFlaw>> {
        if let Some(kept) = self.kept.lock().peek_mut(&path.to_path())
            && kept.edited_at.0.abs_diff(now.0) > LONGEST_PAUSE_OF_A_CLIENT
        {
            kept.own_clock = None;
        }
        let folded = self.fold(path, id, parts, Some(client_from(self.draw(now)?)));
        Ok(folded.map(|folded| Folded { edited_at: now, ..folded }))
    }

    /// The text that these parts give. With a `spare_client`, it can be edited.
    ///
    /// A kept document is handed out, and not shared. So no two threads ever insert as one client.
    pub(super) fn fold(
        &self,
        path: PathRef,
        id: Version,
        parts: &[Part],
        spare_client: Option<u64>,
    ) -> Result<Folded, ValueFlaw> {
        let mut updates = updates(parts).into_iter().collect::<Result<Vec<_>, _>>()?;
        // Twins can give one id to two characters, and then the first counts. So all machines go in one order.
        updates.sort_by_key(|update| (!update.is_squash(), update.rank()));
        let hashes: Vec<_> = updates.iter().map(Update::hash).collect();
        let kept = self.kept.lock().pop(&path.to_path()).filter(|kept| kept.id == id);
        let top_squash =
            updates.iter().filter(|update| update.is_squash()).map(|squash| squash.record.version).max();
        let folded = match kept {
            Some(mut kept)
                if hashes.starts_with(&kept.hashes)
                    && updates[kept.hashes.len()..]
                        .iter()
                        .all(|new| Some(new.record.version) > top_squash) =>
            {
                updates[kept.hashes.len()..].iter().try_for_each(|update| kept.offer(update))?;
                kept
            }
            Some(Folded { own_clock: own_clock @ Some(_), edited_at, document, .. }) => {
                Folded { own_clock, edited_at, ..fold_afresh(id, &updates, Some(document.client()))? }
            }
            _ => fold_afresh(id, &updates, spare_client)?,
        };
        let needs_new_client = spare_client.is_some() && !folded.may_be_edited();
        let folded = if needs_new_client { fold_afresh(id, &updates, spare_client)? } else { folded };
        Ok(Folded { hashes, ..folded })
    }

    /// Takes a document back.
    pub(super) fn keep(&self, path: PathRef, folded: Folded) {
        let mut kept = self.kept.lock();
        kept.put(path.to_path(), folded);
        while kept.len() > KEPT_DOCUMENTS
            || kept.iter().skip(1).map(|(_, folded)| folded.bytes).sum::<usize>() > KEPT_BYTES
        {
            kept.pop_lru();
        }
    }
}

/// Leaves out the updates that a squash holds, so that it makes no difference whether those have been dropped yet.
fn fold_afresh(id: Version, updates: &[Update], client: Option<u64>) -> Result<Folded, ValueFlaw> {
    let mut folded = Folded::new(id, client);
    for (update, holder) in updates.iter().zip(holders(updates)) {
        if holder.is_none() {
            folded.offer(update)?;
        }
    }
    Ok(folded)
}
