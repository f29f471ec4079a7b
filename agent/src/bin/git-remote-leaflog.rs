//! The remote helper that git starts for a `leaflog::` URL.

fn main() -> std::process::ExitCode {
    leaflog::programs::git_remote()
}
