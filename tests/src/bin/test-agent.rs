//! The `agent` program, built where the tests can find it.

fn main() -> std::process::ExitCode {
    leaflog::programs::agent()
}
