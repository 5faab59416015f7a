//! The `cuzk` command.

fn main() -> std::process::ExitCode {
    cuzk_bin::cli::main()
}
