//! Leaflog's programs, built where the tests can find them. Its name says which of them it is.

fn main() -> std::process::ExitCode {
    leaflog::internals::agent_on(leaflog_tests::cloud::host())
}
