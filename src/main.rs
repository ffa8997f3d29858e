//! The `duraton-kafka` binary.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(duraton_kafka::cli::main())
}
