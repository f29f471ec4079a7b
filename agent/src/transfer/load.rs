//! Reads an export into a store: check all of it, make its entries, then write the rest in batches.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use leaflog_format::{BlobRef, FIRST_FORMAT, NodePath, PathRef};
use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::layout::{self, DATA, DataLine, MANIFEST, Manifest, REPOSITORIES, Repository, ValueKind};
use super::piece::Piece;
use super::reader::Reader;
use super::renames::Renames;
use super::spool::Spool;
use super::steps::{Action, CheckedSteps, Weight};
use super::{ReportProgress, ReportingReader, UNREPORTED};
use crate::batch::{Batch, Op, parse_path};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::git;
use crate::history::Renamed;
use crate::json::Doc;
use crate::limits::{MAX_VALUE_BYTES, check_text_size, check_value_size};
use crate::objects::{BlobWriter, Staged};
use crate::store::Store;
use crate::tree::{Shown, Source};

/// The longest value, with room for its path.
const MAX_LINE_BYTES: usize = MAX_VALUE_BYTES + (1 << 20);

/// How [`Store::load`] works. The default changes nothing that the store already has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Loads even where the store has data. The export's values win, and its entries are added once more.
    pub merge: bool,
    /// Keeps the names of entries, so that text which refers to one stays right. It needs a store that has never held any
    /// data. Deleting such an entry leaves a small record for good.
    #[serde(default)]
    pub keep_names: bool,
}

/// What a load wrote.
#[derive(Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loaded {
    /// How many records the tree took.
    pub records: u64,
    /// How many different files the export had.
    pub files: u64,
    /// How many git repositories it had.
    pub repositories: u64,
    /// Whether it was made from a complete store, with nothing left out.
    pub complete: bool,
    /// Each entry's path in the export, and its path here, unless the names were kept.
    pub renamed: Vec<Renamed>,
}

impl Store {
    /// Reads what [`Store::export`] wrote. Entries get new names in the same order, unless `options` keep the names.
    /// Links and owners follow.
    ///
    /// The export is checked before the first write. It is then written in many batches.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) or [`Damaged`](ErrorKind::Damaged) if the export is broken, and
    /// [`Refused`](ErrorKind::Refused) if the store has one of its top-level keys or repositories and `options`
    /// do not allow that. Then nothing was written.
    pub fn load(&self, dir: impl AsRef<Path>, options: &LoadOptions) -> Result<Loaded> {
        load(self, dir.as_ref(), options, &std::env::temp_dir(), UNREPORTED)
    }
}

/// Git unpacks each repository in `temp_dir`.
pub(crate) fn load(
    store: &Store,
    dir: &Path,
    options: &LoadOptions,
    temp_dir: &Path,
    progress: ReportProgress,
) -> Result<Loaded> {
    if store.shared().folder.is_guest() {
        return Err(store.shared().folder.guest_error());
    }
    let mut load = Loader {
        store,
        dir,
        options,
        progress,
        steps: CheckedSteps::new(store),
        renames: Renames::new(options.keep_names),
        required_entries: Spool::new(store),
        files: BTreeSet::new(),
        last_top: NodePath::root(),
    };
    let manifest = load.check().map_err(|error| error.and("nothing was written"))?;
    let advice =
        if options.keep_names { "load into another new store" } else { "remove that before you load again" };
    load.write(&manifest, temp_dir)
        .map_err(|error| error.and(format_args!("a part may be written, so {advice}")))
}

struct Loader<'a> {
    store: &'a Store,
    dir: &'a Path,
    options: &'a LoadOptions,
    progress: ReportProgress<'a>,
    steps: CheckedSteps,
    renames: Renames,
    /// The paths that must turn out to be entries, with their lines.
    required_entries: Spool<1, 1>,
    files: BTreeSet<BlobRef>,
    /// The top-level path of the last line.
    last_top: NodePath,
}

impl Loader<'_> {
    fn check(&mut self) -> Result<Manifest> {
        let manifest = read_manifest(self.dir)?;
        if self.options.keep_names {
            self.must_be_unused()?;
        }
        let data = self.dir.join(DATA);
        let mut file = File::open(&data).at("read", &data)?;
        let total = Some(file.metadata().at("read", &data)?.len());
        let mut counted = ReportingReader { from: &mut file, done: 0, total, progress: self.progress };
        let lines =
            self.check_data(&mut Reader::new(&mut counted)).map_err(|error| error.within(data.display()))?;
        if lines != manifest.lines {
            let advice =
                format!("copy the export again or, if you edited it, correct \"lines\" in {MANIFEST}");
            let message = format!("{} has {lines} lines, not {}; {advice}", data.display(), manifest.lines);
            return Err(Error::new(ErrorKind::Damaged, message));
        }
        self.check_files()?;
        self.check_repositories(&manifest.repositories)?;
        let folder = &self.store.shared().folder;
        if !folder.is_present() && self.files.len() + manifest.repositories.len() > 0 {
            return Err(folder.absent());
        }
        Ok(manifest)
    }

    /// Fails if the store has ever held anything. An entry that it has deleted could not be made again under its name.
    fn must_be_unused(&self) -> Result<()> {
        if self.options.merge {
            return Err(Error::invalid(
                "names can be kept only in an empty store, so not together with --merge",
            ));
        }
        self.store.with_published(|now| {
            if now.cached.node(NodePath::root().as_ref())?.is_some() {
                return Err(Error::refused(
                    "names can be kept only in a store that has never held any data; load into a new store, or leave out \
                     --keep-names",
                ));
            }
            if now.survey.has_whole_tree {
                return Ok(());
            }
            Err(Error::new(ErrorKind::Pending, "it is not yet known whether this store is empty; run `agent wait`"))
        })
    }

    /// Fails unless the name is one that `add` has made at that place, in another store. If a machine of this store had made
    /// it, that machine's indexes could say that the entry is gone.
    fn check_name_to_keep(&self, entry: PathRef) -> Result<()> {
        let Some(name) = entry.entry_name() else {
            return Err(Error::invalid(format_args!(
                "{entry} cannot be the path of an entry, so it has been edited; leave out --keep-names"
            )));
        };
        let now = self.store.published();
        match now.survey.machines.keys().find(|id| id.creator() == name.creator()) {
            None => Ok(()),
            Some(&id) => Err(Error::refused(format_args!(
                "{} of this store has made {entry}, so it cannot keep its name; load into a new store",
                now.name_of(id)
            ))),
        }
    }

    fn check_files(&self) -> Result<()> {
        for (number, blob) in (0..).zip(&self.files) {
            (self.progress)("checked files", number, Some(self.files.len() as u64))?;
            let path = layout::file_in(self.dir, blob.sha256);
            let mut hasher = sha2::Sha256::new();
            let mut file = io::BufReader::with_capacity(256 << 10, File::open(&path).at("read", &path)?);
            let size = io::copy(&mut file, &mut hasher).at("read", &path)?;
            if (size, hasher.finalize().into()) != (blob.size, blob.sha256.0) {
                return Err(not_as_exported(&path));
            }
        }
        Ok(())
    }

    fn check_repositories(&self, repositories: &[Repository]) -> Result<()> {
        let existing = git::repositories(self.store)?;
        for repository in repositories {
            let bundle = self.bundle(repository)?;
            File::open(&bundle).at("read", &bundle)?;
            if !self.options.merge && existing.iter().any(|existing| existing.name == repository.name) {
                return Err(already_in_store(format_args!("the repository {}", repository.name)));
            }
        }
        Ok(())
    }

    /// Returns how many lines there are.
    fn check_data(&mut self, reader: &mut Reader) -> Result<u64> {
        let mut lines = 0;
        while reader.peek_document()?.is_some() {
            let line = reader.position().line;
            let text = reader.at_most(MAX_LINE_BYTES, "line")?;
            let piece = Piece { text: &text, line };
            if !text.starts_with('{') {
                let message = format!("each line must be an object, but this is {}", piece.kind());
                return Err(piece.fault(Error::invalid(message)));
            }
            self.check_line(piece.read()?, line).map_err(|error| piece.fault(error))?;
            lines += 1;
        }
        std::mem::replace(&mut self.required_entries, Spool::new(self.store)).read(|[line], [path]| {
            let required = self.renames.require(PathRef::trusted(path));
            required.map(drop).map_err(|error| error.within(format_args!("line {line}")))
        })?;
        self.renames.order()?;
        Ok(lines)
    }

    fn check_line(&mut self, given: DataLine, line: u64) -> Result<()> {
        let mut path = parse_path(&given.path)?;
        let doc = Doc::from_raw(given.value)?;
        let top = path.as_ref().descent().nth(1);
        let top = top.ok_or_else(|| Error::invalid("the root has no line of its own"))?;
        if !self.options.merge && top != self.last_top.as_ref() {
            self.last_top = top.to_path();
            if self.store.read(|view| Ok(view.read(top)?.1 != Shown::Absent))? {
                return Err(already_in_store(top));
            }
        }
        match (given.entry, given.owner, &doc) {
            (false, None, _) => {}
            (true, owner, Doc::Object(_)) => {
                if self.options.keep_names {
                    self.check_name_to_keep(path.as_ref())?;
                }
                self.renames.note(path.clone(), owner.as_deref().map(parse_path).transpose()?, line)?;
            }
            (true, ..) => return Err(Error::invalid("an entry is always an object")),
            (false, Some(_), _) => return Err(Error::invalid("only an entry has an owner")),
        }
        for entry in path.as_ref().descent().filter(|above| above.entry_name().is_some()) {
            self.required_entries.push([line], [entry.bytes()])?;
        }
        let mut weight = Weight::default();
        let line_path_bytes = path.as_ref().bytes().len();
        weight.add(&mut path, &doc, &mut |path, doc| {
            let is_whole_line = path.bytes().len() == line_path_bytes;
            if !path.is_within_limits() {
                return Err(Error::new(ErrorKind::TooLarge, "a path is too deep or too long"));
            }
            if path.entry_name().is_some() && !(is_whole_line && matches!(doc, Doc::Object(_))) {
                let message = format!("{path} is an entry, so it is an object on a line of its own");
                return Err(Error::invalid(message));
            }
            match doc {
                Doc::Value(text) | Doc::Text(text) | Doc::Counter(text) => check_value_size(text.len())?,
                Doc::Link(entry) => {
                    self.required_entries.push([line], [parse_path(entry)?.as_ref().bytes()])?
                }
                Doc::File(file) if file.private && self.store.format() == FIRST_FORMAT => {
                    return Err(Error::needs_upgrade("a private file"));
                }
                Doc::File(file) => {
                    self.files.insert(file.blob);
                }
                Doc::Object(_) => {}
            }
            Ok(())
        })?;
        let action = given.kind.map_or(Ok(Action::Merge), |kind| self.action_for(kind, given.value.get()))?;
        self.steps.push(action, path.as_ref(), given.value.get(), weight)
    }

    fn action_for(&self, kind: ValueKind, json: &str) -> Result<Action> {
        if self.store.format() == FIRST_FORMAT {
            return Err(Error::needs_upgrade("a text or a counter"));
        }
        match kind {
            ValueKind::Text => {
                let text: String =
                    serde_json::from_str(json).map_err(|_| Error::invalid("a text is always a string"))?;
                check_text_size(text.len()).map(|()| Action::Text)
            }
            ValueKind::Counter if json.parse::<i128>().is_ok() => Ok(Action::Counter),
            ValueKind::Counter => Err(Error::invalid("a counter is always a whole number")),
        }
    }

    fn bundle(&self, repository: &Repository) -> Result<PathBuf> {
        match Path::new(&repository.bundle).file_name() {
            Some(name) if name == repository.bundle.as_str() => Ok(self.dir.join(REPOSITORIES).join(name)),
            _ => Err(Error::invalid(format_args!("in {MANIFEST}, a bundle must be a plain file name"))),
        }
    }

    fn write(mut self, manifest: &Manifest, temp_dir: &Path) -> Result<Loaded> {
        let Self { store, dir, progress, .. } = self;
        // Repositories come first: git may yet refuse one, and unlike entries they can be loaded twice.
        for (number, repository) in (0..).zip(&manifest.repositories) {
            progress("repositories", number, Some(manifest.repositories.len() as u64))?;
            let bundle = self.bundle(repository)?;
            git::client::load_bundle(store, &repository.name, &bundle, repository.head.as_deref(), temp_dir)?;
        }
        let mut records = self.renames.make(store, progress)?;
        let renames = &self.renames;
        let total = self.steps.fields;
        let op = |action: Action, path: NodePath, mut doc: Doc| {
            for_each_leaf(&mut doc, &mut |leaf| {
                if let Doc::Link(entry) = leaf {
                    *entry = renames.renamed(parse_path(entry)?.as_ref()).to_string();
                }
                Ok(())
            })?;
            Ok(action.op(renames.renamed(path.as_ref()), doc))
        };
        self.steps.run(op, |mut part| {
            let _staged = stage_files(store, dir, &mut part.batch)?;
            records += store.commit(part.batch)?.records as u64;
            progress("fields", part.fields_done, Some(total))
        })?;
        Ok(Loaded {
            records,
            files: self.files.len() as u64,
            repositories: manifest.repositories.len() as u64,
            complete: manifest.complete,
            renamed: self.renames.finish(),
        })
    }
}

fn read_manifest(dir: &Path) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let path = dir.join(MANIFEST);
    if dir.exists() && !path.exists() {
        let advice = "give a directory that `agent export` finished, or use `agent import` for a JSON file";
        return Err(Error::invalid(format_args!("{} has no {MANIFEST}; {advice}", dir.display())));
    }
    let text = fs::read_to_string(&path).at("read", &path)?;
    let text = text.trim_start_matches('\u{feff}');
    let broken = |error| {
        Error::invalid(format_args!("{} is not as `agent export` writes it: {error}", path.display()))
    };
    if serde_json::from_str::<Versioned>(text).map_err(broken)?.format != layout::FORMAT {
        return Err(Error::refused(format_args!("{} needs a newer Leaflog; upgrade it", dir.display())));
    }
    serde_json::from_str(text).map_err(broken)
}

/// Stores the bytes of the batch's files. The store keeps them for as long as the returned value lives.
fn stage_files(store: &Store, dir: &Path, batch: &mut Batch) -> Result<Option<Staged>> {
    let mut writer = None;
    let mut stage = |leaf: &mut Doc| {
        let Doc::File(file) = leaf else { return Ok(()) };
        let writer = match &mut writer {
            Some(writer) => writer,
            none => none.insert(BlobWriter::new(&store.shared().objects)?),
        };
        let path = layout::file_in(dir, file.blob.sha256);
        writer
            .read_from(&mut File::open(&path).at("read", &path)?)
            .map_err(|error| error.within(path.display()))?;
        let given = std::mem::replace(&mut file.blob, writer.end_blob()?);
        if given.sha256 == file.blob.sha256 { Ok(()) } else { Err(not_as_exported(&path)) }
    };
    for op in &mut batch.ops {
        if let Op::Merge(_, doc) = op {
            for_each_leaf(doc, &mut stage)?;
        }
    }
    writer.map(BlobWriter::finish).transpose()
}

fn for_each_leaf(doc: &mut Doc, each: &mut impl FnMut(&mut Doc) -> Result<()>) -> Result<()> {
    match doc {
        Doc::Object(fields) => fields.iter_mut().try_for_each(|(_, value)| for_each_leaf(value, each)),
        leaf => each(leaf),
    }
}

fn not_as_exported(file: &Path) -> Error {
    let message = format!("{} is not the file that was exported; copy the export again", file.display());
    Error::new(ErrorKind::Damaged, message)
}

fn already_in_store(what: impl std::fmt::Display) -> Error {
    Error::refused(format_args!("this store already has {what}; load into a new store, or add --merge"))
}
