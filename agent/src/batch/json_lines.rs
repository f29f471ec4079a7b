//! Reading a batch from JSON Lines.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Batch, Op, Target};
use crate::error::{Error, Result};
use crate::json::fault::{cause, located};
use crate::json::{Doc, Markers, quote};

impl Batch {
    /// Reads one `{"op", "path", "value"}` after another, or an array of them, as `agent batch` does.
    /// An error names its line.
    pub fn from_json_lines(text: &str) -> Result<Batch> {
        Self::from_json_lines_with(text, Markers::Interpreted)
    }

    pub(crate) fn from_json_lines_with(text: &str, markers: Markers) -> Result<Batch> {
        let text = text.trim_start_matches('\u{feff}');
        let broken = |error| Error::invalid(format_args!("not valid JSON: {}", located(&error, text)));
        let mut batch = Batch::new();
        for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let value = value.map_err(broken)?;
            let is_list = value.get().starts_with('[');
            let items =
                if is_list { serde_json::from_str(value.get()).map_err(broken)? } else { vec![value] };
            for item in items {
                let before = &text[..item.get().as_ptr().addr() - text.as_ptr().addr()];
                let line = || format!("line {}", before.split('\n').count());
                let op = GivenOp::read(item).and_then(|given| given.op(markers));
                batch.push(op.map_err(|error| error.within(line()))?);
            }
        }
        Ok(batch)
    }
}

/// One operation as the user wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenOp<'a> {
    op: String,
    path: String,
    #[serde(borrow, default, deserialize_with = "some_even_if_null")]
    value: Option<&'a RawValue>,
    owner: Option<String>,
}

/// Reads `"value": null` as a value. By default serde would take it for a missing one.
fn some_even_if_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl<'a> GivenOp<'a> {
    fn read(item: &'a RawValue) -> Result<Self> {
        let refuse = |why: &str| Error::invalid(format_args!("not an operation: {why}"));
        if !item.get().starts_with('{') {
            return Err(refuse(r#"write {"op": ..., "path": ..., "value": ...}"#));
        }
        serde_json::from_str(item.get()).map_err(|error| refuse(&cause(&error)))
    }

    fn op(self, markers: Markers) -> Result<Op> {
        let target = Target::parse(&self.path)?;
        let doc = self.value.map(|value| Doc::from_raw_with(value, markers)).transpose()?;
        let owner = self.owner.as_deref().map(Target::parse).transpose()?;
        match (self.op.as_str(), doc, owner) {
            ("add", Some(doc), owner) => Ok(Op::Add { under: target, doc, owner }),
            ("put", Some(doc), None) => Ok(Op::Put(target, doc)),
            ("patch", Some(doc), None) => Op::patch(target, doc),
            ("rm", None, None) => Ok(Op::Remove(target)),
            ("test", doc, None) => Ok(Op::Test(target, doc)),
            (op @ ("add" | "put" | "patch"), None, _) => {
                Err(Error::invalid(format_args!("{op} needs a \"value\"")))
            }
            ("put" | "patch" | "rm" | "test", _, Some(_)) => {
                Err(Error::invalid("only add takes an \"owner\""))
            }
            ("rm", ..) => {
                Err(Error::invalid("rm takes no \"value\"; put a test before it to make it conditional"))
            }
            (op, ..) => {
                Err(Error::invalid(format_args!("{} is no op; use put, patch, rm, add or test", quote(op))))
            }
        }
    }
}
