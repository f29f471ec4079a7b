//! The conversation that git has with a remote helper, as `gitremote-helpers(7)` describes it.

use std::collections::BTreeSet;
use std::io::{BufRead, Write};
use std::path::Path;

use super::Remote;
use super::options::Options;
use super::program::{Git, parse_id, unexpected};
use super::push::Refspec;
use crate::error::{Error, ErrorKind, Result};
use crate::git::listing::Listing;
use crate::git::pipe_failed;

const CAPABILITIES: &str = "fetch\npush\noption\ncheck-connectivity\nobject-format\n\n";

struct Helper<'a> {
    remote: Remote<'a>,
    /// `None` if git runs outside a repository, as `git ls-remote` may.
    git_dir: Option<&'a Path>,
    warn: &'a dyn Fn(&str),
    /// What git was last told. It decides what to fetch and push by that.
    listing: Option<Listing>,
    /// The local repository, from the listing for a push. A fetch looks it up again, since a clone may change its
    /// object format after the listing.
    git: Option<Git>,
    options: Options,
}

/// Answers git's commands until it has no more.
pub(crate) fn converse<'a>(
    remote: Remote<'a>,
    git_dir: Option<&'a Path>,
    input: &mut dyn BufRead,
    output: &mut dyn Write,
    warn: &'a dyn Fn(&str),
) -> Result<()> {
    let mut helper = Helper { remote, git_dir, warn, listing: None, git: None, options: Options::default() };
    let mut lines = input.split(b'\n').map(|line| {
        String::from_utf8(line.map_err(pipe_failed)?).map_err(|line| {
            let line = String::from_utf8_lossy(line.as_bytes());
            Error::invalid(format_args!("a ref's name must be UTF-8, so rename the one in {line:?}"))
        })
    });
    // Fetches and pushes come in batches, which a blank line ends.
    let mut batch: Vec<String> = Vec::new();
    while let Some(line) = lines.next().transpose()? {
        let reply: Vec<u8> = match line.split_once(' ').unwrap_or((&line, "")) {
            ("capabilities", _) => CAPABILITIES.into(),
            ("option", option) => format!("{}\n", helper.options.set(option, warn)?).into(),
            ("list", "for-push") => helper.list_for_push()?.into(),
            ("list", _) => helper.list()?.into(),
            ("fetch" | "push", _) => {
                batch.push(line);
                continue;
            }
            ("", _) => match std::mem::take(&mut batch) {
                batch if batch.is_empty() => break,
                batch if batch[0].starts_with("fetch") => helper.fetch(&batch)?,
                batch => helper.push(&batch)?.into(),
            },
            _ => return Err(unexpected(&line)),
        };
        // Git may now run a hook, which may run `agent`.
        helper.remote.transport.release();
        output.write_all(&reply).and_then(|()| output.flush()).map_err(pipe_failed)?;
    }
    Ok(())
}

impl Helper<'_> {
    /// These tell of commits that git does not get or that a push has displaced, so `--quiet` does not hide them.
    fn warn_of(&self, warnings: &[String]) {
        for warning in warnings {
            (self.warn)(warning);
        }
    }

    fn local(&self) -> Result<Git> {
        Git::at(self.git_dir.ok_or_else(|| Error::refused("GIT_DIR is not set; let git start this program"))?)
    }

    fn list(&mut self) -> Result<String> {
        // `git ls-remote` may run outside any repository. A fetch or push asks again, and gets the error.
        let local = self.local().ok();
        let listing = self.remote.list(local.map(|git| git.format))?;
        self.warn_of(&listing.warnings);
        if listing.offered().next().is_none() && !listing.is_complete() {
            return Err(self.still_arriving("its first push"));
        }
        let mut reply = String::new();
        if let Some(format) = listing.format.filter(|_| self.options.states_format) {
            reply += &format!(":object-format {format}\n");
        }
        if let Some(head) = listing.head.as_ref().filter(|head| listing.find(head).is_some()) {
            reply += &format!("@{head} HEAD\n");
        }
        for named in listing.offered() {
            reply += &format!("{} {}\n", named.tip.id, named.name);
            // By this git knows which tags point into what it fetches.
            if let Some(peeled) = named.tip.peeled {
                reply += &format!("{peeled} {}^{{}}\n", named.name);
            }
        }
        self.listing = Some(listing);
        Ok(reply + "\n")
    }

    fn list_for_push(&mut self) -> Result<String> {
        let git = self.local()?;
        let listing = self.remote.list_for_push(git.format)?;
        listing.check_format(git.format)?;
        let mut reply = if self.options.states_format {
            format!(":object-format {}\n", git.format)
        } else {
            String::new()
        };
        reply.extend(listing.offered().map(|named| format!("{} {}\n", named.tip.id, named.name)));
        self.warn_of(&listing.warnings);
        self.listing = Some(listing);
        self.git = Some(git);
        Ok(reply + "\n")
    }

    fn still_arriving(&self, what: &str) -> Error {
        let message =
            format!("the repository {} is still arriving, and {what} is not complete here", self.remote.name);
        Error::new(ErrorKind::Pending, format_args!("{message}; run `agent wait`, then try again"))
    }

    fn fetch(&mut self, batch: &[String]) -> Result<Vec<u8>> {
        let ids = batch.iter().map(|line| parse_id(line.split(' ').nth(1).unwrap_or_default()));
        let wanted = ids.collect::<Result<BTreeSet<_>>>()?;
        let git = self.local()?;
        // Asked only for objects by their ids, git does not list first.
        let listing = match self.listing.take() {
            Some(listing) => listing,
            None => self.remote.list(Some(git.format))?,
        };
        listing.check_format(git.format)?;
        // Without its default branch a clone would look empty.
        if self.options.fetch.cloning
            && let Some(head) = &listing.head
            && listing.find(head).is_none()
            && listing.withholds(head)
        {
            return Err(self.still_arriving(head));
        }
        let fetched = self.remote.fetch(&git, &listing, &wanted, self.options.fetch)?;
        self.listing = Some(listing);
        let mut reply = Vec::new();
        if let Some(lock) = fetched.lock {
            // Git removes the file by this name, which need not be UTF-8.
            reply = [b"lock ", lock.as_os_str().as_encoded_bytes(), b"\n"].concat();
        }
        if fetched.connected {
            reply.extend(b"connectivity-ok\n");
        }
        reply.push(b'\n');
        Ok(reply)
    }

    fn push(&mut self, batch: &[String]) -> Result<String> {
        let specs = batch.iter().map(|line| {
            let (source, name) = line.strip_prefix("push ")?.rsplit_once(':')?;
            let (force, source) = source.strip_prefix('+').map_or((false, source), |source| (true, source));
            let force = force || self.options.force;
            Some(Refspec { source: (!source.is_empty()).then(|| source.into()), name: name.into(), force })
        });
        let specs: Vec<Refspec> =
            specs.collect::<Option<_>>().ok_or_else(|| unexpected(&batch.join("\n")))?;
        // A batch that follows another is judged against what that one has left.
        if self.git.is_none() {
            self.list_for_push()?;
        }
        let (listing, git) = self.listing.take().zip(self.git.take()).ok_or_else(|| unexpected(&batch[0]))?;
        let pushed = self.remote.push(&git, &listing, &specs, &self.options.push)?;
        self.warn_of(&pushed.warnings);
        let answers =
            specs.iter().zip(pushed.refusals).map(|(Refspec { name, .. }, refusal)| match refusal {
                None => format!("ok {name}\n"),
                Some(refusal) => format!("error {name} {refusal}\n"),
            });
        Ok(answers.chain(["\n".into()]).collect())
    }
}
