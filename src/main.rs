//! The `duraton-kafka` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    duraton_kafka::ffi::limit_arenas();
    duraton_kafka::ffi::explain_lack_of_memory();
    ExitCode::from(duraton_kafka::cli::main())
}
