//! The `agent` program without a service: each figure is a whole process, from its start to its exit.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::data::KEY;
use crate::disk;
use crate::probe::{Figures, timed};
use crate::sections::{Bench, SHORT};
use crate::stores::{LEAFLOG, leaflog as ours};

/// Builds the program in the main workspace.
pub fn build_agent() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--bin", "agent", "--target-dir", "target"]).current_dir(&root);
    ensure!(cargo.status()?.success(), "cannot build the agent");
    Ok(root.join("target/release/agent"))
}

impl Bench<'_> {
    pub fn commands(&mut self, agent: &Path) -> Result<()> {
        let (dir, questions) = (self.dir.join("commands"), self.data().questions()?);
        let (rows, folder, peak) = (self.data().rows(), ours::folder(&dir), dir.join("peak"));
        let run = |mut command: Command, arguments: &[&str]| {
            let (output, seconds) =
                timed(|| Ok(command.env("LEAFLOG_HOME", dir.join("home")).args(arguments).output()?))?;
            ensure!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
            Ok((String::from_utf8(output.stdout)?, seconds))
        };
        for _ in 0..self.rounds {
            disk::remove(&dir)?;
            run(Command::new(agent), &["init", &folder.to_string_lossy()])?;
            disk::settle(&dir)?;
            let mut watched = Command::new("time");
            watched.args(["-f", "%M", "-o"]).arg(&peak).arg(agent);
            let (_, seconds) = run(watched, &["import", "/packages", &rows.to_string_lossy(), "--key", KEY])?;
            let peak_mb = std::fs::read_to_string(&peak)?.trim().parse::<f64>()? * 1024.0 / 1e6;
            self.note(
                "agent import",
                LEAFLOG,
                Figures::from([("s".into(), seconds), ("resident MB".into(), peak_mb)]),
            )?;
            run(Command::new(agent), &["seal"])?;
            disk::settle(&dir)?;
            for (package, _) in questions.asked().into_iter().take(SHORT) {
                let path = ours::path((package, "Note"));
                let (_, putting) = run(Command::new(agent), &["put", &path, "7"])?;
                let (found, getting) = run(Command::new(agent), &["get", &path])?;
                ensure!(found.trim() == "7", "a wrong answer: {found}");
                let figures = [("put ms".into(), putting * 1e3), ("get ms".into(), getting * 1e3)];
                self.note("agent", LEAFLOG, figures.into())?;
            }
        }
        Ok(disk::remove(&dir)?)
    }
}
