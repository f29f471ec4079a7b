//! The first pass of an import: reads all of the input, refuses what would fail, and lists the writes.

use leaflog_format::{MAX_DEPTH, NodePath};

use super::import::{ImportFormat, ImportOptions};
use super::keys::Keys;
use super::piece::{Piece, twice};
use super::reader::{PIECE_BYTES, Reader};
use super::rows::{FlatRow, FlatRows};
use super::steps::{Action, Steps, Weight, lead_up_to};
use crate::batch::{parse_path, parse_read_path};
use crate::error::{Error, ErrorKind, Result};
use crate::json::fault::found;
use crate::json::markers::not_a_link;
use crate::json::{Doc, Markers, needs_wrapping, quote};
use crate::store::Store;
use crate::tree::KeyRange;

/// Without a stated format, a value that is longer than this is taken for a document, and is streamed.
const WRAPPER_BYTES: usize = 4 << 20;

pub(super) struct Check<'a> {
    store: &'a Store,
    options: &'a ImportOptions,
    target: &'a NodePath,
    /// The keys of `--select`, and those that lead to a row's name.
    select: Vec<String>,
    key: Option<Vec<String>>,
    /// For rows that are named by a key of their own.
    flat: Option<FlatRows<'a>>,
    steps: Steps,
    keys: Keys,
    /// The objects that are written member by member, if their other members are to be removed.
    split: Vec<NodePath>,
    rows: u64,
}

fn pointer_keys(pointer: &str) -> Result<Vec<String>> {
    Ok(parse_read_path(pointer)?.keys().map(String::from).collect())
}

impl<'a> Check<'a> {
    pub fn new(store: &'a Store, target: &'a NodePath, options: &'a ImportOptions) -> Result<Self> {
        let select = options.select.as_deref().filter(|pointer| !pointer.is_empty()).map(pointer_keys);
        let select = select.transpose().map_err(|error| error.within("--select"))?.unwrap_or_default();
        let key = options.key.as_ref().map(|field| match field.starts_with('/') {
            true => pointer_keys(field).map_err(|error| error.within("--key")),
            false => Ok(vec![field.clone()]),
        });
        let (key, steps, keys) = (key.transpose()?, Steps::new(store), Keys::new(store));
        let flat = if let Some([key]) = key.as_deref() { Some(FlatRows::new(target, key)) } else { None };
        Ok(Self { store, options, target, select, key, flat, steps, keys, split: Vec::new(), rows: 0 })
    }

    /// The writes, and how many rows they came from.
    pub fn run(mut self, reader: &mut Reader) -> Result<(Steps, u64)> {
        let has_rows = self.options.has_rows();
        let several = has_rows && self.options.format != Some(ImportFormat::Json);
        let lines_are_rows = several && self.select.is_empty();
        // A program that fails before it prints anything must not wipe what is stored.
        if reader.peek_document()?.is_none() && (!several || self.options.replace) {
            return Err(Error::invalid("it is empty"));
        }
        if has_rows {
            self.open(self.target, reader.place().line)?;
        }
        while reader.peek_document()?.is_some() {
            let line = reader.place().line;
            if !has_rows {
                self.descend(reader, 0)?;
            } else if let Some(row) =
                self.flat.as_mut().filter(|_| lines_are_rows).and_then(|it| it.take_line(reader))
            {
                self.rows += 1;
                self.flat_row(row, line)?;
            } else if self.options.format == Some(ImportFormat::JsonLines) {
                self.rows_in(Piece { text: &reader.whole("line")?, line })?;
            } else if let Some(text) = reader.value(WRAPPER_BYTES)? {
                self.rows_in(Piece { text: &text, line })?;
            } else {
                self.descend(reader, 0)?;
            }
            if !several && reader.peek_document()?.is_some() {
                let advice = if has_rows { "--format jsonl" } else { "--key FIELD or --entries" };
                let message = format!(
                    "more follows the end of the document{}; for JSON Lines, add {advice}",
                    found(reader.unread())
                );
                return Err(Error::invalid(message).within(reader.place()));
            }
        }
        self.finish()
    }

    fn finish(mut self) -> Result<(Steps, u64)> {
        if !self.split.is_empty() {
            self.store.read(|view| {
                for object in self.split.iter().map(NodePath::as_ref) {
                    for child in view.children(object, &view.locate(object)?.0, KeyRange::ALL)? {
                        self.keys.stored(object.child(&child?.key).as_ref())?;
                    }
                }
                Ok(())
            })?;
        }
        self.keys.finish(|path| {
            self.steps.push(
                Action::Remove,
                path,
                "null",
                Weight { fields: 1, bytes: path.bytes().len() as u64 },
            )
        })?;
        Ok((self.steps, self.rows))
    }

    /// Streams through the wrapper, of which `depth` keys have been entered, and takes what is selected.
    fn descend(&mut self, reader: &mut Reader, depth: usize) -> Result<()> {
        let Some(wanted) = self.select.get(depth).cloned() else {
            return if self.options.has_rows() {
                self.rows(reader)
            } else {
                self.document(reader, self.target)
            };
        };
        let (start, mut found) = (reader.place().line, false);
        let mut visit = |key: &str, reader: &mut Reader| match key == wanted {
            false => reader.skip(MAX_DEPTH),
            true if std::mem::replace(&mut found, true) => Err(twice(key).within(reader.place())),
            true => self.descend(reader, depth + 1),
        };
        if let Some(mut object) = reader.enter(b'{')? {
            while let Some(key) = reader.next_key(&mut object)? {
                visit(&key, reader)?;
            }
        } else if let Some(mut array) = reader.enter(b'[')? {
            let mut numbers = 0_u64..;
            while let (true, Some(number)) = (reader.next_item(&mut array)?, numbers.next()) {
                visit(&number.to_string(), reader)?;
            }
        } else {
            reader.skip(MAX_DEPTH)?;
        }
        let missing =
            || Error::invalid(format_args!("line {start}: --select finds no {} here", quote(&wanted)));
        found.then_some(()).ok_or_else(missing)
    }

    /// Streams an array of rows, or takes a single one.
    fn rows(&mut self, reader: &mut Reader) -> Result<()> {
        let array = reader.enter(b'[')?;
        let mut row = |reader: &mut Reader| {
            let line = reader.place().line;
            self.row(Piece { text: &reader.whole("row")?, line }, None)
        };
        let Some(mut array) = array else { return row(reader) };
        while reader.next_item(&mut array)? {
            row(reader)?;
        }
        Ok(())
    }

    /// Takes the row, or the array of rows, that is selected in `wrapper`.
    fn rows_in(&mut self, wrapper: Piece) -> Result<()> {
        let Some(selected) = wrapper.find(&self.select)? else {
            let pointer = self.options.select.as_deref().unwrap_or_default();
            let message = format!("--select finds no {pointer} here; {}", wrapper.keys_hint());
            return Err(wrapper.fault(Error::invalid(message)));
        };
        match selected.text.starts_with('[') {
            true => selected.parts()?.try_for_each(|(_, row)| self.row(row, None)),
            false => self.row(selected, Some(wrapper).filter(|_| !self.select.is_empty())),
        }
    }

    fn row(&mut self, row: Piece, wrapper: Option<Piece>) -> Result<()> {
        self.rows += 1;
        if !row.text.starts_with('{') && (wrapper.is_none() || self.key.is_none()) {
            return Err(row
                .fault(Error::invalid(format_args!("a row must be an object, but this is {}", row.kind()))));
        }
        let Some(key) = &self.key else { return self.write(Action::Add, self.target, row) };
        if let Some(flat) = self.flat.as_ref().and_then(|flat| flat.parse(row.text)) {
            let name = if row.text.contains('\n') { row.find(key)? } else { None };
            return self.flat_row(flat, name.unwrap_or(row).line);
        }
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
        let path = match name.text.as_bytes()[0] {
            b'"' => self.target.child(&name.read::<String>()?),
            b'-' | b'0'..=b'9' => self.target.child(name.text),
            _ => {
                let message =
                    format!("the field {} is {}, but a key is a string or a number", field(), name.kind());
                return Err(name.fault(Error::invalid(message)));
            }
        };
        self.keys.given(path.as_ref(), name.line)?;
        match row.text.len() > PIECE_BYTES {
            true => self.document(&mut Reader::starting_on(row.line, &mut row.text.as_bytes()), &path),
            false => self.set(&path, row),
        }
    }

    /// `line` is that of its name.
    fn flat_row(&mut self, (path, row): FlatRow, line: u64) -> Result<()> {
        self.keys.given(path.as_ref(), line)?;
        self.steps.push_row(self.options.replace, path.as_ref(), &row)
    }

    /// Takes the next value for `path`: whole if it is small or no object, and otherwise member by member.
    fn document(&mut self, reader: &mut Reader, path: &NodePath) -> Result<()> {
        let line = reader.place().line;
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
            let member = Piece { line: reader.place().line, text: &reader.whole("value")? };
            next = reader.next_key(&mut object)?;
            if next.is_none() {
                return self
                    .set(path, Piece { text: &format!("{{{}:{}}}", quote(&key), member.text), ..member });
            }
            self.open(path, line)?;
            self.keys.given(path.child(&key).as_ref(), member.line)?;
            self.set(&path.child(&key), member)?;
        } else {
            self.open(path, line)?;
        }
        while let Some(key) = next {
            let child = path.child(&key);
            self.keys.given(child.as_ref(), reader.place().line)?;
            self.document(reader, &child)?;
            next = reader.next_key(&mut object)?;
        }
        Ok(())
    }

    /// Starts an object whose members follow one by one.
    fn open(&mut self, path: &NodePath, line: u64) -> Result<()> {
        self.split.extend(self.options.replace.then(|| path.clone()));
        self.write(Action::Merge, path, Piece { text: "{}", line })
    }

    fn set(&mut self, path: &NodePath, piece: Piece) -> Result<()> {
        self.write(if self.options.replace { Action::Put } else { Action::Merge }, path, piece)
    }

    fn write(&mut self, action: Action, path: &NodePath, piece: Piece) -> Result<()> {
        let doc = piece.doc(Markers::plain_if(self.options.literal))?;
        // The steps are read back as `get` prints them, so data that looks like a marker is wrapped now.
        let wrapped = self.options.literal.then(|| doc.to_json().into_owned());
        // A `put` of anything but an object writes even what is already there.
        let action =
            if action == Action::Put && !matches!(doc, Doc::Object(_)) { Action::Merge } else { action };
        // Ordinary fields cannot be refused once the first write has passed. Anything else is tried now.
        let (mut weight, mut doubtful) = (Weight::default(), self.steps.fields == 0);
        let mut at = action.place(path);
        weight.add(&mut at, &doc, &mut |path, doc| {
            let is_reference = matches!(doc, Doc::Link(_) | Doc::File(_));
            doubtful |= is_reference || !path.is_within_limits() || path.entry_name().is_some();
            match doc {
                Doc::Link(entry) => {
                    parse_path(entry).map(drop).map_err(|error| piece.fault(not_a_link(error)))
                }
                _ => Ok(()),
            }
        })?;
        if doubtful || weight.is_full() {
            let mut batch = lead_up_to(self.target, &at);
            batch.push(action.op(path.clone(), doc));
            self.store.rehearse(&batch).map_err(|error| {
                // The number of an operation would mean nothing to whoever wrote the file.
                let (text, number) = (error.to_string(), format!("operation {}: ", batch.ops.len()));
                piece.fault(Error::new(error.kind(), text.strip_prefix(&number).unwrap_or(&text)))
            })?;
        }
        self.steps.push(action, path.as_ref(), wrapped.as_deref().unwrap_or(piece.text), weight)
    }
}
