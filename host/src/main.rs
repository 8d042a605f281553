//! The `wasdra` binary.

fn main() -> std::process::ExitCode {
    wasdra::cli::main()
}
