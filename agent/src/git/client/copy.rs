//! Work on a whole repository, in a scratch copy: verifying, recompacting, and bundles for export and load.
//!
//! The copy has objects and no refs, so names that a file system would confuse stay apart.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use leaflog_format::packlog::{ObjectFormat, ObjectId};
use serde::Serialize;

use super::Remote;
use super::fetch::FetchOptions;
use super::pack::PackRange;
use super::program::{Git, lines, text, unexpected};
use super::push::{PushOptions, Refspec};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::git::listing::Listing;
use crate::git::report::Inspection;
use crate::git::update::ATOMIC_FAILURE;
use crate::git::{Request, Tidied};
use crate::store::Store;

/// What `repo verify` found.
#[derive(Serialize)]
pub(crate) struct VerifiedRepository {
    #[serde(flatten)]
    pub inspection: Inspection,
    /// How many refs git found whole.
    pub refs: usize,
    pub complete: bool,
    pub warnings: Vec<String>,
}

/// A scratch repository with all that `tips` reach.
struct ScratchCopy {
    git: Git,
    tips: BTreeSet<ObjectId>,
    show_progress: bool,
}

impl ScratchCopy {
    fn range(&self) -> PackRange<'_> {
        static NOTHING: BTreeSet<ObjectId> = BTreeSet::new();
        PackRange { git: &self.git, tips: &self.tips, bases: &NOTHING, show_progress: self.show_progress }
    }
}

impl Remote<'_> {
    /// Copies all that is offered; `None` if nothing is. Git works out every object's id anew from its content.
    fn copy(
        &mut self,
        listing: &Listing,
        temp_dir: &Path,
        show_progress: bool,
    ) -> Result<Option<ScratchCopy>> {
        let tips: BTreeSet<_> = listing.offered().map(|named| named.tip.id).collect();
        let Some(first) = tips.first() else { return Ok(None) };
        let git = Git::scratch(first.format(), temp_dir)?;
        let options =
            FetchOptions { takes_everything: true, progress: show_progress, ..FetchOptions::default() };
        self.fetch(&git, listing, &tips, options)?;
        Ok(Some(ScratchCopy { git, tips, show_progress }))
    }

    /// Hashes every pack, then has git resolve every delta and follow every ref to its last object.
    pub fn verify(&mut self, progress: bool) -> Result<VerifiedRepository> {
        let inspection = self.ask(Request::Inspect)?;
        let listing = self.list(None)?;
        if let Some(ScratchCopy { git, tips, .. }) = self.copy(&listing, &std::env::temp_dir(), progress)? {
            let walked = git.run(&["rev-list", "--objects", "--quiet", "--stdin"], &lines("", tips));
            walked.map_err(|error| Error::new(ErrorKind::Damaged, error).within("a ref lacks objects"))?;
        }
        let refs = listing.offered().count();
        let complete = listing.is_complete();
        Ok(VerifiedRepository { inspection, refs, complete, warnings: listing.warnings })
    }

    /// Begins an epoch with one pack of all that the refs reach.
    pub fn recompact(&mut self, progress: bool) -> Result<Tidied> {
        let listing = self.list(None)?;
        let copy = self.copy(&listing, &std::env::temp_dir(), progress)?;
        // Pushes leave new versions as deltas against old ones, which is the wrong way round for reading.
        let packed = copy.as_ref().map(|copy| copy.range().pack(&["--no-reuse-delta"]));
        match packed.transpose()?.flatten() {
            Some(root) => {
                let request = Request::Recompact { root: Some(root.info) };
                self.stream(request, &mut root.as_input()?, &mut io::sink())
            }
            None if listing.is_complete() => self.ask(Request::Recompact { root: None }),
            None => {
                let message = "none of its pushes is complete here; run `agent wait` first";
                Err(Error::new(ErrorKind::Pending, message))
            }
        }
    }
}

/// Writes a repository as a git bundle. Returns false, and writes nothing, if it offers no refs.
pub(crate) fn export_bundle(mut store: &Store, name: &str, to: &Path, temp_dir: &Path) -> Result<bool> {
    let mut remote = Remote { name, transport: &mut store };
    let listing = remote.list(None)?;
    let show_progress = false;
    let Some(copy) = remote.copy(&listing, temp_dir, show_progress)? else { return Ok(false) };
    let mut header = match copy.git.format {
        ObjectFormat::Sha1 => "# v2 git bundle\n".to_owned(),
        format => format!("# v3 git bundle\n@object-format={format}\n"),
    };
    // A bundle gives only the id of HEAD, and `git clone` takes the last branch listed that has it.
    let head = listing.head.as_ref().and_then(|head| listing.find(head));
    let others = listing.offered().filter(|named| Some(&named.name) != listing.head.as_ref());
    header += &lines("", others.chain(head).map(|named| format!("{} {}", named.tip.id, named.name)));
    header += &lines("", head.map(|head| format!("{} HEAD", head.tip.id)));

    let mut file = File::create(to).at("write", to)?;
    writeln!(file, "{header}").at("write", to)?;
    copy.range().stream(&[], |pack| io::copy(pack, &mut file).at("write", to))?;
    crate::host::File::sync(&file).at("write", to)?;
    Ok(true)
}

/// The object format that a bundle's header states. Older versions of git read a bundle rightly only in a repository of
/// that format, so git cannot be asked.
fn bundle_format(bundle: &Path) -> Result<ObjectFormat> {
    const MAX_CAPABILITIES_BYTES: u64 = 64 << 10;
    let start = File::open(bundle).at("read", bundle)?.take(MAX_CAPABILITIES_BYTES);
    // The capabilities follow the first line, and each starts with `@`.
    for line in BufReader::new(start).split(b'\n').skip(1) {
        let line = line.at("read", bundle)?;
        if let Some(format) = String::from_utf8_lossy(&line).strip_prefix("@object-format=") {
            return format.parse().map_err(|broken| Error::refused(format_args!("{format} is {broken}")));
        }
        if !line.starts_with(b"@") {
            break;
        }
    }
    Ok(ObjectFormat::Sha1)
}

/// Pushes all the refs of a git bundle, or none, without force. `head` suggests the default branch.
pub(crate) fn load_bundle(
    mut store: &Store,
    name: &str,
    from: &Path,
    head: Option<&str>,
    temp_dir: &Path,
) -> Result<()> {
    let from = std::path::absolute(from).at("read", from)?;
    let within = |error: Error| error.within(format_args!("cannot load {}", from.display()));
    let format = bundle_format(&from).map_err(within)?;
    let git = Git::scratch(format, temp_dir)?;
    let listed = text(git.command(&["bundle", "unbundle"]).arg(&from), "").map_err(within)?;
    let mut specs = Vec::new();
    for line in listed.lines() {
        let (id, name) = line.split_once(' ').ok_or_else(|| unexpected(line))?;
        if name != "HEAD" {
            specs.push(Refspec { source: Some(id.into()), name: name.into(), force: false });
        }
    }

    let mut remote = Remote { name, transport: &mut store };
    let listing = remote.list_for_push(format)?;
    specs.retain(|spec| listing.find(&spec.name).map(|named| named.tip.id.to_string()) != spec.source);
    let options = PushOptions { atomic: true, head: head.map(String::from), ..PushOptions::default() };
    let pushed = remote.push(&git, &listing, &specs, &options).map_err(within)?;
    let mut refused =
        specs.iter().zip(pushed.refusals).filter_map(|(spec, refusal)| Some((&spec.name, refusal?)));
    match refused.find(|(_, refusal)| refusal != ATOMIC_FAILURE) {
        None => Ok(()),
        Some((of, refusal)) => Err(within(Error::refused(format_args!(
            "the repository {name} in the store refuses {of} ({refusal}); fetch from the bundle and merge instead"
        )))),
    }
}
