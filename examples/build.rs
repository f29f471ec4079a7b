//! Joins the examples of the guide to modelling data into one block, which `tests/modelling.rs` runs.

use std::path::Path;
use std::{env, fs};

const GUIDE: &str = "../docs/modelling.md";

fn main() {
    println!("cargo::rerun-if-changed={GUIDE}");
    let guide = fs::read_to_string(GUIDE).expect("the guide is in the clone");
    let examples: String = guide.split("```").filter_map(|block| block.strip_prefix("rust")).collect();
    assert!(!examples.is_empty(), "the guide has no examples");
    let joined = Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")).join("modelling.rs");
    fs::write(joined, format!("{{{examples}}}")).expect("the build directory can be written");
}
