//! The settings for poison, retries, commits and stopping.

use crate::config::{Kind, Setting, Subject};

settings! {
    ON_POISON {
        flag: "on-poison",
        key: Some("onPoison"),
        value_name: "POLICY",
        choices: &["commit-and-log", "commit-and-produce", "halt"],
        default: Some("commit-and-log"),
        default_beside: Some(("commit-and-produce", &POISON_TOPIC)),
        subject: Subject::Poison,
        common: true,
        summary: "The poison policy",
        details: "With commit-and-log a poison record is logged and skipped. With \
            commit-and-produce it is first copied to --poison-topic. With halt it stays \
            uncommitted and the process exits with status 3.",
    }
    POISON_TOPIC {
        flag: "poison-topic",
        key: Some("poisonTopic"),
        value_name: "TOPIC",
        subject: Subject::Poison,
        summary: "The topic, or dead-letter queue, that poison records are copied to",
        details: "Setting it makes commit-and-produce the default policy. It must not be a topic \
            that this connector reads. While it cannot be written to, or its cleanup.policy is \
            seen to include compact, a partition with a record to copy stalls.",
    }
    POISON_EXACTLY_ONCE {
        flag: "poison-exactly-once",
        key: Some("poison.exactlyOnce"),
        kind: Kind::Switch,
        subject: Subject::Poison,
        summary: "Write each poison copy and its commit in one transaction",
        details: "A crash then leaves no second copy for a reader with \
            isolation.level=read_committed. It needs commit-and-produce, a group, and Write on the \
            transactional ids that start with duraton-kafka:GROUP:. Delivery to Duraton stays at \
            least once, with dedupe ids.",
    }
    POISON_STATUSES {
        flag: "poison-statuses",
        key: Some("poison.statuses"),
        kind: Kind::List,
        value_name: "CODES",
        subject: Subject::Poison,
        summary: "4xx codes to treat as poison instead of retrying",
        details: "With 401, 403 or 404 here, a wrong key or URL makes poison of every record.",
    }
    HOLD_AFTER {
        flag: "hold-after",
        key: Some("poison.holdAfter"),
        kind: Kind::Number,
        value_name: "N|never",
        default: Some("10"),
        subject: Subject::Poison,
        summary: "Refusals in a row after which commit-and-log holds the commit",
        details: "So many refusals of one topic are taken for an outage. Each partition's commit \
            stays at its first refused record, and the partition stalls. It tries that record \
            again on the backoff, and then the ones after it. Once Duraton accepts any, the held \
            records get a second try, and only those refused again are logged and skipped. A \
            shorter run is skipped with no second try, and with never every run is.",
    }
    MAX_CONSECUTIVE_POISON {
        flag: "max-consecutive-poison",
        key: Some("poison.maxConsecutive"),
        kind: Kind::Number,
        value_name: "N",
        subject: Subject::Poison,
        summary: "Halt at a partition's Nth refusal in a row",
        details: "A brake for a bad deploy that refuses everything. An accepted record starts the \
            count again, and so does a rebalance that moves the partition. The process exits with \
            status 3, with the commits at the run's first records. Under commit-and-produce the \
            records already copied stay committed.",
    }
    RETRY_MIN {
        flag: "retry-min",
        key: Some("retry.min"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("500ms"),
        subject: Subject::Retries,
        summary: "The shortest wait after a failure",
        details: "Each wait is drawn between this and a window that starts here and doubles with \
            each failure. It paces requests, fetches, poison writes and reconnects alike.",
    }
    RETRY_MAX {
        flag: "retry-max",
        key: Some("retry.max"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("30s"),
        subject: Subject::Retries,
        summary: "The longest wait after a failure",
        details: "It caps Retry-After too. The number of attempts has no limit.",
    }
    RETRY_STATUSES {
        flag: "retry-statuses",
        key: Some("retry.statuses"),
        kind: Kind::List,
        value_name: "CODES",
        subject: Subject::Retries,
        summary: "4xx codes to retry instead of treating as poison",
        details: "These are added to 401 to 408, 410, 411, 414, 415, 417, 421, 425, 426, 429, 431 \
            and 499, and to any 4xx with a Retry-After header. Every 3xx and 5xx is always \
            retried.",
    }
    STALL_WARNING {
        flag: "stall-warning",
        key: Some("stallWarning"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("30s"),
        subject: Subject::Retries,
        summary: "Warn when a record is unsettled for this long",
        details: "The warning has the word stalled, and comes again once a minute.",
    }
    COMMIT_INTERVAL {
        flag: "commit-interval",
        key: Some("commit.interval"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("100ms"),
        subject: Subject::Commits,
        summary: "The time between commits while records flow",
        details: "After a quiet spell the first commit goes at once.",
    }
    COMMIT_RECORDS {
        flag: "commit-records",
        key: Some("commit.records"),
        kind: Kind::Number,
        value_name: "COUNT",
        default: Some("1000"),
        subject: Subject::Commits,
        summary: "The most records that a partition runs ahead of its commit",
        details: "This bounds the repeats after a crash. With 1, the broker confirms each commit \
            before the next record is sent.",
    }
    SHUTDOWN_TIMEOUT {
        flag: "shutdown-timeout",
        key: Some("shutdownTimeout"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("5s"),
        subject: Subject::Commits,
        summary: "How long a stop or a rebalance waits for a request in flight",
        details: "After that the request is abandoned and its record stays uncommitted. A \
            stopping process is gone within this time plus a second.",
    }
}
