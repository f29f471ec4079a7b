//! Writes all that a store shows as plain files, in bounded memory.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use leaflog_format::{FileRef, Kind, MachineId, NodePath, PathRef};
use serde::{Deserialize, Serialize};

use super::layout::{self, DATA, FILES, MANIFEST, Manifest, REPOSITORIES, Repository};
use super::{ReportProgress, UNREPORTED};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::files::SparseWriter;
use crate::folder::{is_known_to_be_synced, resolve};
use crate::git;
use crate::host::{File as _, Host, if_present};
use crate::json::{Doc, quote};
use crate::objects::BlobReader;
use crate::store::Store;
use crate::tree::{Cell, KeyRange, Shown, Spot, View};

/// An object that is longer than this is written member by member.
const LINE_BYTES: usize = 64 << 10;
/// So is one that nests deeper, so that no line is past the limit on nesting when it is loaded.
const LINE_DEPTH: usize = leaflog_format::MAX_DEPTH / 2;

/// How [`Store::export`] works. The default exports everything or nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExportOptions {
    /// Exports what is here even if more is on its way or damaged, and lists what it could not read.
    pub allow_incomplete: bool,
}

/// What an export holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exported {
    /// How many lines of JSON.
    pub lines: u64,
    /// How many different files.
    pub files: u64,
    /// How many git repositories.
    pub repositories: u64,
    /// Whether the store was complete, and nothing was left out.
    pub complete: bool,
    /// What was left out, and why.
    pub skipped: Vec<String>,
}

impl Store {
    /// Writes the tree as JSON Lines, with its files and git bundles, to a directory that is new or empty.
    ///
    /// The tree is exported as it is at one moment. History is not exported. Bundles need the `git` program.
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) unless the store is complete or `options` allow that. After any failure,
    /// what had been written is removed.
    ///
    /// ```
    /// # use leaflog::Store;
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let open = |name: &str| Store::open(dir.path().join(name), dir.path().join("homes").join(name));
    /// # let old = open("old")?;
    /// # let new = open("new")?;
    /// # let backup = dir.path().join("backup");
    /// let task = old.add("/tasks", &serde_json::json!({"title": "Milk"}))?;
    /// old.export(&backup, &Default::default())?;
    ///
    /// let loaded = new.load(&backup, &Default::default())?;
    /// assert_eq!(loaded.renamed[0].from, task);
    /// assert_eq!(new.get::<String>(&format!("{}/title", loaded.renamed[0].to))?.as_deref(), Some("Milk"));
    /// # Ok::<(), leaflog::Error>(())
    /// ```
    pub fn export(&self, dir: impl AsRef<Path>, options: &ExportOptions) -> Result<Exported> {
        export(self, dir.as_ref(), options, &std::env::temp_dir(), UNREPORTED)
    }
}

/// Git works on a copy of each repository in `temp_dir`.
pub(crate) fn export(
    store: &Store,
    dir: &Path,
    options: &ExportOptions,
    temp_dir: &Path,
    progress: ReportProgress,
) -> Result<Exported> {
    let complete = store.is_complete();
    if !complete && !options.allow_incomplete {
        let advice = "run `agent wait` first, or add --allow-incomplete to export what is here";
        return Err(Error::new(ErrorKind::Pending, format_args!("the store is not complete here; {advice}")));
    }
    if store.shared().folder.is_encrypted() && would_reach_the_cloud(store, dir)? {
        return Err(Error::refused(format_args!(
            "an export is not encrypted, and {} is in a synced folder; export to another place",
            dir.display()
        )));
    }
    let existed = dir.exists();
    if existed && !dir.is_dir() {
        let message = format!("{} is not a directory; export to a new directory", dir.display());
        return Err(Error::refused(message));
    }
    fs::create_dir_all(dir).at("create", dir)?;
    if dir.read_dir().at("read", dir)?.next().is_some() {
        let message = format!("{} is not empty; export to a new directory", dir.display());
        return Err(Error::refused(message));
    }
    // Of two exports to one directory, only one gets this far, so the other removes nothing.
    let data = dir.join(DATA);
    let out = BufWriter::with_capacity(256 << 10, File::create_new(&data).at("create", &data)?);
    let done = Exported { complete, ..Exported::default() };
    let exported = Exporter { store, dir, options, temp_dir, progress, data, out, done }.run();
    if exported.is_err() {
        // Whatever cannot be removed has no manifest, and so is never taken for an export.
        for name in [MANIFEST, DATA] {
            let _ = fs::remove_file(dir.join(name));
        }
        for name in [FILES, REPOSITORIES] {
            let _ = fs::remove_dir_all(dir.join(name));
        }
        if !existed {
            let _ = fs::remove_dir(dir);
        }
    }
    exported
}

/// The store's state is exempt. It holds the plaintext anyway, so its user has had to keep it out of any sync.
fn would_reach_the_cloud(store: &Store, dir: &Path) -> Result<bool> {
    let shared = store.shared();
    let dir = resolve(dir)?;
    let is_synced = dir.starts_with(resolve(shared.folder.root())?) || is_known_to_be_synced(&dir);
    let state_of_all_ids = shared.state.parent().unwrap_or(&shared.state);
    Ok(is_synced && !dir.starts_with(resolve(state_of_all_ids)?))
}

struct Exporter<'a> {
    store: &'a Store,
    dir: &'a Path,
    options: &'a ExportOptions,
    temp_dir: &'a Path,
    progress: ReportProgress<'a>,
    data: PathBuf,
    out: BufWriter<File>,
    done: Exported,
}

/// What is gathered for the line of an object.
struct Gathered<'v> {
    bytes: usize,
    /// The nodes that get lines of their own after that line.
    later: Vec<Deferred<'v>>,
}

struct Deferred<'v> {
    path: NodePath,
    spot: Spot,
    shown: Shown<'v>,
}

impl Exporter<'_> {
    fn run(mut self) -> Result<Exported> {
        self.write_data()?;
        let repositories = self.write_repositories()?;
        self.done.repositories = repositories.len() as u64;
        self.write_manifest(repositories)?;
        Ok(self.done)
    }

    fn write_data(&mut self) -> Result<()> {
        let store = self.store;
        store.read(|view| {
            // This runs a second time if the cache turns out to be damaged. The files can stay.
            if self.done.lines > 0 {
                let emptied = self.out.rewind().and_then(|()| self.out.get_ref().set_len(0));
                emptied.at("write", &self.data)?;
            }
            self.done.lines = 0;
            self.done.skipped.clear();
            let root = NodePath::root();
            self.write_members(view, root.as_ref(), &view.locate(root.as_ref())?.0)
        })?;
        self.out.flush().and_then(|()| self.out.get_ref().sync()).at("write", &self.data)
    }

    fn write_manifest(&self, repositories: Vec<Repository>) -> Result<()> {
        let Exported { complete, lines, ref skipped, .. } = self.done;
        let manifest =
            Manifest { format: layout::FORMAT, complete, lines, repositories, skipped: skipped.clone() };
        // The directory is on the real disk, wherever the store is.
        let fs = Host::real().fs;
        let path = self.dir.join(MANIFEST);
        // The manifest vouches for the rest, so their names are durable before it is.
        for dir in [self.dir.join(FILES), self.dir.join(REPOSITORIES), self.dir.into()] {
            if dir.exists() {
                fs.sync_dir(&dir).at("sync", &dir)?;
            }
        }
        let write = |mut file: File| {
            serde_json::to_writer_pretty(&mut file, &manifest)?;
            writeln!(file)?;
            file.sync()?;
            fs.sync_dir(self.dir)
        };
        File::create(&path).and_then(write).at("write", &path)
    }

    fn write_repositories(&mut self) -> Result<Vec<Repository>> {
        let dir = self.dir.join(REPOSITORIES);
        let mut exported = Vec::new();
        let found = git::repositories(self.store)?;
        for (number, repository) in found.iter().enumerate() {
            (self.progress)("repositories", number as u64, Some(found.len() as u64))?;
            let name = &repository.name;
            let what = format!("the repository {}", repository.name);
            if !repository.complete {
                let pending = Error::new(ErrorKind::Pending, "some of its pushes have not arrived");
                self.or_skip::<()>(&what, Err(pending))?;
            }
            fs::create_dir_all(&dir).at("create", &dir)?;
            let bundle = layout::bundle_name(number + 1, name);
            let path = dir.join(&bundle);
            let written = git::client::export_bundle(self.store, name, &path, self.temp_dir);
            if written.is_err() {
                if_present(fs::remove_file(&path)).at("remove", &path)?;
            }
            if self.or_skip(&what, written)? == Some(true) {
                exported.push(Repository { name: name.clone(), bundle, head: repository.head.clone() });
            }
        }
        Ok(exported)
    }

    /// If `what` is pending or damaged and the options allow that, notes it as skipped and returns `None`.
    fn or_skip<T>(&mut self, what: impl std::fmt::Display, result: Result<T>) -> Result<Option<T>> {
        match result.map_err(|error| error.within(what)) {
            Err(error) if error.is_about_a_file() => {
                if !self.options.allow_incomplete {
                    return Err(error.and("or add --allow-incomplete to export the rest"));
                }
                self.done.complete = false;
                self.done.skipped.push(error.to_string());
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn write_members<'v>(&mut self, view: &View<'v>, path: PathRef, spot: &Spot) -> Result<()> {
        view.children(path, spot, KeyRange::ALL)?.try_for_each(|child| {
            let child = child?;
            self.write_node(view, &mut path.child(&child.key), &child.spot, &child.shown)
        })
    }

    /// Writes the line of `path`, and those of all beneath it.
    fn write_node<'v>(
        &mut self,
        view: &View<'v>,
        path: &mut NodePath,
        spot: &Spot,
        shown: &Shown<'v>,
    ) -> Result<()> {
        if let Shown::Leaf(cell) = shown {
            let doc = self.leaf(view, path.as_ref(), cell)?;
            return doc.map_or(Ok(()), |doc| self.write_line(view, path.as_ref(), &doc));
        }
        let mut gathered = Gathered { bytes: 0, later: Vec::new() };
        let skipped = self.done.skipped.len();
        let Some(doc) = self.gather(view, path, spot, 1, &mut gathered)? else {
            // Each member is now written by itself, and what was skipped among them will be noted again.
            self.done.skipped.truncate(skipped);
            self.write_line(view, path.as_ref(), &Doc::Object(Vec::new()))?;
            return self.write_members(view, path.as_ref(), spot);
        };
        self.write_line(view, path.as_ref(), &doc)?;
        for Deferred { mut path, spot, shown } in gathered.later {
            self.write_node(view, &mut path, &spot, &shown)?;
        }
        Ok(())
    }

    /// The object at `path`, without the nodes that get lines of their own; `None` if it is too long for one line.
    fn gather<'v>(
        &mut self,
        view: &View<'v>,
        path: &mut NodePath,
        spot: &Spot,
        depth: usize,
        gathered: &mut Gathered<'v>,
    ) -> Result<Option<Doc>> {
        let mut fields = Vec::new();
        for child in view.children(path.as_ref(), spot, KeyRange::ALL)? {
            let child = child?;
            path.push(&child.key);
            gathered.bytes += child.key.len() + r#""":,"#.len();
            let fits = match &child.shown {
                Shown::Leaf(cell) => {
                    cell.kind != Kind::Large && !cell.kind.is_head() && is_shallow(&cell.value, depth)
                }
                _ => path.as_ref().entry_name().is_none() && depth < LINE_DEPTH / 2,
            };
            let doc = match &child.shown {
                _ if !fits => {
                    gathered.later.push(Deferred {
                        path: path.clone(),
                        spot: child.spot,
                        shown: child.shown,
                    });
                    None
                }
                Shown::Leaf(cell) => {
                    gathered.bytes += cell.value.len();
                    self.leaf(view, path.as_ref(), cell)?
                }
                _ => self.gather(view, path, &child.spot, depth + 1, gathered)?,
            };
            path.pop();
            if gathered.bytes > LINE_BYTES {
                return Ok(None);
            }
            if let Some(doc) = doc {
                fields.push((child.key.into(), doc));
            }
        }
        Ok(Some(Doc::Object(fields)))
    }

    /// A leaf, once the bytes of a file have been copied; `None` if it is left out.
    fn leaf(&mut self, view: &View, path: PathRef, cell: &Cell) -> Result<Option<Doc>> {
        let doc = view.leaf_doc(path, cell).and_then(|doc| {
            if let Doc::File(file) = &doc {
                self.copy_file(cell.origin.machine, file)?;
            }
            Ok(doc)
        });
        self.or_skip(path, doc)
    }

    fn copy_file(&mut self, machine: MachineId, file: &FileRef) -> Result<()> {
        let dir = self.dir.join(FILES);
        let path = layout::file_in(self.dir, file.blob.sha256);
        let mut options = File::options();
        #[cfg(unix)]
        if file.private {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let to = match fs::create_dir_all(dir).and_then(|()| options.write(true).create_new(true).open(&path))
        {
            // Another path has the same bytes. If that one is not private, they are no secret.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            created => created.at("create", &path)?,
        };
        let objects = &self.store.shared().objects;
        let mut from = BlobReader::new(objects, machine, &file.blob);
        let mut copied = 0;
        let copy = || {
            let mut to = SparseWriter::new(to);
            while let Some(chunk) =
                from.next_chunk().map_err(|problem| objects.error_of_read(machine, problem))?
            {
                to.write_all(&chunk).at("write", &path)?;
                copied += chunk.len() as u64;
                if file.blob.size > 64 << 20 {
                    (self.progress)("file bytes", copied, Some(file.blob.size))?;
                }
            }
            to.finish().and_then(|whole| whole.sync()).at("write", &path)
        };
        if let Err(error) = copy() {
            fs::remove_file(&path).at("remove", &path)?;
            return Err(error);
        }
        self.done.files += 1;
        Ok(())
    }

    fn write_line(&mut self, view: &View, path: PathRef, doc: &Doc) -> Result<()> {
        let json = doc.to_json();
        let mut fields = String::from(match doc {
            Doc::Text(_) => r#""kind":"text","#,
            Doc::Counter(_) => r#""kind":"counter","#,
            _ => "",
        });
        if path.entry_name().is_some() {
            fields += r#""entry":true,"#;
            let container = view.source.node(path)?.and_then(|node| node.content);
            if let Some(owner) = container.as_ref().and_then(Cell::target) {
                fields += &format!(r#""owner":{},"#, quote(&owner.to_string()));
            }
        }
        let written = writeln!(self.out, r#"{{"path":{},{fields}"value":{json}}}"#, quote(&path.to_string()));
        written.at("write", &self.data)?;
        self.done.lines += 1;
        (self.progress)("lines", self.done.lines, None)
    }
}

/// Whether a value is sure to be within [`LINE_DEPTH`] when it lies `depth` objects down.
fn is_shallow(json: &[u8], depth: usize) -> bool {
    !json.starts_with(b"[") || depth + memchr::memchr2_iter(b'[', b'{', json).count() <= LINE_DEPTH
}
