//! The digest of a batch, which tells a retry from another request with the same idempotency key.
//!
//! Answers keep it across upgrades, so the bytes that an operation is hashed as must never change.

use leaflog_format::Hash;

use super::{Batch, Op, Target, TextEdit};
use crate::json::Doc;

impl Batch {
    /// Has `digest` stand for the request, in place of the operations. It is for a request that leads to different
    /// operations when it is made again, such as a restore.
    pub(crate) fn state_digest(&mut self, digest: Hash) -> &mut Self {
        self.stated_digest = Some(digest);
        self
    }

    /// The hash that stands for the request.
    pub(crate) fn digest(&self) -> Hash {
        if let Some(stated) = self.stated_digest {
            return stated;
        }
        let mut digest = Digest(blake3::Hasher::new());
        for op in &self.ops {
            digest.op(op);
        }
        digest.0.finalize().into()
    }

    /// The digest as release 1 worked it out. Only the answers that release 1 gave are compared with this.
    /// It hashes the `Debug` text of the operations, so that text must not change either.
    pub(crate) fn digest_of_release_1(&self) -> Hash {
        Hash::of(format!("{:?}", self.ops).as_bytes())
    }
}

/// Each part is hashed with its length, so that no two sequences of parts give the same bytes.
struct Digest(blake3::Hasher);

impl Digest {
    fn part(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len()).0.update(bytes.as_ref());
        self
    }

    fn number(&mut self, number: usize) -> &mut Self {
        self.0.update(&(number as u64).to_be_bytes());
        self
    }

    fn op(&mut self, op: &Op) {
        match op {
            Op::Put(at, doc) => self.part("put").target(at).doc(doc),
            Op::Patch(at, doc) => self.part("patch").target(at).doc(doc),
            Op::Merge(at, doc) => self.part("merge").target(at).doc(doc),
            Op::Row { at, row, replace: true } => self.part("put").target(at).doc(row.doc()),
            Op::Row { at, row, replace: false } => self.part("merge").target(at).doc(row.doc()),
            Op::Text(at, TextEdit::Put { text, base: None }) => self.part("text").target(at).part(text),
            Op::Text(at, TextEdit::Put { text, base: Some(base) }) => {
                self.part("text from base").target(at).part(text).part(base)
            }
            Op::Text(path, TextEdit::Splice { at, delete, insert }) => {
                self.part("splice").target(path).number(*at).number(*delete).part(insert)
            }
            Op::Text(at, TextEdit::Update { id, bytes }) => {
                self.part("update").target(at).part(id.as_deref().unwrap_or_default()).part(bytes)
            }
            Op::Increment { at, by, .. } => self.part("increment").target(at).part(by.to_be_bytes()),
            Op::Remove(at) => self.part("remove").target(at),
            Op::Add { under, doc, owner: None } => self.part("add").target(under).doc(doc),
            Op::Add { under, doc, owner: Some(owner) } => {
                self.part("add owned").target(under).doc(doc).target(owner)
            }
            Op::AddNamed { at, owner: None } => self.part("add named").target(at),
            Op::AddNamed { at, owner: Some(owner) } => {
                self.part("add named and owned").target(at).target(owner)
            }
            Op::Test(at, Some(doc)) => self.part("test").target(at).doc(doc),
            Op::Test(at, None) => self.part("if absent").target(at),
            Op::IfNoneMatch(at, tag) => self.part("if none match").target(at).part(tag),
            Op::IfMatch(at, tag) => self.part("if match").target(at).part(tag),
        };
    }

    fn target(&mut self, target: &Target) -> &mut Self {
        match target {
            Target::Path(path) => self.part("path").part(path.as_ref().bytes()),
            Target::Added(number, pointer) => self.part("added").number(*number).part(pointer),
        }
    }

    fn doc(&mut self, doc: &Doc) -> &mut Self {
        match doc {
            Doc::Value(text) => self.part("value").part(text),
            Doc::Text(text) => self.part("text").part(text),
            Doc::Counter(text) => self.part("counter").part(text),
            Doc::Link(entry) => self.part("link").part(entry),
            Doc::File(file) => {
                self.part(if file.private { "private file" } else { "file" }).part(file.encode())
            }
            Doc::Object(fields) => {
                self.part("object").number(fields.len());
                for (key, field) in fields {
                    self.part(key).doc(field);
                }
                self
            }
        }
    }
}
