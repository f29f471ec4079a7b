//! How the program was started: under which of its names, with which arguments, and from which file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::Arguments;
use crate::error::{IoContext, Result};

#[derive(Clone)]
pub(super) struct Program {
    /// They start with the program's name.
    pub arguments: Vec<OsString>,
    /// Whether an interpreter runs it, so that the process's own file is not the program.
    is_script: bool,
}

impl Program {
    /// The program that this process is.
    pub fn of_process() -> Self {
        Self { arguments: std::env::args_os().collect(), is_script: false }
    }

    /// A program that is a script, as those in a Python package are. The first argument is the script's path.
    pub fn of_script(arguments: Vec<OsString>) -> Self {
        Self { arguments, is_script: true }
    }

    fn started_as(&self) -> &Path {
        self.arguments.first().map_or(Path::new(""), Path::new)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.started_as().file_stem().is_some_and(|own| own == name)
    }

    /// `leaflog` if it was started under that name, and otherwise `agent`.
    pub fn name(&self) -> &'static str {
        if self.is_called("leaflog") { "leaflog" } else { "agent" }
    }

    /// Its commands and options.
    pub fn command(&self) -> clap::Command {
        Arguments::command().name(self.name()).bin_name(self.name())
    }

    /// The file that starts it again.
    pub fn file(&self) -> Result<PathBuf> {
        let file =
            if self.is_script { std::path::absolute(self.started_as()) } else { std::env::current_exe() };
        file.at("find", Path::new("this program"))
    }
}
