//! The commands that describe the others: to a shell, and as manual pages.

use std::io::Write;
use std::path::PathBuf;

use super::{Session, output};
use crate::error::{Error, IoContext, Result};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  agent completions bash > ~/.local/share/bash-completion/completions/agent"
)]
pub(super) struct CompletionsCommand {
    /// The shell
    shell: clap_complete::Shell,
}

impl CompletionsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        // The script goes into memory first, since the generator panics if it cannot write.
        let mut script = Vec::new();
        let mut stdout = output::stdout();
        clap_complete::generate(
            self.shell,
            &mut session.program.command(),
            session.program.name(),
            &mut script,
        );
        stdout.write_all(&script).and_then(|()| stdout.flush()).map_err(Error::output)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  agent manuals ~/.local/share/man/man1")]
pub(super) struct ManualsCommand {
    /// The directory, which is made if need be
    dir: PathBuf,
}

impl ManualsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        std::fs::create_dir_all(&self.dir).at("create", &self.dir)?;
        let commands = [session.program.command(), super::git_remote::command()];
        commands
            .into_iter()
            .try_for_each(|command| clap_mangen::generate_to(command, &self.dir).at("write in", &self.dir))
    }
}
