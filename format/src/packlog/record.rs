//! The little of git's pack encoding that reframing needs: the pack header, and the head of a record.
//! Compressed content and deltas are never opened here.

use super::{Kind, ObjectFormat, ObjectId};
use crate::bytes::{Malformed, Reader, ensure};

/// No head is longer: ten bytes of type and size, then a SHA-256 id.
pub const RECORD_HEAD_MAX_BYTES: usize = 42;

const MORE: u8 = 0x80;
const TYPE_BITS: u8 = 0x70;
const OFFSET_DELTA: u8 = 6;
const REFERENCE_DELTA: u8 = 7;

/// The header of a pack that has this many objects.
pub const fn pack_header(objects: u32) -> [u8; 12] {
    let [a, b, c, d] = objects.to_be_bytes();
    [b'P', b'A', b'C', b'K', 0, 0, 0, 2, a, b, c, d]
}

/// How many objects follow a pack's header.
pub fn parse_pack_header(bytes: &[u8]) -> Result<u32, Malformed> {
    let mut from = Reader(bytes);
    ensure(from.take(8)? == &pack_header(0)[..8], "not a pack of version 2")?;
    from.u32()
}

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// A whole object.
    Whole(Kind),
    /// A delta against the record that starts this many bytes before this one.
    OffsetDelta(u64),
    /// A delta against this object.
    ReferenceDelta(ObjectId),
}

/// What comes before a record's compressed bytes.
#[derive(Clone, Copy, Debug)]
pub struct RecordHead<'a> {
    /// What the record holds.
    pub content: Content,
    /// The length of the head in bytes.
    pub len: usize,
    type_and_size: &'a [u8],
}

impl<'a> RecordHead<'a> {
    /// Reads the head at the start of `bytes`.
    pub fn parse(bytes: &'a [u8], format: ObjectFormat) -> Result<Self, Malformed> {
        let mut from = Reader(bytes);
        let type_and_size = varint(&mut from, 10)?;
        let content = match (type_and_size[0] & TYPE_BITS) >> 4 {
            OFFSET_DELTA => {
                // Every byte but the last stands for one more than it says, so no number has two spellings.
                let digits = varint(&mut from, 8)?.iter().map(|byte| u64::from(byte & !MORE));
                Content::OffsetDelta(digits.reduce(|high, low| (high + 1) << 7 | low).unwrap_or(0))
            }
            REFERENCE_DELTA => Content::ReferenceDelta(ObjectId::read(&mut from, format)?),
            code => Content::Whole(Kind::from_code(code)?),
        };
        Ok(Self { content, len: bytes.len() - from.0.len(), type_and_size })
    }

    /// The head of the same delta, naming its base by id, which holds wherever the record is put.
    pub fn as_reference_to(&self, base: ObjectId) -> Vec<u8> {
        let mut head = [self.type_and_size, base.as_bytes()].concat();
        head[0] = head[0] & !TYPE_BITS | REFERENCE_DELTA << 4;
        head
    }
}

fn varint<'a>(from: &mut Reader<'a>, max_bytes: usize) -> Result<&'a [u8], Malformed> {
    let len = 1 + from.0.iter().take(max_bytes).take_while(|&byte| byte & MORE != 0).count();
    ensure(len <= max_bytes, "a number in a record is too long")?;
    from.take(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_delta_becomes_a_reference_delta_of_the_same_size() {
        let head = RecordHead::parse(&[0xe5, 0x03, 0x80, 0x01, 0x78], ObjectFormat::Sha1).unwrap();
        assert_eq!((head.content, head.len), (Content::OffsetDelta(129), 4));

        let base = "ab".repeat(20).parse().unwrap();
        let rewritten = head.as_reference_to(base);
        assert_eq!(rewritten[..2], [0xf5, 0x03]);
        let head = RecordHead::parse(&rewritten, ObjectFormat::Sha1).unwrap();
        assert_eq!((head.content, head.len), (Content::ReferenceDelta(base), 22));
    }

    #[test]
    fn broken_heads_are_errors() {
        let parse = |bytes| RecordHead::parse(bytes, ObjectFormat::Sha256).map(|head| head.content);
        assert_eq!(parse(&[]), Err(Malformed::Short));
        assert_eq!(parse(&[0x70, 1, 2]), Err(Malformed::Short));
        assert!(matches!(parse(&[0xff; 64]), Err(Malformed::Invalid(_))));
        assert!(matches!(parse(&[0x50]), Err(Malformed::Invalid(_))));
    }
}
