//! The `millrace` command.

mod rocksdb_crc;

fn main() -> std::process::ExitCode {
    millrace::cli::run(std::env::args_os())
}
