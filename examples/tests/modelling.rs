//! Runs the examples of `docs/modelling.md`.

use leaflog::{Batch, ListOptions, Store, sort_key};
use serde_json::json;

#[test]
fn the_examples_of_the_guide_hold() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let open = |name| Store::options().name(name).open(dir.path().join("synced"), dir.path().join(name));
    let (laptop, desktop) = (open("laptop")?, open("desktop")?);
    // A store reads the other's files only when it is told to.
    let sync = || [&laptop, &desktop, &laptop].into_iter().try_for_each(|machine| machine.sync().map(drop));
    include!(concat!(env!("OUT_DIR"), "/modelling.rs"));
    Ok(())
}
