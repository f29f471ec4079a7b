//! The first pass of an import: reads all of the input, refuses what would fail, and lists the writes.

use leaflog_format::{MAX_DEPTH, NodePath};

use super::import::{ImportFormat, ImportOptions};
use super::keys::KeyCheck;
use super::piece::Piece;
use super::reader::{PIECE_BYTES, Reader};
use super::row_name::row_name;
use super::rows::{FlatRow, FlatRows};
use super::steps::{Action, CheckedSteps, Weight, lead_up_to};
use crate::batch::{parse_path, parse_read_path};
use crate::error::{Error, ErrorKind, Result};
use crate::json::fault::{found, repeated_key};
use crate::json::markers::not_a_link;
use crate::json::{Doc, Markers, needs_wrapping, quote};
use crate::store::Store;
use crate::tree::KeyRange;

/// Without a stated format, a value that is longer than this is taken for a document, and is streamed.
const WRAPPER_BYTES: usize = 4 << 20;

pub(super) struct InputCheck<'a> {
    store: &'a Store,
    options: &'a ImportOptions,
    target: &'a NodePath,
    /// The keys of the pointer in `--select`. They lead from the *wrapper*, a top-level value, to what is imported.
    select: Vec<String>,
    /// The keys that lead from a row to its name, if there is a `--key`.
    key: Option<Vec<String>>,
    /// The fast way to read rows. It is there if a row's name is one of its own members.
    flat: Option<FlatRows<'a>>,
    steps: CheckedSteps,
    keys: KeyCheck,
    /// The objects that are written member by member, if their other members are to be removed.
    split_objects: Vec<NodePath>,
    rows: u64,
}

fn pointer_keys(pointer: &str) -> Result<Vec<String>> {
    Ok(parse_read_path(pointer)?.keys().map(String::from).collect())
}

impl<'a> InputCheck<'a> {
    pub fn new(store: &'a Store, target: &'a NodePath, options: &'a ImportOptions) -> Result<Self> {
        let select = options.select.as_deref().filter(|pointer| !pointer.is_empty()).map(pointer_keys);
        let select = select.transpose().map_err(|error| error.within("--select"))?.unwrap_or_default();
        let key = match &options.key {
            Some(pointer) if pointer.starts_with('/') => {
                Some(pointer_keys(pointer).map_err(|error| error.within("--key"))?)
            }
            Some(field) => Some(vec![field.clone()]),
            None => None,
        };
        let steps = CheckedSteps::new(store);
        let keys = KeyCheck::new(store);
        let flat = if let Some([key]) = key.as_deref() { Some(FlatRows::new(target, key)) } else { None };
        Ok(Self {
            store,
            options,
            target,
            select,
            key,
            flat,
            steps,
            keys,
            split_objects: Vec::new(),
            rows: 0,
        })
    }

    /// Returns the writes, and how many rows they came from.
    pub fn run(mut self, reader: &mut Reader) -> Result<(CheckedSteps, u64)> {
        let has_rows = self.options.has_rows();
        let allows_several_values = has_rows && self.options.format != Some(ImportFormat::Json);
        let lines_are_rows = allows_several_values && self.select.is_empty();
        // A program that fails before it prints anything must not wipe what is stored.
        if reader.peek_document()?.is_none() && (!allows_several_values || self.options.replace) {
            return Err(Error::invalid("it is empty"));
        }
        if has_rows {
            self.begin_object(self.target, reader.position().line)?;
        }
        while reader.peek_document()?.is_some() {
            let line = reader.position().line;
            if !has_rows {
                self.descend(reader, 0)?;
            } else if lines_are_rows
                && let Some(row) = self.flat.as_mut().and_then(|flat| flat.take_line(reader))
            {
                self.rows += 1;
                self.take_flat_row(row, line)?;
            } else if self.options.format == Some(ImportFormat::JsonLines) {
                self.take_rows_in(Piece { text: &reader.whole("line")?, line })?;
            } else if let Some(text) = reader.value(WRAPPER_BYTES)? {
                self.take_rows_in(Piece { text: &text, line })?;
            } else {
                self.descend(reader, 0)?;
            }
            if !allows_several_values && reader.peek_document()?.is_some() {
                let advice = if has_rows { "--format jsonl" } else { "--key FIELD or --entries" };
                let message = format!(
                    "more follows the end of the document{}; for JSON Lines, add {advice}",
                    found(reader.unread())
                );
                return Err(Error::invalid(message).within(reader.position()));
            }
        }
        self.finish()
    }

    /// Refuses a repeated key, and adds a step to remove each key that `--replace` does not find in the input.
    fn finish(mut self) -> Result<(CheckedSteps, u64)> {
        if !self.split_objects.is_empty() {
            self.store.read(|view| {
                for object in self.split_objects.iter().map(NodePath::as_ref) {
                    for child in view.children(object, &view.locate(object)?.0, KeyRange::ALL)? {
                        self.keys.stored(object.child(&child?.key).as_ref())?;
                    }
                }
                Ok(())
            })?;
        }
        self.keys.finish(|path| {
            let weight = Weight { fields: 1, bytes: path.bytes().len() as u64 };
            self.steps.push(Action::Remove, path, "null", weight)
        })?;
        Ok((self.steps, self.rows))
    }

    /// Streams through the wrapper, of which `depth` keys have been entered, and takes what is selected.
    fn descend(&mut self, reader: &mut Reader, depth: usize) -> Result<()> {
        let Some(wanted) = self.select.get(depth).cloned() else {
            return if self.options.has_rows() {
                self.take_rows(reader)
            } else {
                self.take_document(reader, self.target)
            };
        };
        let start = reader.position().line;
        let mut is_found = false;
        let mut visit = |key: &str, reader: &mut Reader| {
            if key != wanted {
                return reader.skip(MAX_DEPTH);
            }
            if is_found {
                return Err(repeated_key(key).within(reader.position()));
            }
            is_found = true;
            self.descend(reader, depth + 1)
        };
        if let Some(mut object) = reader.enter(b'{')? {
            while let Some(key) = reader.next_key(&mut object)? {
                visit(&key, reader)?;
            }
        } else if let Some(mut array) = reader.enter(b'[')? {
            let mut number = 0_u64;
            while reader.next_item(&mut array)? {
                visit(&number.to_string(), reader)?;
                number += 1;
            }
        } else {
            reader.skip(MAX_DEPTH)?;
        }
        if !is_found {
            return Err(Error::invalid(format_args!(
                "line {start}: --select finds no {} here",
                quote(&wanted)
            )));
        }
        Ok(())
    }

    /// Streams an array of rows, or takes a single one.
    fn take_rows(&mut self, reader: &mut Reader) -> Result<()> {
        let array = reader.enter(b'[')?;
        let mut row = |reader: &mut Reader| {
            let line = reader.position().line;
            self.take_row(Piece { text: &reader.whole("row")?, line }, None)
        };
        let Some(mut array) = array else { return row(reader) };
        while reader.next_item(&mut array)? {
            row(reader)?;
        }
        Ok(())
    }

    /// Takes the row, or the array of rows, that is selected in `wrapper`.
    fn take_rows_in(&mut self, wrapper: Piece) -> Result<()> {
        let Some(selected) = wrapper.find(&self.select)? else {
            let pointer = self.options.select.as_deref().unwrap_or_default();
            let message = format!("--select finds no {pointer} here; {}", wrapper.keys_hint());
            return Err(wrapper.fault(Error::invalid(message)));
        };
        if selected.text.starts_with('[') {
            return selected.parts()?.try_for_each(|(_, row)| self.take_row(row, None));
        }
        self.take_row(selected, (!self.select.is_empty()).then_some(wrapper))
    }

    /// Takes one row. If it was selected alone from a `wrapper`, its name may be a field of that wrapper.
    fn take_row(&mut self, row: Piece, wrapper: Option<Piece>) -> Result<()> {
        self.rows += 1;
        if !row.text.starts_with('{') && (wrapper.is_none() || self.key.is_none()) {
            let message = format!("a row must be an object, but this is {}", row.kind());
            return Err(row.fault(Error::invalid(message)));
        }
        let Some(key) = &self.key else { return self.write(Action::Add, self.target, row) };
        if let Some(flat) = self.flat.as_ref().and_then(|flat| flat.parse(row.text)) {
            let name = if row.text.contains('\n') { row.find(key)? } else { None };
            return self.take_flat_row(flat, name.unwrap_or(row).line);
        }
        let (name, line) = self.name_of(row, wrapper, key)?;
        let path = self.target.child(&name);
        self.keys.given(path.as_ref(), line)?;
        if row.text.len() > PIECE_BYTES {
            return self.take_document(&mut Reader::starting_on(row.line, &mut row.text.as_bytes()), &path);
        }
        self.set(&path, row)
    }

    /// The name that `key` leads to in the row, or else in its wrapper, and the line that it is on.
    fn name_of(&self, row: Piece, wrapper: Option<Piece>, key: &[String]) -> Result<(String, u64)> {
        let field = || quote(self.options.key.as_deref().unwrap_or_default());
        let name = match (row.find(key)?, wrapper) {
            (None, Some(wrapper)) => wrapper.find(key)?,
            (name, _) => name,
        };
        let Some(name) = name else {
            let advice =
                if self.rows == 1 { "; if the rows are inside it, add --select POINTER" } else { "" };
            let message = format!("this row has no field {}; {}{advice}", field(), row.keys_hint());
            return Err(row.fault(Error::invalid(message)));
        };
        if let Some(text) = row_name(name)? {
            return Ok((text, name.line));
        }
        let mut message =
            format!("the field {} is {}, but a key is a string or a number", field(), name.kind());
        if name.text.starts_with('{') {
            message += &format!("; {}, so give --key a /pointer into it, or use --entries", name.keys_hint());
        }
        Err(name.fault(Error::invalid(message)))
    }

    /// Takes a flat row, whose name is on `line`.
    fn take_flat_row(&mut self, (path, row): FlatRow, line: u64) -> Result<()> {
        self.keys.given(path.as_ref(), line)?;
        self.steps.push_row(self.action(), path.as_ref(), &row)
    }

    /// Takes the next value for `path`: whole if it is small or no object, and otherwise member by member.
    fn take_document(&mut self, reader: &mut Reader, path: &NodePath) -> Result<()> {
        let line = reader.position().line;
        if let Some(text) = reader.value(PIECE_BYTES)? {
            return self.set(path, Piece { text: &text, line });
        }
        let Some(mut object) = reader.enter(b'{')? else {
            let advice = "an array is one value, unless --key FIELD or --entries makes rows of it";
            let text = reader.whole("value").map_err(|error| match error.kind() {
                ErrorKind::TooLarge => error.and(advice),
                _ => error,
            })?;
            return self.set(path, Piece { text: &text, line });
        };
        let mut next = reader.next_key(&mut object)?;
        let first_byte = reader.peek()?.unwrap_or_default();
        // Alone, such a key makes the object a link, a file or a literal. Only what follows it can tell.
        if let Some(key) = next.take_if(|key| !self.options.literal && needs_wrapping(key, first_byte)) {
            let member = Piece { line: reader.position().line, text: &reader.whole("value")? };
            next = reader.next_key(&mut object)?;
            if next.is_none() {
                let text = format!("{{{}:{}}}", quote(&key), member.text);
                return self.set(path, Piece { text: &text, ..member });
            }
            self.begin_object(path, line)?;
            self.keys.given(path.child(&key).as_ref(), member.line)?;
            self.set(&path.child(&key), member)?;
        } else {
            self.begin_object(path, line)?;
        }
        while let Some(key) = next {
            let child = path.child(&key);
            self.keys.given(child.as_ref(), reader.position().line)?;
            self.take_document(reader, &child)?;
            next = reader.next_key(&mut object)?;
        }
        Ok(())
    }

    /// Starts an object whose members follow one by one.
    fn begin_object(&mut self, path: &NodePath, line: u64) -> Result<()> {
        if self.options.replace {
            self.split_objects.push(path.clone());
        }
        self.write(Action::Merge, path, Piece { text: "{}", line })
    }

    fn set(&mut self, path: &NodePath, piece: Piece) -> Result<()> {
        self.write(self.action(), path, piece)
    }

    /// How the input's values are written.
    fn action(&self) -> Action {
        if self.options.replace { Action::Put } else { Action::Merge }
    }

    /// Checks one write, and adds it to the steps.
    fn write(&mut self, action: Action, path: &NodePath, piece: Piece) -> Result<()> {
        let doc = piece.doc(Markers::plain_if(self.options.literal))?;
        // The steps are read back as `get` prints them, so data that looks like a marker is wrapped now.
        let wrapped = self.options.literal.then(|| doc.to_json().into_owned());
        // A `put` of anything but an object would write it even if it is already there, whereas a merge does not.
        let action =
            if action == Action::Put && !matches!(doc, Doc::Object(_)) { Action::Merge } else { action };
        // Ordinary fields cannot be refused once the first write has passed. Any other write is rehearsed now.
        let mut weight = Weight::default();
        let mut may_be_refused = self.steps.fields == 0;
        let mut at = action.destination(path);
        weight.add(&mut at, &doc, &mut |path, doc| {
            let is_reference = matches!(doc, Doc::Link(_) | Doc::File(_));
            may_be_refused |= is_reference || !path.is_within_limits() || path.entry_name().is_some();
            match doc {
                Doc::Link(entry) => {
                    parse_path(entry).map(drop).map_err(|error| piece.fault(not_a_link(error)))
                }
                _ => Ok(()),
            }
        })?;
        if may_be_refused || weight.is_full() {
            let mut batch = lead_up_to(self.target, &at);
            batch.push(action.op(path.clone(), doc));
            self.store.rehearse(&batch).map_err(|error| {
                // The number of an operation would mean nothing to whoever wrote the file.
                let text = error.to_string();
                let number = format!("operation {}: ", batch.ops.len());
                piece.fault(Error::new(error.kind(), text.strip_prefix(&number).unwrap_or(&text)))
            })?;
        }
        self.steps.push(action, path.as_ref(), wrapped.as_deref().unwrap_or(piece.text), weight)
    }
}
