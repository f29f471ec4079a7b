//! The sample's git repository. Only making it needs `git`: what a clone asks of the store is kept, to ask again.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use leaflog::internals::git::{Call, Client};
use leaflog::{Result, Store};

const NAME: &str = "notes";

fn git(dir: &Path, arguments: &str, input: &str) -> String {
    let mut command = Command::new("git");
    command.env("GIT_DIR", dir).args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().expect("git is installed");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "git {arguments}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Two pushes, with deltas inside a pack and between packs. Returns the requests of a clone.
pub fn push(store: &Store, mut after_each: impl FnMut()) -> Result<Vec<Call>> {
    let scratch = tempfile::tempdir().unwrap();
    let [source, clone] = ["source", "clone"].map(|name| scratch.path().join(name));
    for dir in [&source, &clone] {
        git(dir, "init --quiet --bare --template= --object-format=sha1", "");
    }
    let page: String = (0..30).map(|line| format!("line {}\n", line * 7919)).collect();
    let commit = |number: u32| {
        format!(
            "commit refs/heads/main\nmark :{number}\ncommitter test <test@example.invalid> {number} +0000\n\
             data 0\nM 644 inline page\ndata <<END\n{page}{number}\nEND\n"
        )
    };
    git(&source, "fast-import --quiet", &(1..=4).map(commit).collect::<String>());

    let asked = RefCell::new(Vec::new());
    let make = |call: Call, output: &mut dyn Write| {
        asked.borrow_mut().push(call.clone());
        call.make(store, output)
    };
    let client = Client { name: NAME, make: &make };
    let ids = ["main~2", "main"].map(|revision| git(&source, &format!("rev-parse {revision}"), ""));
    for id in &ids {
        client.converse(Some(&source), &format!("list for-push\npush {id}:refs/heads/main\n\n"))?;
        after_each();
    }
    asked.borrow_mut().retain(|call| !call.writes());
    client.converse(Some(&clone), &format!("list\nfetch {} refs/heads/main\n\n", ids[1]))?;
    Ok(asked.into_inner())
}

/// Whether all of these requests are answered.
pub fn answers(store: &Store, calls: &[Call]) -> bool {
    calls.iter().filter(|call| call.make(store, &mut io::sink()).is_err()).count() == 0
}
