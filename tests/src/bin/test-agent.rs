//! Leaflog's programs, built where the tests can find them. Its name says which of the two it is.

fn main() -> std::process::ExitCode {
    match std::env::args().next() {
        Some(name) if name.ends_with("git-remote-leaflog") => leaflog::programs::git_remote(),
        _ => leaflog::internals::agent_on(leaflog_tests::cloud::host()),
    }
}
