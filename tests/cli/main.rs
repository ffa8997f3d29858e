//! The command line, through the real binary, as far as it needs no broker.

mod environment;
mod manual;
mod output;
mod process;
mod properties;
mod refusals;
mod resolved;
mod secrets;
