//! Reading one state of the tree.

use std::io::{self, Write};
use std::sync::{Arc, Weak};

use leaflog_format::{NodePath, PathRef};
use serde::de::DeserializeOwned;

use super::{Inner, Published, Shared, Store};
use crate::batch::parse_read_path;
use crate::error::{Error, ErrorKind, Result};
use crate::tree::{Child, Fate, ListOptions, Shown, Source, Spot, View};

/// The tree at one moment. Later writes do not change it, and holding it holds nothing else up.
#[derive(Clone)]
pub struct Snapshot(Of);

#[derive(Clone)]
enum Of {
    Cache(Arc<Published>, Weak<Inner>),
    Folder(Arc<dyn Detached>, Arc<Shared>),
}

/// Records that do not come from the cache.
pub(crate) trait Detached: Source + Send + Sync {
    /// Whether all that is announced has arrived, and no read so far has met a problem.
    fn is_complete(&self) -> bool;
}

impl Store {
    /// The tree as it is now, for several reads that must agree with each other.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(Of::Cache(self.published(), Arc::downgrade(&self.inner)))
    }
}

/// Why nothing shows at `path`.
pub(crate) fn absent(path: PathRef, complete: bool) -> Error {
    if complete {
        return Error::new(ErrorKind::NotFound, format_args!("nothing is at {path}"));
    }
    let advice = "`agent status` names them, and `agent wait` returns once they are here";
    Error::new(
        ErrorKind::Pending,
        format_args!("nothing is at {path} so far, but files are still on their way; {advice}"),
    )
}

#[inline]
pub(super) fn get<T: DeserializeOwned>(
    view: &View,
    path: &str,
    complete: impl Fn() -> bool,
) -> Result<Option<T>> {
    let path = parse_read_path(path)?;
    if let Some(value) = view.source.plain(path.as_ref())?.and_then(|plain| plain.read()) {
        return Ok(Some(value));
    }
    let value = match view.read(path.as_ref())? {
        (_, Shown::Absent) if complete() => return Ok(None),
        (_, Shown::Absent) => return Err(absent(path.as_ref(), false)),
        (_, Shown::Leaf(cell)) => serde_json::from_slice(&view.leaf_text(&cell)?),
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
        Self(Of::Folder(source, shared))
    }

    /// Lends the tree. If the cache turns out to be damaged it is rebuilt, and `read` is called again.
    pub(crate) fn read<T>(&self, mut read: impl FnMut(&View) -> Result<T>) -> Result<T> {
        let (published, store) = match &self.0 {
            Of::Cache(published, store) => (published, store),
            Of::Folder(source, shared) => return read(&View::new(&**source, &shared.objects)),
        };
        published.shared.must_be_running()?;
        match (read(&published.view()), store) {
            (Err(error), store) if error.kind() == ErrorKind::Cache => {
                let inner = store
                    .upgrade()
                    .ok_or(error)
                    .inspect_err(|_| published.shared.cache_dir().mark_damaged())?;
                read(&Store { keeper: None, inner }.rebuilt(published)?.view())
            }
            (done, _) => done,
        }
    }

    /// Calls `read` with what shows at `path`, which must not be absent.
    pub(crate) fn read_at<T>(
        &self,
        path: &NodePath,
        mut read: impl FnMut(&View, &Spot, Shown) -> Result<T>,
    ) -> Result<T> {
        self.read(|view| match view.read(path.as_ref())? {
            (_, Shown::Absent) => Err(absent(path.as_ref(), self.is_complete())),
            (spot, shown) => read(view, &spot, shown),
        })
    }

    /// Whether everything that any machine had announced was verified. If not, later files may change any answer.
    pub fn is_complete(&self) -> bool {
        match &self.0 {
            Of::Cache(published, _) => published.survey.complete,
            Of::Folder(source, _) => source.is_complete(),
        }
    }

    /// The value at `path`, or `None` if there is none and the store is complete.
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) if there is none so far, but files are on their way, and
    /// [`Invalid`](ErrorKind::Invalid) for a bad path or a value that is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.read(|view| get(view, path, || self.is_complete()))
    }

    /// Streams the JSON at `path`, in many small writes and bounded memory.
    ///
    /// # Errors
    ///
    /// Here and in the methods below, [`NotFound`](ErrorKind::NotFound) or [`Pending`](ErrorKind::Pending)
    /// if nothing is there.
    pub fn write_json(&self, path: &str, to: &mut dyn Write) -> Result<()> {
        let (path, mut to) = (parse_read_path(path)?, Resumable::new(to));
        self.read_at(&path, |view, spot, shown| {
            to.start_again();
            view.write(path.as_ref(), spot, &shown, &mut to)?;
            to.pass_on().map_err(Error::output)
        })
    }

    /// A tag for the value at `path`, for [`Batch::if_match`](crate::Batch::if_match). Equal values have equal tags.
    pub fn etag(&self, path: &str) -> Result<String> {
        let path = parse_read_path(path)?;
        self.read(|view| view.etag(path.as_ref()))?.ok_or_else(|| absent(path.as_ref(), self.is_complete()))
    }

    /// Calls `each` with the chosen children of the object at `path`, until it fails.
    pub fn list(
        &self,
        path: &str,
        options: &ListOptions,
        each: &mut dyn FnMut(Child) -> io::Result<()>,
    ) -> Result<()> {
        let (path, mut given) = (parse_read_path(path)?, 0);
        self.read_at(&path, |view, spot, shown| {
            must_be_object(&path, &shown)?;
            let mut to_skip = 0..given;
            view.select(path.as_ref(), spot, options, &mut |child| {
                if to_skip.next().is_none() {
                    each(view.describe(path.as_ref(), child, options.values)?).map_err(Error::output)?;
                    given += 1;
                }
                Ok(())
            })
        })
    }

    /// How many children [`list`](Self::list) would give.
    pub fn count(&self, path: &str, options: &ListOptions) -> Result<usize> {
        let (path, options) = (parse_read_path(path)?, ListOptions { order_by: None, ..options.clone() });
        self.read_at(&path, |view, spot, shown| {
            must_be_object(&path, &shown)?;
            let mut count = 0;
            let mut add = |_| {
                count += 1;
                Ok(())
            };
            view.select(path.as_ref(), spot, &options, &mut add).map(|()| count)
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
            _ => Err(absent(entry.as_ref(), self.is_complete())),
        })
    }
}

fn must_be_object(path: &NodePath, shown: &Shown) -> Result<()> {
    match shown {
        Shown::Object => Ok(()),
        _ => Err(Error::refused(format_args!("{path} is a value, so it has no children; `get` prints it"))),
    }
}

/// Lets text be written again from its start, and passes on only what is new.
struct Resumable<'a> {
    to: &'a mut dyn Write,
    buffer: Vec<u8>,
    /// The length and CRC of what has been passed on, and of what this attempt has written before `buffer`.
    passed: (usize, u32),
    written: (usize, u32),
}

impl<'a> Resumable<'a> {
    const BUFFER_BYTES: usize = 32 << 10;

    fn new(to: &'a mut dyn Write) -> Self {
        Self { to, buffer: Vec::new(), passed: (0, 0), written: (0, 0) }
    }

    fn start_again(&mut self) {
        self.buffer.clear();
        self.written = (0, 0);
    }

    /// The same text is cut into the same pieces, so an attempt meets the end of the last one exactly.
    fn pass_on(&mut self) -> io::Result<()> {
        let is_new = self.written == self.passed;
        let mut crc = crc32fast::Hasher::new_with_initial(self.written.1);
        crc.update(&self.buffer);
        self.written = (self.written.0 + self.buffer.len(), crc.finalize());
        if is_new {
            self.to.write_all(&self.buffer)?;
            self.passed = self.written;
        } else if self.written != self.passed
            && (self.written.0 >= self.passed.0 || self.buffer.len() < Self::BUFFER_BYTES)
        {
            return Err(io::Error::other(
                "the value changed while a damaged cache was rebuilt; read it again",
            ));
        }
        self.buffer.clear();
        Ok(())
    }
}

impl Write for Resumable<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= Self::BUFFER_BYTES {
            self.pass_on()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
