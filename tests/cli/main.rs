//! The command line, through the real binary, as far as it needs no broker.

mod access;
mod check;
mod client_file;
mod edges;
mod environment;
mod file;
mod kafka_login;
mod librdkafka;
mod manual;
mod output;
mod preview;
mod process;
mod properties;
mod recipes;
mod refusals;
mod registry;
mod resolved;
mod secrets;
mod shaping;
mod status;
