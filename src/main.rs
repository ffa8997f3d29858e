//! The `duraton-kafka` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    duraton_kafka::ffi::limit_arenas();
    ExitCode::from(duraton_kafka::cli::main())
}
