//! Importing JSON and JSON Lines of any size: check all of it, then write it in batches.

use std::io::Read;

use leaflog_format::NodePath;
use serde::{Deserialize, Serialize};

use super::check::InputCheck;
use super::reader::Reader;
use super::steps::{CheckedSteps, StepBatch, lead_up_to};
use super::{ReportProgress, ReportingReader, UNREPORTED};
use crate::batch::parse_path;
use crate::error::{Error, Result};
use crate::store::Store;

/// How many JSON values an input holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ImportFormat {
    /// One document. For rows, it is an array of them.
    Json,
    /// One row after another, usually a line each.
    JsonLines,
}

/// How [`Store::import`] reads its input. The default reads one document, and removes nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImportOptions {
    /// Reads rows, and names each by this field: a key of the row, or a pointer into it if it starts with `/`.
    pub key: Option<String>,
    /// Reads rows, and adds each as a new entry.
    pub entries: bool,
    /// Takes only what is at this pointer of the document, or of each line.
    pub select: Option<String>,
    /// Insists on one format. Otherwise rows may come in either.
    pub format: Option<ImportFormat>,
    /// Also removes the keys that the input lacks, at every depth.
    pub replace: bool,
    /// Lets `replace` apply to the root.
    pub allow_root: bool,
    /// Checks and counts, and writes nothing.
    pub dry_run: bool,
    /// Takes the JSON as it is: `$link`, `$file` and `$literal` are keys like any other. Otherwise an object with
    /// only such a key is read as [`get`](Store::get) gives it, and is refused if `get` would not give it.
    #[serde(default)]
    pub literal: bool,
}

impl ImportOptions {
    pub(crate) fn has_rows(&self) -> bool {
        self.key.is_some() || self.entries
    }
}

/// What an import did or, in a dry run, would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Imported {
    /// How many rows the input had; zero for a document.
    pub rows: u64,
    /// How many records it took; zero if the store already held it all.
    pub records: u64,
}

impl Store {
    /// Reads JSON or JSON Lines into `path`, in bounded memory. Only what differs is written.
    ///
    /// All of the input is checked before the first write. It is then written in many batches, so readers may
    /// see a part of it meanwhile.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::error::ErrorKind::Invalid), naming the line, for broken JSON or a missing or repeated key; then
    /// nothing was written. If a write fails, as on a full disk, the message says how far the import came.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let store = leaflog::Store::open(dir.path().join("synced"), dir.path().join("private"))?;
    /// let rows = r#"[{"id": 7, "name": "Oak"}, {"id": 8, "name": "Elm"}]"#;
    /// let mut options = leaflog::ImportOptions::default();
    /// options.key = Some("id".into());
    /// assert_eq!(store.import("/trees", rows.as_bytes(), &options)?.rows, 2);
    /// assert_eq!(store.get::<String>("/trees/8/name")?.as_deref(), Some("Elm"));
    /// assert_eq!(store.import("/trees", rows.as_bytes(), &options)?.records, 0);
    /// # Ok::<(), leaflog::Error>(())
    /// ```
    pub fn import(&self, path: &str, mut from: impl Read, options: &ImportOptions) -> Result<Imported> {
        import(self, path, Input { name: "the input", bytes: &mut from, len: None }, options, UNREPORTED)
    }
}

pub(crate) struct Input<'a> {
    /// What messages call it.
    pub name: &'a str,
    pub bytes: &'a mut dyn Read,
    pub len: Option<u64>,
}

pub(crate) fn import(
    store: &Store,
    path: &str,
    input: Input,
    options: &ImportOptions,
    progress: ReportProgress,
) -> Result<Imported> {
    let target = parse_path(path)?;
    if options.key.is_some() && options.entries {
        return Err(Error::invalid("entries get generated names; choose either --key or --entries"));
    }
    if options.format == Some(ImportFormat::JsonLines) && !options.has_rows() {
        let advice = "add --key FIELD to name each by a field, or --entries to make each an entry";
        return Err(Error::invalid(format_args!("JSON Lines are rows; {advice}")));
    }
    if options.replace && target.as_ref().is_root() && !options.allow_root {
        return Err(Error::refused("this would replace everything; add --force if you mean it"));
    }
    let check = InputCheck::new(store, &target, options)?;
    let mut counted = ReportingReader { from: input.bytes, done: 0, total: input.len, progress };
    let checked = check.run(&mut Reader::new(&mut counted));
    let (steps, rows) = checked.map_err(|error| error.within(input.name).and("nothing was written"))?;

    let records = write_steps(store, &target, steps, options, progress)?;
    Ok(Imported { rows, records })
}

/// Commits the steps, or in a dry run rehearses them, and returns how many records they take.
fn write_steps(
    store: &Store,
    target: &NodePath,
    steps: CheckedSteps,
    options: &ImportOptions,
    progress: ReportProgress,
) -> Result<u64> {
    let total = steps.fields;
    let mut done = 0;
    let mut records = 0;
    let write = |mut part: StepBatch| {
        progress("fields", done, Some(total))?;
        records += if options.dry_run {
            // Earlier batches were not written, so this one needs the objects that they would have made.
            let mut batch = lead_up_to(target, &part.first);
            let leading_records = store.rehearse(&batch)?;
            batch.ops.append(&mut part.batch.ops);
            store.rehearse(&batch)?.saturating_sub(leading_records)
        } else {
            store.commit(part.batch)?.records
        } as u64;
        done = part.fields_done;
        Ok(())
    };
    let Err(error) = steps.run(|action, path, doc| Ok(action.op(path, doc)), write) else {
        return Ok(records);
    };
    if records == 0 || options.dry_run {
        return Err(error);
    }
    let advice = if options.entries && !options.replace {
        "a repeat adds those rows again"
    } else {
        "repeating the import ends it"
    };
    Err(error.and(format_args!("{done} of {total} fields are written, and {advice}")))
}
