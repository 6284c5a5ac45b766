//! The `flakeline` command.

fn main() -> std::process::ExitCode {
    flakeline::main()
}
