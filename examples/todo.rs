//! A to-do list that several machines share through a synced folder.
//!
//! ```text
//! cargo run --bin todo -- ~/Sync/todo ~/.todo add "Buy milk"
//! ```
//!
//! Each task is an entry, so two machines can add at once, and a removed task stays removed even if another
//! machine ticks it off meanwhile.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use leaflog::{Batch, Store};
use serde::{Deserialize, Serialize};

const USAGE: &str = "usage: todo FOLDER HOME (list | add TITLE... | done NUMBER | clear | watch)";
const LIST: &str = "/todo";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Serialize, Deserialize)]
struct Task {
    title: String,
    done: bool,
}

/// Every task with its path. The names of entries sort by age, so the oldest comes first.
fn tasks(store: &Store) -> Result<Vec<(String, Task)>> {
    let by_name: BTreeMap<String, Task> = store.get(LIST)?.unwrap_or_default();
    Ok(by_name.into_iter().map(|(name, task)| (format!("{LIST}/{name}"), task)).collect())
}

fn print(store: &Store) -> Result<()> {
    for (number, (_, task)) in (1..).zip(tasks(store)?) {
        println!("{number}. [{}] {}", if task.done { 'x' } else { ' ' }, task.title);
    }
    Ok(())
}

fn run(arguments: &[&str]) -> Result<()> {
    let [folder, home, command @ ..] = arguments else { return Err(USAGE.into()) };
    let open = || Store::options().background(true).open(folder, home);
    let store;
    match command {
        ["list"] => store = open()?,
        ["add", words @ ..] if !words.is_empty() => {
            store = open()?;
            store.add(LIST, &Task { title: words.join(" "), done: false })?;
        }
        ["done", number] => {
            store = open()?;
            let found = (1..).zip(tasks(&store)?).find(|(at, _)| number.parse() == Ok(*at));
            let (_, (path, _)) = found.ok_or_else(|| format!("there is no task {number}"))?;
            store.put(&format!("{path}/done"), &true)?;
        }
        ["clear"] => {
            store = open()?;
            // One batch: other machines see all of the finished tasks go at once.
            let mut batch = Batch::new();
            for (path, _) in tasks(&store)?.iter().filter(|(_, task)| task.done) {
                batch.remove(path)?;
            }
            store.commit(batch)?;
        }
        ["watch"] => return watch(&open()?),
        _ => return Err(USAGE.into()),
    }
    print(&store)
}

/// Prints the list at once, and again whenever any machine changes it.
fn watch(store: &Store) -> Result<()> {
    let mut changes = store.subscribe(LIST, None)?;
    loop {
        if changes.next_timeout(Duration::from_secs(60))?.is_some() {
            print(store)?;
            println!();
        }
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
