//! A seeded mutation fuzzer for all that the product parses itself. Each test is one target.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FUZZ_SEED` | another seed than 0 |
//! | `FUZZ_SECONDS` | how long each target runs, in place of its count of cases |
//! | `FUZZ_INPUT` | one input in base64, as a failure prints it, and no other |

mod engine;
mod guard;
mod mutate;
mod planted;
mod targets;
