//! The `text` commands.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::write::{read_text, text_or_stdin};
use super::{Session, output};
use crate::calls::read::{Get, Source};
use crate::calls::write::{Change, Commit, Guards};
use crate::error::{Error, ErrorKind, IoContext, Result};

#[derive(clap::Subcommand)]
pub(super) enum TextCommand {
    /// Make a path a text, or edit it by the difference
    Put(PutText),
    /// Print a text or a string as it is, without quotes or a final newline
    Get(GetText),
    /// Edit a text in $VISUAL or $EDITOR, and keep what others change meanwhile
    Edit(EditText),
}

impl TextCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Put(command) => command.run(session),
            Self::Get(command) => command.run(session),
            Self::Edit(command) => command.run(session),
        }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Without --base, the text becomes just what is given, even if another machine's edit has come since you read it.

Examples:
  agent text put /notes/shopping 'Milk and eggs'
  agent text put /notes/shopping -- '- Milk'
  agent text get /notes/shopping > base.txt
  sed s/Milk/Bread/ base.txt | agent text put /notes/shopping - --base base.txt"
)]
pub(super) struct PutText {
    /// A JSON Pointer, such as /notes/shopping
    path: String,
    /// The characters themselves, not JSON, or - for stdin
    text: String,
    /// The text that the edit began from; what others have changed since is kept
    #[arg(long, value_name = "FILE")]
    base: Option<PathBuf>,
    /// Only if nothing is at the path, on this machine
    #[arg(long, conflicts_with_all = ["base", "if_match"])]
    if_absent: bool,
    /// Only if the path still has this tag, from `get --etag`, on this machine
    #[arg(long, value_name = "TAG")]
    if_match: Option<String>,
}

impl PutText {
    fn run(self, session: &Session) -> Result<()> {
        if self.text == "-" && self.base.as_deref() == Some(Path::new("-")) {
            return Err(Error::invalid(
                "stdin cannot be both the text and its base; give one of them as a file",
            ));
        }
        let base = self.base.as_deref().map(read_text).transpose()?;
        let change = Change::Text { path: self.path, text: text_or_stdin(self.text)?, base };
        let guards = Guards { if_absent: self.if_absent, if_match: self.if_match, ..Guards::default() };
        session.call(Commit { change, guards }).map(drop)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  agent text get /notes/shopping --at 2h")]
pub(super) struct GetText {
    /// A JSON Pointer, such as /notes/shopping
    path: String,
    #[command(flatten)]
    source: Source,
}

impl GetText {
    fn run(self, session: &Session) -> Result<()> {
        let mut out = std::io::stdout().lock();
        let string = string_at(session, &self.path, self.source)?;
        out.write_all(string.as_bytes()).and_then(|()| out.flush()).map_err(Error::output)
    }
}

fn string_at(session: &Session, path: &str, source: Source) -> Result<String> {
    let mut json = Vec::new();
    session.call_and_print(Get { subject: session.subject(path.into()), source, etag: false }, &mut json)?;
    serde_json::from_slice(&json)
        .map_err(|_| Error::refused(format_args!("{path} holds neither a text nor a string")))
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  EDITOR=nano agent text edit /notes/shopping")]
pub(super) struct EditText {
    /// A JSON Pointer, such as /notes/shopping
    path: String,
}

impl EditText {
    fn run(self, session: &Session) -> Result<()> {
        let mut editor = editor()?;
        let base = match string_at(session, &self.path, Source::default()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Pending) => String::new(),
            string => string?,
        };
        // The draft is in the state, which is private and outlasts a restart. It stays there unless it has been stored.
        let state = &session.place()?.setup.state;
        let draft =
            tempfile::Builder::new().prefix("draft-").suffix(".txt").disable_cleanup(true).tempfile_in(state);
        let draft = draft.at("create a file in", state)?.path().to_owned();
        std::fs::write(&draft, &base).at("write", &draft)?;
        let ending = editor.arg(&draft).status().at("run", Path::new(editor.get_program()));
        let edited = read_text(&draft);
        let outcome = ending.and_then(|ending| {
            if !ending.success() {
                return Err(Error::refused(format_args!(
                    "the editor ended with {ending}, so nothing was written"
                )));
            }
            let text = edited.clone()?;
            if text == base {
                output::note("the text is unchanged");
                return Ok(());
            }
            let change = Change::Text { path: self.path, text, base: Some(base.clone()) };
            session.call(Commit { change, guards: Guards::default() }).map(drop)
        });
        if outcome.is_ok() || edited.is_ok_and(|edited| edited == base) {
            std::fs::remove_file(&draft).at("remove", &draft)?;
            return outcome;
        }
        outcome.map_err(|error| error.and(format_args!("what you typed is in {}", draft.display())))
    }
}

/// The user's editor, which may be given with arguments, as in `code --wait`.
fn editor() -> Result<Command> {
    let named = ["VISUAL", "EDITOR"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    let named = named.ok_or_else(|| Error::invalid("no editor is named; set EDITOR, as in EDITOR=nano"))?;
    let words = shlex::split(&named).unwrap_or_default();
    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| Error::invalid(format_args!("{named:?} is not a command; check EDITOR")))?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}
