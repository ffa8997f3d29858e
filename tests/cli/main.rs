//! The command line, through the real binary, as far as it needs no broker.

mod check;
mod environment;
mod file;
mod manual;
mod output;
mod process;
mod properties;
mod refusals;
mod resolved;
mod secrets;
