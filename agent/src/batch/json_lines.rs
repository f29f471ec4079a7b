//! Reading a batch from JSON Lines.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Batch, Op, Target, TextEdit};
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
    base: Option<String>,
    at: Option<usize>,
    delete: Option<usize>,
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

    fn must_have_only_its_own_fields(&self) -> Result<()> {
        let fields = [
            (self.owner.is_some(), "add", "an \"owner\""),
            (self.base.is_some(), "text", "a \"base\""),
            (self.at.is_some() || self.delete.is_some(), "splice", "\"at\" and \"delete\""),
        ];
        match fields.into_iter().find(|(is_given, op, _)| *is_given && self.op != *op) {
            Some((_, op, field)) => Err(Error::invalid(format_args!("only {op} takes {field}"))),
            None => Ok(()),
        }
    }

    fn op_on_text_or_counter(&self, target: &Target) -> Result<Option<Op>> {
        let needs = |what: &str| Error::invalid(format_args!("{} needs {what}", self.op));
        let json = |default| self.value.map_or(default, RawValue::get);
        let string =
            |default| serde_json::from_str(json(default)).map_err(|_| needs("a string as its \"value\""));
        Ok(Some(match self.op.as_str() {
            "text" => Op::Text(target.clone(), TextEdit::Put { text: string("")?, base: self.base.clone() }),
            "splice" => {
                let at = self.at.ok_or_else(|| needs("a position in \"at\""))?;
                let edit = TextEdit::Splice { at, delete: self.delete.unwrap_or(0), insert: string("\"\"")? };
                Op::Text(target.clone(), edit)
            }
            "incr" => {
                let by: i64 =
                    json("1").parse().map_err(|_| needs("a whole number of 64 bits as its \"value\""))?;
                Op::Increment { at: target.clone(), by: by.into(), total: None }
            }
            _ => return Ok(None),
        }))
    }

    fn op(self, markers: Markers) -> Result<Op> {
        let target = Target::parse(&self.path)?;
        self.must_have_only_its_own_fields()?;
        if let Some(op) = self.op_on_text_or_counter(&target)? {
            return Ok(op);
        }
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
            ("rm", ..) => {
                Err(Error::invalid("rm takes no \"value\"; put a test before it to make it conditional"))
            }
            (op, ..) => Err(Error::invalid(format_args!(
                "{} is no op; use put, patch, rm, add, test, text, splice or incr",
                quote(op)
            ))),
        }
    }
}
