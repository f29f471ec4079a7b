//! The `agent` program.

fn main() -> std::process::ExitCode {
    leaflog::programs::agent()
}
