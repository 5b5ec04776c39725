//! The `millrace` command.

mod native;

fn main() -> std::process::ExitCode {
    native::arenas::limit();
    millrace::cli::run(std::env::args_os())
}
