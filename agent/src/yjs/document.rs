//! One text in memory.

use std::collections::BTreeMap;

use yrs::types::Delta;
use yrs::types::text::YChange;
use yrs::updates::decoder::Decode;
use yrs::updates::encoder::Encode;
use yrs::{
    Any, ClientID, Doc, GetString, OffsetKind, Options, Out, ReadTxn, StateVector, Text, TextRef, Transact,
    Update,
};

use super::{Outline, ROOT, Splice, UpdateFlaw};

/// A document that has taken only updates whose predecessors it had. So what it shows depends on nothing that `yrs` holds back.
pub(crate) struct Document {
    doc: Doc,
    text: TextRef,
    /// Its state vector.
    clocks: BTreeMap<u64, u32>,
    may_have_embeds: bool,
}

impl Document {
    /// An empty document, whose own insertions will be those of `client`.
    pub fn new(client: u64) -> Self {
        let options = Options {
            // Tidying up formatting would delete things without an update that says so.
            cleanup_formatting: false,
            // If it counted bytes, its count would go wrong when an update splits a surrogate pair.
            offset_kind: OffsetKind::Utf16,
            ..Options::with_client_id(ClientID::new(client))
        };
        let doc = Doc::with_options(options);
        Self { text: doc.get_or_insert_text(ROOT), doc, clocks: BTreeMap::new(), may_have_embeds: false }
    }

    /// The same text, whose own insertions will be those of `client`.
    pub fn copy_for(&self, client: u64) -> Self {
        let copy =
            Self { clocks: self.clocks.clone(), may_have_embeds: self.may_have_embeds, ..Self::new(client) };
        let whole = Update::decode_v1(&self.whole()).expect("yrs reads what it has written");
        copy.doc.transact_mut().apply_update(whole).expect("yrs takes what it has written");
        copy
    }

    pub fn client(&self) -> u64 {
        self.doc.client_id().get()
    }

    /// The clock of the next insertion by `client`.
    pub fn clock_of(&self, client: u64) -> u32 {
        self.clocks.get(&client).copied().unwrap_or(0)
    }

    /// Whether it has all that an update builds on.
    pub fn can_take(&self, outline: &Outline) -> bool {
        outline.can_follow(&self.clocks)
    }

    /// Takes an update that it [can take](Self::can_take). After an error the document must not be used again.
    pub fn take(&mut self, update: &[u8], outline: &Outline) -> Result<(), UpdateFlaw> {
        self.take_and(update, outline, |_| ())
    }

    /// The same, and it returns what was new in the update.
    pub fn take_news(&mut self, update: &[u8], outline: &Outline) -> Result<Vec<u8>, UpdateFlaw> {
        let news = self.take_and(update, outline, |change| change.encode_update_v1())?;
        Outline::of(&news).map(|_| news)
    }

    fn take_and<T>(
        &mut self,
        update: &[u8],
        outline: &Outline,
        then: impl FnOnce(&yrs::TransactionMut) -> T,
    ) -> Result<T, UpdateFlaw> {
        const INCONSISTENT: UpdateFlaw = "places characters in a way that cannot be";
        let mut change = self.doc.transact_mut();
        change
            .apply_update(Update::decode_v1(update).map_err(|_| INCONSISTENT)?)
            .map_err(|_| INCONSISTENT)?;
        // Only insertions that name each other in a circle are left over.
        if change.has_missing_updates() {
            return Err(INCONSISTENT);
        }
        outline.advance(&mut self.clocks);
        self.may_have_embeds |= outline.has_embeds;
        Ok(then(&change))
    }

    /// The characters, without any formatting or embeds.
    pub fn string(&self) -> String {
        self.text.get_string(&self.doc.transact())
    }

    /// Makes changes that are in order and apart, and returns their update. `string` is what [`string`](Self::string) gives.
    pub fn splice(&mut self, string: &str, splices: &[Splice]) -> Vec<u8> {
        let units = |from: usize, to: usize| string[from..to].encode_utf16().count() as u32;
        // An embed takes a position of its own. Whoever edits the string does not see it, so it is never deleted.
        let mut embeds = self.embeds().into_iter().peekable();
        let mut deltas = Vec::new();
        let mut done = 0;
        for Splice { deleted, inserted } in splices {
            let passed = std::iter::from_fn(|| embeds.next_if(|&at| at <= deleted.start)).count();
            deltas.push(Delta::retain(units(done, deleted.start) + passed as u32));
            done = deleted.start;
            while let Some(at) = embeds.next_if(|&at| at < deleted.end) {
                deltas.extend([Delta::delete(units(done, at)), Delta::retain(1)]);
                done = at;
            }
            deltas.push(Delta::delete(units(done, deleted.end)));
            deltas.extend((!inserted.is_empty()).then(|| Delta::insert(*inserted)));
            done = deleted.end;
        }
        deltas.retain(|delta| !matches!(delta, Delta::Retain(0, _) | Delta::Deleted(0)));
        let mut change = self.doc.transact_mut();
        self.text.apply_delta(&mut change, deltas);
        let update = change.encode_update_v1();
        let inserted: usize = splices.iter().map(|splice| splice.inserted.len()).sum();
        if inserted > 0 {
            let client = self.doc.client_id();
            self.clocks.insert(client.get(), change.state_vector().get(&client));
        }
        update
    }

    /// The offset in the string of each embed, such as an editor's picture.
    fn embeds(&self) -> Vec<usize> {
        let mut embeds = Vec::new();
        if !self.may_have_embeds {
            return embeds;
        }
        let mut offset = 0;
        for chunk in self.text.diff(&self.doc.transact(), YChange::identity) {
            match chunk.insert {
                Out::Any(Any::String(string)) => offset += string.len(),
                _ => embeds.push(offset),
            }
        }
        embeds
    }

    pub fn state_vector(&self) -> Vec<u8> {
        self.doc.transact().state_vector().encode_v1()
    }

    /// What a document with this state vector lacks, and every deletion.
    pub fn since(&self, state: &StateVector) -> Vec<u8> {
        self.doc.transact().encode_diff_v1(state)
    }

    /// One update that holds all of it.
    pub fn whole(&self) -> Vec<u8> {
        self.since(&StateVector::default())
    }
}
