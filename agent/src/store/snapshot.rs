//! Reading one state of the tree.

use std::io::{self, Write};
use std::sync::{Arc, Weak};

use leaflog_format::{NodePath, PathRef};
use serde::de::DeserializeOwned;

use super::{Arrived, Inner, Published, Store, write_buffered};
use crate::batch::parse_read_path;
use crate::error::{Error, ErrorKind, Result};
use crate::shared::Shared;
use crate::tree::{Child, Fate, ListOptions, Listing, Shown, Source, Spot, View};

/// The tree at one moment. Later writes do not change it, and holding it holds nothing else up.
///
/// If a read finds the cache damaged, that moment is lost: the read fails with [`ErrorKind::Cache`], the store
/// rebuilds its cache, and a new snapshot works.
#[derive(Clone)]
pub struct Snapshot(Backing);

/// Where a snapshot's records come from.
#[derive(Clone)]
enum Backing {
    Cache(Arc<Published>, Weak<Inner>),
    Folder(Arc<dyn Detached>, Arc<Shared>),
}

/// Records that do not come from the cache.
pub(crate) trait Detached: Source + Send + Sync {
    /// Whether all that is announced has arrived, and no read so far has met a problem.
    fn is_complete(&self) -> bool;

    /// The same, without looking at the files that no read so far has needed.
    fn is_complete_so_far(&self) -> bool;
}

impl Store {
    /// The tree as it is now, for several reads that must agree with each other.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(Backing::Cache(self.published(), Arc::downgrade(&self.inner)))
    }

    /// Calls `read` with a snapshot. If the cache is damaged under it, `read` starts over with a new one.
    pub(crate) fn with_snapshot<T>(&self, mut read: impl FnMut(Snapshot) -> Result<T>) -> Result<T> {
        match read(self.snapshot()) {
            Err(error) if error.kind() == ErrorKind::Cache => read(self.snapshot()),
            outcome => outcome,
        }
    }
}

/// Why nothing shows at `path`.
pub(crate) fn absent(path: PathRef, has_whole_tree: bool) -> Error {
    if has_whole_tree {
        return Error::new(ErrorKind::NotFound, format_args!("nothing is at {path}"));
    }
    absent_so_far(path)
}

fn absent_so_far(path: PathRef) -> Error {
    let advice = "`agent status` names them, and `agent wait` returns once they are here";
    Error::new(
        ErrorKind::Pending,
        format_args!("nothing is at {path} so far, but files are still on their way; {advice}"),
    )
}

/// Does the work of [`Snapshot::get`]. It asks whether the store `has_whole_tree` only if nothing is at `path`.
#[inline]
pub(super) fn get<T: DeserializeOwned>(
    view: &View,
    path: &str,
    has_whole_tree: impl Fn() -> bool,
) -> Result<Option<T>> {
    let path = parse_read_path(path)?;
    if let Some(value) = view.source.plain(path.as_ref())?.and_then(|plain| plain.read()) {
        return Ok(Some(value));
    }
    let value = match view.read(path.as_ref())? {
        (_, Shown::Absent) => match view.part_of_array(path.as_ref())? {
            Some(part) => serde_json::from_str(&part.to_json()),
            None if has_whole_tree() => return Ok(None),
            None => return Err(absent_so_far(path.as_ref())),
        },
        (_, Shown::Leaf(cell)) => serde_json::from_slice(&view.leaf_text(path.as_ref(), &cell)?),
        // Checking all of the text at once is quicker than string by string.
        (spot, object) => match String::from_utf8(view.text(path.as_ref(), &spot, &object)?) {
            Ok(text) => serde_json::from_str(&text),
            Err(text) => serde_json::from_slice(text.as_bytes()),
        },
    };
    value.map(Some).map_err(|error| {
        Error::invalid(format_args!("the value at {path} is not of the type asked for: {error}"))
    })
}

impl Snapshot {
    pub(crate) fn detached(source: Arc<dyn Detached>, shared: Arc<Shared>) -> Self {
        Self(Backing::Folder(source, shared))
    }

    pub(crate) fn shared(&self) -> &Shared {
        match &self.0 {
            Backing::Cache(published, _) => &published.shared,
            Backing::Folder(_, shared) => shared,
        }
    }

    pub(crate) fn arrived(&self) -> Arrived {
        self.arrived_by(Detached::is_complete)
    }

    /// The same, but without the cache it counts only the files that the reads so far have needed.
    pub(crate) fn arrived_so_far(&self) -> Arrived {
        self.arrived_by(Detached::is_complete_so_far)
    }

    fn arrived_by(&self, is_complete: fn(&(dyn Detached + 'static)) -> bool) -> Arrived {
        match &self.0 {
            Backing::Cache(published, _) => published.arrived(),
            Backing::Folder(source, _) if is_complete(&**source) => Arrived::Everything,
            Backing::Folder(..) => Arrived::Part,
        }
    }

    fn has_whole_tree(&self) -> bool {
        self.arrived() != Arrived::Part
    }

    /// Calls `read` with the tree. If that meets damage in the cache, the cache is rebuilt and the read fails.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let (published, store) = match &self.0 {
            Backing::Cache(published, store) => (published, store),
            Backing::Folder(source, shared) => {
                let outcome = read(&View::new(&**source, &shared.objects));
                return outcome.inspect_err(|error| shared.folder.doubts().doubt_file_of(error));
            }
        };
        published.shared.must_be_running()?;
        let damage = match read(&published.view()) {
            Err(error) if error.kind() == ErrorKind::Cache => error,
            outcome => return outcome,
        };
        match store.upgrade() {
            Some(inner) => drop(Store { background: None, inner }.rebuilt(published)?),
            None => published.shared.cache_dir().mark_damaged(),
        }
        // The rebuilt cache holds the present, which is not what this snapshot promised.
        Err(damage.and("the cache is rebuilt, but this snapshot is lost; read again from a new one"))
    }

    /// Calls `read` with what shows at `path`, which must be neither absent nor inside an array.
    pub(crate) fn read_at<T>(
        &self,
        path: &NodePath,
        read: impl FnOnce(&View, &Spot, Shown) -> Result<T>,
    ) -> Result<T> {
        self.read(|view| match view.read(path.as_ref())? {
            (_, Shown::Absent) if view.part_of_array(path.as_ref())?.is_some() => Err(Error::refused(
                format_args!("{path} is part of an array, which is one value; `get` prints it"),
            )),
            (_, Shown::Absent) => Err(absent(path.as_ref(), self.has_whole_tree())),
            (spot, shown) => read(view, &spot, shown),
        })
    }

    /// Whether everything that any machine had announced was verified. If not, later files may change any answer, unless
    /// they only hold the bytes of stored files or git repositories.
    pub fn is_complete(&self) -> bool {
        self.arrived() == Arrived::Everything
    }

    /// The value at `path`, or `None` if there is none and the [tree is complete](crate::Status::tree_complete).
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) if there is none so far, but records are on their way, and
    /// [`Invalid`](ErrorKind::Invalid) for a bad path or a value that is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.read(|view| get(view, path, || self.has_whole_tree()))
    }

    /// Streams the JSON at `path`, in many small writes and bounded memory.
    ///
    /// # Errors
    ///
    /// Here and in the methods below, [`NotFound`](ErrorKind::NotFound) or [`Pending`](ErrorKind::Pending)
    /// if nothing is there.
    pub fn write_json(&self, path: &str, to: &mut dyn Write) -> Result<()> {
        let path = parse_read_path(path)?;
        write_buffered(to, |buffered| {
            self.read(|view| match view.read(path.as_ref())? {
                (_, Shown::Absent) => match view.part_of_array(path.as_ref())? {
                    Some(part) => buffered.write_all(part.to_json().as_bytes()).map_err(Error::output),
                    None => Err(absent(path.as_ref(), self.has_whole_tree())),
                },
                (spot, shown) => view.write(path.as_ref(), &spot, &shown, buffered),
            })
        })
    }

    /// A tag for the value at `path`, for [`Batch::if_match`](crate::batch::Batch::if_match). Equal values have equal tags.
    pub fn etag(&self, path: &str) -> Result<String> {
        let path = parse_read_path(path)?;
        self.read(|view| view.etag(path.as_ref()))?
            .ok_or_else(|| absent(path.as_ref(), self.has_whole_tree()))
    }

    /// Calls `each` with the chosen children of the object at `path`, until it fails.
    pub fn list(
        &self,
        path: &str,
        options: &ListOptions,
        each: &mut dyn FnMut(Child) -> io::Result<()>,
    ) -> Result<()> {
        let path = parse_read_path(path)?;
        let listing = Listing::new(path.as_ref(), options)?;
        self.read_object(&path, |view, spot| {
            listing
                .select(view, spot, &mut |child| each(listing.describe(view, child)?).map_err(Error::output))
        })
    }

    /// The fields that `options` names and that no child has, which are likely to be misspelt. Of the other options, only the
    /// prefix counts. It reads children until it has met every field.
    pub fn unknown_fields(&self, path: &str, options: &ListOptions) -> Result<Vec<String>> {
        let path = parse_read_path(path)?;
        let listing = Listing::new(path.as_ref(), options)?;
        self.read_object(&path, |view, spot| listing.unknown_fields(view, spot))
    }

    fn read_object<T>(&self, path: &NodePath, read: impl FnOnce(&View, &Spot) -> Result<T>) -> Result<T> {
        self.read_at(path, |view, spot, shown| match shown {
            Shown::Object => read(view, spot),
            _ => {
                Err(Error::refused(format_args!("{path} is a value, so it has no children; `get` prints it")))
            }
        })
    }

    /// How many children [`list`](Self::list) would give.
    pub fn count(&self, path: &str, options: &ListOptions) -> Result<usize> {
        let path = parse_read_path(path)?;
        let mut options = options.clone();
        // The order matters only if it says where to start.
        if options.after.is_none() && options.cursor.is_none() {
            (options.order_by, options.order) = (None, Vec::new());
        }
        let listing = Listing::new(path.as_ref(), &options)?;
        self.read_object(&path, |view, spot| {
            let mut count = 0;
            let mut add = |_| {
                count += 1;
                Ok(())
            };
            listing.select(view, spot, &mut add)?;
            Ok(count)
        })
    }

    /// The paths of the links to `entry`, and of the entries that it owns.
    pub fn refs(&self, entry: &str) -> Result<Vec<String>> {
        let entry = parse_read_path(entry)?;
        if entry.as_ref().entry_name().is_none() {
            return Err(Error::refused(format_args!(
                "{entry} is not an entry; only what `add` made can be pointed at"
            )));
        }
        self.read(|view| match view.locate(entry.as_ref())?.0.fate {
            Fate::Shows => Ok(view.refs(entry.as_ref())?.iter().map(NodePath::to_string).collect()),
            _ => Err(absent(entry.as_ref(), self.has_whole_tree())),
        })
    }
}
