//! Checks an update before `yrs` sees it, and notes which characters it inserts, deletes and needs.
//!
//! `yrs` trusts its input: it reserves memory by the counts that an update claims, and its clocks can overflow. It also
//! takes maps, arrays and nested documents, which would be stored without ever showing. All that is refused here.

use std::collections::BTreeMap;
use std::ops::Range;

use yrs::block::{
    BLOCK_ITEM_DELETED_REF_NUMBER, BLOCK_ITEM_EMBED_REF_NUMBER, BLOCK_ITEM_FORMAT_REF_NUMBER,
    BLOCK_ITEM_STRING_REF_NUMBER, BLOCK_SKIP_REF_NUMBER, HAS_ORIGIN, HAS_RIGHT_ORIGIN,
};
use yrs::encoding::read::{Cursor, Read};
use yrs::{Any, ClientID, StateVector};

use super::{CLIENT_LIMIT, ROOT, UpdateFlaw};

/// `yrs` subtracts clocks as signed numbers of 32 bits.
const CLOCK_LIMIT: u64 = 1 << 31;

const MALFORMED: UpdateFlaw = "is not in version 1 of Yjs's encoding";
const NOT_A_TEXT: UpdateFlaw = "changes something other than the Y.Text named \"text\"";

/// What an update does, by clients and clocks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outline {
    inserted: BTreeMap<u64, Range<u32>>,
    /// In order, with no two that touch.
    deleted: Vec<(u64, Range<u32>)>,
    /// The state vector that a document must have reached before it can take the update.
    needs: BTreeMap<u64, u32>,
    pub(super) has_embeds: bool,
}

impl Outline {
    pub fn of(update: &[u8]) -> Result<Self, UpdateFlaw> {
        Self::read(update, &mut |_| ())
    }

    /// The strings that a sound update inserts.
    pub fn strings(update: &[u8]) -> Vec<String> {
        let mut strings = Vec::new();
        Self::read(update, &mut |string| strings.push(string.to_owned())).map_or(Vec::new(), |_| strings)
    }

    /// Whether it has every insertion and every deletion of `other`.
    pub fn holds(&self, other: &Outline) -> bool {
        let contains =
            |outer: &Range<u32>, inner: &Range<u32>| outer.start <= inner.start && inner.end <= outer.end;
        let has_insertion =
            |(client, clocks)| self.inserted.get(client).is_some_and(|own| contains(own, clocks));
        let has_deletion = |(client, clocks): &(u64, Range<u32>)| {
            let after =
                self.deleted.partition_point(|(own, range)| (own, range.start) <= (client, clocks.start));
            self.deleted[..after].last().is_some_and(|(own, range)| own == client && contains(range, clocks))
        };
        other.inserted.iter().all(has_insertion) && other.deleted.iter().all(has_deletion)
    }

    /// Whether a document with these clocks has all that the update builds on.
    pub(super) fn can_follow(&self, clocks: &BTreeMap<u64, u32>) -> bool {
        self.needs.iter().all(|(client, needed)| clocks.get(client).is_some_and(|clock| clock >= needed))
    }

    /// Moves a document's clocks past the update's insertions.
    pub(super) fn advance(&self, clocks: &mut BTreeMap<u64, u32>) {
        for (&client, inserted) in &self.inserted {
            let clock = clocks.entry(client).or_default();
            *clock = inserted.end.max(*clock);
        }
    }

    fn read(update: &[u8], each_string: &mut dyn FnMut(&str)) -> Result<Self, UpdateFlaw> {
        let mut outline = Self::default();
        let mut from = Numbers(Cursor::new(update));
        for _ in 0..from.count()? {
            let (items, client, start) = (from.count()?, from.client()?, from.clock()?);
            let mut clock = start;
            for _ in 0..items {
                clock = outline.read_item(&mut from, client, clock, each_string)?;
            }
            if items == 0 || outline.inserted.insert(client, start..clock).is_some() {
                return Err(MALFORMED);
            }
        }
        outline.read_deletions(&mut from)?;
        if from.0.has_content() {
            return Err(MALFORMED);
        }
        // What the update inserts itself need not be there before it, but the characters just before those must.
        for (&client, inserted) in &outline.inserted {
            let needed = outline.needs.remove(&client).filter(|&needed| needed > inserted.end);
            outline
                .needs
                .extend(Some((client, needed.unwrap_or(inserted.start))).filter(|(_, clock)| *clock > 0));
        }
        outline.deleted.sort_by_key(|(client, clocks)| (*client, clocks.start));
        outline.deleted.dedup_by(|(client, next), (same, earlier)| {
            let touches = client == same && next.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(next.end);
            }
            touches
        });
        Ok(outline)
    }

    fn need(&mut self, client: u64, clock: u32) {
        let needed = self.needs.entry(client).or_default();
        *needed = clock.max(*needed);
    }

    /// Reads the item that starts at this clock, and returns the clock after it.
    fn read_item(
        &mut self,
        from: &mut Numbers,
        client: u64,
        clock: u32,
        each_string: &mut dyn FnMut(&str),
    ) -> Result<u32, UpdateFlaw> {
        let info = from.0.read_u8().map_err(|_| MALFORMED)?;
        let content = info & !(HAS_ORIGIN | HAS_RIGHT_ORIGIN);
        match content {
            BLOCK_ITEM_STRING_REF_NUMBER
            | BLOCK_ITEM_DELETED_REF_NUMBER
            | BLOCK_ITEM_EMBED_REF_NUMBER
            | BLOCK_ITEM_FORMAT_REF_NUMBER => {}
            BLOCK_SKIP_REF_NUMBER => return Err("leaves out some of a client's changes"),
            _ => return Err(NOT_A_TEXT),
        }
        // An item names its neighbours at the time of its insertion or, if it had none, the text itself.
        for _ in 0..(info & (HAS_ORIGIN | HAS_RIGHT_ORIGIN)).count_ones() {
            let (neighbours_client, neighbours_clock) = (from.client()?, from.clock()?);
            if neighbours_client != client {
                self.need(neighbours_client, neighbours_clock + 1);
            } else if neighbours_clock >= clock {
                return Err("places a character beside a later one");
            }
        }
        if info == content && (from.below(2)? != 1 || from.string()? != ROOT) {
            return Err(NOT_A_TEXT);
        }
        let length = match content {
            BLOCK_ITEM_STRING_REF_NUMBER => {
                let string = from.string()?;
                each_string(string);
                string.chars().map(|letter| letter.len_utf16() as u64).sum()
            }
            BLOCK_ITEM_DELETED_REF_NUMBER => from.clock()?.into(),
            _ => {
                if content == BLOCK_ITEM_FORMAT_REF_NUMBER {
                    from.string()?;
                }
                match Any::from_json(from.string()?) {
                    // Such an embed could not be told from characters.
                    Ok(Any::String(_)) if content == BLOCK_ITEM_EMBED_REF_NUMBER => {
                        return Err("embeds a bare string");
                    }
                    Ok(_) => 1,
                    Err(_) => return Err("has formatting or an embed that is not JSON"),
                }
            }
        };
        let clocks = span(clock, length)?;
        self.has_embeds |= content == BLOCK_ITEM_EMBED_REF_NUMBER;
        if content == BLOCK_ITEM_DELETED_REF_NUMBER {
            self.deleted.push((client, clocks.clone()));
        }
        Ok(clocks.end)
    }

    fn read_deletions(&mut self, from: &mut Numbers) -> Result<(), UpdateFlaw> {
        let mut ends = BTreeMap::new();
        for _ in 0..from.count()? {
            let client = from.client()?;
            let mut end = 0;
            for _ in 0..from.count()? {
                let clocks = span(from.clock()?, from.clock()?.into())?;
                if clocks.start < end {
                    return Err(MALFORMED);
                }
                end = clocks.end;
                self.deleted.push((client, clocks));
            }
            if ends.insert(client, end).is_some() {
                return Err(MALFORMED);
            }
        }
        ends.into_iter().filter(|(_, end)| *end > 0).for_each(|(client, end)| self.need(client, end));
        Ok(())
    }
}

/// The clocks of something that is not empty.
fn span(start: u32, length: u64) -> Result<Range<u32>, UpdateFlaw> {
    let end = u64::from(start) + length;
    if length == 0 || end >= CLOCK_LIMIT { Err(MALFORMED) } else { Ok(start..end as u32) }
}

/// Reads a state vector. No bytes at all stand for that of an empty document.
pub(crate) fn state_vector(bytes: &[u8]) -> Option<StateVector> {
    let mut vector = StateVector::default();
    let mut from = Numbers(Cursor::new(bytes));
    if !bytes.is_empty() {
        for _ in 0..from.count().ok()? {
            vector.set_max(ClientID::new(from.client().ok()?), from.clock().ok()?);
        }
    }
    (!from.0.has_content()).then_some(vector)
}

/// Reads the numbers and strings of the encoding, each within its limit.
struct Numbers<'a>(Cursor<'a>);

impl Numbers<'_> {
    fn below(&mut self, limit: u64) -> Result<u64, UpdateFlaw> {
        // `yrs` reads some numbers into 32 bits and others into 64. The two agree only on a number without padding.
        let start = self.0.next;
        let number: u64 = self.0.read_var().map_err(|_| MALFORMED)?;
        let is_shortest = self.0.next - start == (number.max(1).ilog2() / 7 + 1) as usize;
        if is_shortest && number < limit { Ok(number) } else { Err(MALFORMED) }
    }

    /// How many things follow, each of which takes at least a byte.
    fn count(&mut self) -> Result<u64, UpdateFlaw> {
        self.below((self.0.buf.len() - self.0.next) as u64)
    }

    fn client(&mut self) -> Result<u64, UpdateFlaw> {
        self.below(CLIENT_LIMIT)
    }

    fn clock(&mut self) -> Result<u32, UpdateFlaw> {
        self.below(CLOCK_LIMIT - 1).map(|clock| clock as u32)
    }

    fn string(&mut self) -> Result<&str, UpdateFlaw> {
        let length = self.count()?;
        let bytes = self.0.read_exact(length as usize).map_err(|_| MALFORMED)?;
        str::from_utf8(bytes).map_err(|_| "has a string that is not UTF-8")
    }
}
