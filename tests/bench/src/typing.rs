//! A text after many edits by three machines, beside a Yrs document that has had the same edits.

use std::path::Path;

use anyhow::{Result, ensure};
use leaflog::{Batch, Store};
use yrs::updates::decoder::Decode;
use yrs::{Doc, GetString, ReadTxn, StateVector, Text, Transact, Update};

use crate::disk;
use crate::probe::Figures;
use crate::sections::{Bench, SHORT, milliseconds};
use crate::stores::LEAFLOG;

pub const YRS: &str = "Yrs";
const PATH: &str = "/note";
const MACHINES: [&str; 3] = ["one", "two", "three"];
/// The text has so many words, each of this length with its space. That is 35 kB.
const WORDS: usize = 5000;
const WORD_BYTES: usize = 7;
const EDITS: usize = 100_000;
/// The machines take turns, and each hears of all edits before its turn.
const EDITS_IN_A_TURN: usize = 1000;
const EDITS_IN_A_COMMIT: usize = 20;
/// So many more edits are then committed one by one, and timed.
const TIMED_EDITS: usize = 200;

fn word(rng: &mut fastrand::Rng) -> String {
    (1..WORD_BYTES).map(|_| rng.lowercase()).collect()
}

fn open(dir: &Path, name: &str) -> Result<Store> {
    Ok(Store::options().name(name).open(dir.join("folder"), dir.join(name))?)
}

fn loaded(client: u64, update: &[u8]) -> Result<Doc> {
    let doc = Doc::with_client_id(client);
    doc.transact_mut().apply_update(Update::decode_v1(update)?)?;
    Ok(doc)
}

fn encoded(doc: &Doc) -> Vec<u8> {
    doc.transact().encode_state_as_update_v1(&StateVector::default())
}

/// Replaces words at random places, and returns Yrs's encoding of the same.
fn edit(stores: &[Store], rng: &mut fastrand::Rng) -> Result<Vec<u8>> {
    let first: String = (0..WORDS).map(|_| word(rng) + " ").collect();
    stores[0].put_text(PATH, &first, None)?;
    stores[0].sync()?;
    // Yjs draws a client's number from 32 bits.
    let clients = MACHINES.map(|_| u64::from(rng.u32(..)));
    let mut doc = Doc::with_client_id(clients[0]);
    doc.get_or_insert_text("text").push(&mut doc.transact_mut(), &first);
    for (store, client) in stores.iter().zip(clients).cycle().take(EDITS / EDITS_IN_A_TURN) {
        store.sync()?;
        doc = loaded(client, &encoded(&doc))?;
        let text = doc.get_or_insert_text("text");
        for _ in 0..EDITS_IN_A_TURN / EDITS_IN_A_COMMIT {
            let (mut batch, mut change) = (Batch::new(), doc.transact_mut());
            for _ in 0..EDITS_IN_A_COMMIT {
                let (at, word) = (rng.usize(..WORDS) * WORD_BYTES, word(rng));
                batch.splice(PATH, at, word.len(), &word)?;
                text.remove_range(&mut change, at as u32, word.len() as u32);
                text.insert(&mut change, at as u32, &word);
            }
            store.commit(batch)?;
        }
        store.sync()?;
    }
    Ok(encoded(&doc))
}

impl Bench<'_> {
    pub fn typing(&mut self) -> Result<()> {
        let (dir, rng) = (self.dir.join("typing"), &mut fastrand::Rng::with_seed(1));
        disk::remove(&dir)?;
        let stores = MACHINES.iter().map(|name| open(&dir, name)).collect::<Result<Vec<_>>>()?;
        let reference = edit(&stores, rng)?;
        // A machine deletes its old logs once the others have acknowledged the new ones.
        for store in stores.iter().cycle().take(4 * MACHINES.len()) {
            store.compact(true)?;
            store.sync()?;
        }
        drop(stores);
        let size = |bytes: f64| Figures::from([("MB".into(), bytes / 1e6)]);
        self.note("text size", LEAFLOG, size(disk::bytes_in(&dir.join("folder"))? as f64))?;
        self.note("text size", YRS, size(reference.len() as f64))?;

        for _ in 0..self.rounds * SHORT {
            // A store that has just been opened has no document in memory.
            let store = open(&dir, MACHINES[0])?;
            let (ours, string) = milliseconds(|| Ok(store.get::<String>(PATH)?))?;
            let (theirs, (_doc, expected)) = milliseconds(|| {
                let doc = loaded(0, &reference)?;
                let string = doc.get_or_insert_text("text").get_string(&doc.transact());
                Ok((doc, string))
            })?;
            ensure!(string == Some(expected), "the two texts differ");
            self.note("text get", LEAFLOG, Figures::from([("ms".into(), ours)]))?;
            self.note("text get", YRS, Figures::from([("ms".into(), theirs)]))?;
        }

        let store = open(&dir, MACHINES[0])?;
        for _ in 0..self.rounds {
            let (all, ()) = milliseconds(|| {
                (0..TIMED_EDITS).try_for_each(|_| {
                    let mut batch = Batch::new();
                    batch.splice(PATH, rng.usize(..WORDS) * WORD_BYTES, WORD_BYTES - 1, &word(rng))?;
                    Ok(store.commit(batch).map(drop)?)
                })
            })?;
            self.note("text edit", LEAFLOG, Figures::from([("ms".into(), all / TIMED_EDITS as f64)]))?;
        }
        drop(store);
        Ok(disk::remove(&dir)?)
    }
}
