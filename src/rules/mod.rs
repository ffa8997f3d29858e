//! The connector's decisions, as pure code: nothing here reads a clock, draws from a global random
//! source or does I/O, so a seeded test drives the same code that production runs.

pub mod answer;
pub mod backoff;
pub mod checkpoint;
pub mod commits;
pub mod course;
pub mod crew;
pub mod dedupes;
pub mod doubt;
pub mod ending;
pub mod identity;
pub mod ledger;
pub mod partition;
pub mod pauses;
pub mod progress;
pub mod refusals;
pub mod release;
pub mod retention;
pub mod sharing;
pub mod verdict;
