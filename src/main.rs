//! The `duraton-kafka` binary.

fn main() {
    duraton_kafka::ffi::limit_arenas();
    duraton_kafka::ffi::explain_lack_of_memory();
    duraton_kafka::ffi::exit(duraton_kafka::cli::main())
}
