//! The `agent` program, under a name that no other tool has.

fn main() -> std::process::ExitCode {
    leaflog::programs::agent()
}
