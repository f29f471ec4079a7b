//! Two machines converge through a folder, and a file that is late is pending, not absent.
//!
//! Run it with `cargo run --bin two-machines`. Each machine has its own copy of the folder in a temporary
//! directory, and `deliver` plays the sync tool.

use std::path::{Path, PathBuf};
use std::{fs, io};

use leaflog::{ErrorKind, Store};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Machine {
    name: &'static str,
    folder: PathBuf,
    store: Store,
}

impl Machine {
    fn start(name: &'static str, dir: &Path) -> Result<Self> {
        let folder = dir.join(name).join("synced");
        let store = Store::options().name(name).open(&folder, dir.join(name).join("private"))?;
        Ok(Self { name, folder, store })
    }

    /// Copies this machine's own files to `other`, but for those that are `late`, and lets it read them.
    fn deliver(&self, other: &Machine, late: fn(&Path) -> bool) -> Result<()> {
        self.store.sync()?;
        let own = Path::new("machines").join(self.store.status()?.machine.id);
        copy(&self.folder.join(&own), &other.folder.join(&own), late)?;
        Ok(other.store.sync()?)
    }

    fn read(&self, path: &str) -> Result<()> {
        let answer = match self.store.get::<Value>(path) {
            Ok(Some(value)) => value.to_string(),
            Ok(None) => "not found".into(),
            Err(error) if error.kind() == ErrorKind::Pending => "pending".into(),
            Err(error) => return Err(error.into()),
        };
        println!("   {} reads {path}: {answer}", self.name);
        Ok(())
    }

    fn report_on(&self, other: &Machine) -> Result<()> {
        for machine in self.store.status()?.machines.iter().filter(|machine| machine.name == other.name) {
            println!("   {} says {} is {}", self.name, machine.name, machine.state);
            machine.problems.iter().for_each(|problem| println!("      {problem}"));
        }
        Ok(())
    }
}

fn copy(from: &Path, to: &Path, late: fn(&Path) -> bool) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to, late)?;
        } else if !late(&from) {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (laptop, desktop) = (Machine::start("laptop", dir.path())?, Machine::start("desktop", dir.path())?);

    println!("1. Apart, both machines write /settings.");
    laptop.store.put("/settings", &json!({"theme": "dark"}))?;
    desktop.store.put("/settings", &json!({"font": 14}))?;
    laptop.read("/settings")?;
    desktop.read("/settings")?;

    println!("2. Their files are delivered, and both keep both edits.");
    laptop.deliver(&desktop, |_| false)?;
    desktop.deliver(&laptop, |_| false)?;
    laptop.read("/settings")?;
    desktop.read("/settings")?;
    desktop.read("/note")?;

    println!("3. The laptop writes /note, but one of its files is late.");
    laptop.store.put("/note", &"buy milk")?;
    laptop.deliver(&desktop, |file| file.extension().is_some_and(|extension| extension == "data"))?;
    desktop.read("/note")?;
    desktop.report_on(&laptop)?;

    println!("4. The late file arrives.");
    laptop.deliver(&desktop, |_| false)?;
    desktop.read("/note")?;
    desktop.report_on(&laptop)
}
