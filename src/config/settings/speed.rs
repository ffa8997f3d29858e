//! The settings for how many requests go at once, and how often.

use crate::config::{Kind, Setting, Subject};

settings! {
    CONCURRENCY {
        flag: "concurrency",
        key: Some("concurrency"),
        kind: Kind::Number,
        value_name: "COUNT",
        default: Some("1"),
        subject: Subject::Speed,
        summary: "The most requests in flight for one partition",
        details: "From 1 to 1024. At 1 the whole partition is delivered in order; above that, \
            --ordering says what is. A partition sends fewer while the endpoint answers 429 or \
            503, or times out.",
    }
    ORDERING {
        flag: "ordering",
        key: Some("ordering"),
        value_name: "SCOPE",
        choices: &["key", "none"],
        default: Some("key"),
        subject: Subject::Speed,
        summary: "What stays in order when --concurrency is above 1",
        details: "With key, the records of a partition that share a key go one at a time, and \
            those without a key go in any order. With none, all go in any order.",
    }
    MAX_IN_FLIGHT {
        flag: "max-in-flight",
        key: Some("maxInFlight"),
        kind: Kind::Number,
        value_name: "COUNT",
        default: Some("512"),
        subject: Subject::Speed,
        summary: "The most requests in flight beyond each partition's first",
        details: "The partitions of the process share this number evenly. Each can always have \
            one request in flight besides.",
    }
    RATE_LIMIT {
        flag: "rate-limit",
        key: Some("rateLimit"),
        kind: Kind::Number,
        value_name: "RATE",
        subject: Subject::Speed,
        summary: "The most requests a second for the whole process",
        details: "Requests are evenly spaced, retries count, and the partitions take turns. The \
            rate may be a fraction, such as 0.5. Unset, there is no limit.",
    }
}
