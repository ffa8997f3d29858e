//! The settings for the log.

use crate::config::{Kind, Setting, Subject};

settings! {
    LOG_FORMAT {
        flag: "log-format",
        key: Some("log.format"),
        value_name: "FORMAT",
        choices: &["text", "json"],
        default: Some("text"),
        subject: Subject::Logs,
        summary: "The form of a log line",
        details: "With json each line is one object that has time, level, message and the fields \
            of the message.",
    }
    LOG_PAYLOADS {
        flag: "log-payloads",
        key: Some("log.payloads"),
        kind: Kind::Switch,
        subject: Subject::Logs,
        summary: "Let logs show what records hold",
        details: "Off by default, since records often hold personal data.",
    }
    VERBOSE {
        flag: "verbose",
        short: Some('v'),
        kind: Kind::Count,
        subject: Subject::Logs,
        common: true,
        summary: "Log more; twice for everything",
        details: "Once is the debug level and twice is trace. The variable takes 0, 1 or 2. \
            Overrides RUST_LOG.",
    }
    QUIET {
        flag: "quiet",
        short: Some('q'),
        kind: Kind::Switch,
        subject: Subject::Logs,
        summary: "Log only warnings and errors",
        details: "Overrides RUST_LOG.",
    }
}
