//! What the process tells its operator.

mod line;
mod logger;
pub mod metrics;
mod status;

pub use line::{Format, escaped, span, whole_span};
pub use logger::{
    exit_after, exit_on_panic, exit_with, is_log_failing, name_group, progress, progress_as,
    report, start_logger, write_unfiltered,
};
pub use status::{PartitionStatus, Signature, State, Status};
