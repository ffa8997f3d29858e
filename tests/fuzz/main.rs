//! Fuzz targets for all that the product parses itself. Each test is one target.
//!
//! `cargo test` runs each on the same inputs every time, and `scripts/fuzz` runs one under
//! libFuzzer. A failure prints its input as `FUZZ_INPUT`, which makes a target run on that alone.

mod guard;
mod planted;
mod target;
mod targets;
