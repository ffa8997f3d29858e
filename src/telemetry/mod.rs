//! What the process tells its operator.

mod line;
mod logger;
pub mod metrics;
mod panic;
mod span;
mod status;

pub use line::{Format, escaped};
pub use logger::{footer, is_log_failing, report, start_logger, write_unfiltered};
pub use panic::{exit_after, exit_on_panic, exit_with};
pub use span::{span, whole_span};
pub use status::{PartitionStatus, State, Status};
