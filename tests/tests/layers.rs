//! Imports run one way. The table of layers in `docs/architecture.md` is the rule, and the source is held against it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use leaflog_tests::programs::files_in;

fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The modules of each row of the table, lowest layer first.
fn layers() -> Vec<Vec<String>> {
    let page = fs::read_to_string(project().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Layer |")).skip(2);
    let modules = |row: &str| {
        let first_cell = row.split('|').nth(1).unwrap();
        first_cell.split('`').skip(1).step_by(2).map(String::from).collect()
    };
    rows.take_while(|line| line.starts_with('|')).map(modules).collect()
}

/// What follows `crate::` in the code of a file. Comments may link anywhere.
fn imports(source: &str) -> BTreeSet<&str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths
        .map(|path| path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap())
        .collect()
}

/// Each file of the library, with the top-level module that it belongs to.
fn sources() -> Vec<(String, PathBuf)> {
    let root = project().join("agent/src");
    let module_of = |file: &Path| {
        let first = file.strip_prefix(&root).unwrap().iter().next().unwrap();
        first.to_str().unwrap().trim_end_matches(".rs").to_owned()
    };
    let rust = files_in(&root).into_iter().filter(|file| file.extension().is_some_and(|it| it == "rs"));
    rust.map(|file| (module_of(&file), file))
        .filter(|(module, _)| module != "lib" && module != "bin")
        .collect()
}

#[test]
fn the_table_of_layers_lists_each_module_once() {
    let mut listed = layers().concat();
    listed.sort();
    let modules: BTreeSet<_> = sources().into_iter().map(|(module, _)| module).collect();
    assert_eq!(listed, Vec::from_iter(modules));
}

#[test]
fn a_module_imports_only_from_lower_layers() {
    let layers = layers();
    let layer_of = |module: &str| layers.iter().position(|layer| layer.iter().any(|listed| listed == module));
    let mut wrong = Vec::new();
    for (module, file) in sources() {
        for import in imports(&fs::read_to_string(&file).unwrap()) {
            // A name that is in no layer comes through the crate's root, which would hide where it is from.
            let is_lower = layer_of(import).is_some_and(|layer| Some(layer) < layer_of(&module));
            if import != module && !is_lower {
                wrong.push(format!("{} uses crate::{import}", file.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn an_import_is_found_in_code_and_not_in_a_comment() {
    let source = "/// [`Store`](crate::store::Store)\nuse crate::tree::View;\nuse crate::{a, b};\ncrate::git::repair();";
    assert_eq!(imports(source), BTreeSet::from(["", "git", "tree"]));
}
