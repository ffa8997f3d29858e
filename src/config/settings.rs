//! Every setting, defined once. The parser, the environment, the help, the completions and the
//! manual all read this table, in this order.

use super::setting::{Kind, Secrecy, Setting, Subject};

macro_rules! settings {
    ($($name:ident { $($field:ident: $value:expr,)* })*) => {
        $(pub static $name: Setting = Setting { $($field: $value,)* ..Setting::PLAIN };)*
        pub static ALL: &[&Setting] = &[$(&$name),*];
    };
}

settings! {
    BROKERS {
        flag: "brokers",
        short: Some('b'),
        key: Some("brokers"),
        kind: Kind::List,
        value_name: "HOSTS",
        default: Some("localhost:9092"),
        subject: Subject::Kafka,
        secrecy: Secrecy::Address,
        common: true,
        summary: "Kafka brokers",
        details: "Each is HOST or HOST:PORT. One that answers is enough to find the rest of the \
            cluster.",
    }
    GROUP {
        flag: "group",
        short: Some('G'),
        key: Some("group"),
        value_name: "NAME",
        subject: Subject::Kafka,
        common: true,
        summary: "Consumer group to join",
        details: "The group holds the committed offsets, and processes that name the same one \
            share its partitions. Required, except with --assign, which refuses it.",
    }
    TOPICS {
        flag: "topics",
        short: Some('t'),
        key: Some("topics"),
        kind: Kind::List,
        value_name: "TOPICS",
        subject: Subject::Kafka,
        common: true,
        summary: "Topics to read, separated by commas",
        details: "A topic that does not exist is waited for, and never created.",
    }
    TOPIC_PATTERN {
        flag: "topic-pattern",
        key: Some("topicPattern"),
        value_name: "REGEX",
        subject: Subject::Kafka,
        common: true,
        summary: "Read every topic whose whole name matches",
        details: "The syntax is that of the Rust regex crate. A name that starts with two \
            underscores never matches. May be combined with --topics.",
    }
    EXCLUDE_TOPICS {
        flag: "exclude-topics",
        key: Some("excludeTopics"),
        kind: Kind::List,
        value_name: "TOPICS",
        subject: Subject::Kafka,
        summary: "Topics that the pattern leaves out",
        details: "These are names, not patterns. List the poison topic here if the pattern would \
            take it.",
    }
    TOPIC_REFRESH {
        flag: "topic-refresh",
        key: Some("topicRefresh"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("30s"),
        subject: Subject::Kafka,
        summary: "How often to look for new topics and partitions",
        details: "One that appears later is read from its beginning, whatever --from says.",
    }
    ASSIGN {
        flag: "assign",
        key: Some("assign"),
        kind: Kind::Repeated,
        value_name: "TOPIC[:P,...]",
        subject: Subject::Kafka,
        common: true,
        summary: "Read partitions with no group and no commits",
        details: "A topic alone means all of its partitions. Repeat the flag for more topics, up \
            to 4000 partitions in all. Every start begins again at --from. Excludes \
            --group, --topics and --topic-pattern.",
    }
    FROM {
        flag: "from",
        key: Some("from"),
        kind: Kind::Number,
        value_name: "START",
        default: Some("earliest"),
        subject: Subject::Kafka,
        common: true,
        summary: "Where to start reading",
        details: "It applies when the group has no commit: earliest, latest, or an RFC 3339 time \
            such as 2026-01-31T09:00:00Z. With --assign it may also be an offset.",
    }
    EXIT_AT_END {
        flag: "exit-at-end",
        short: Some('e'),
        key: Some("exitAtEnd"),
        kind: Kind::Switch,
        subject: Subject::Kafka,
        common: true,
        summary: "Stop when the records now there are settled",
        details: "The end of a partition is its last stable offset at the time it was assigned. \
            The process commits, then exits with status 0.",
    }
    PROPERTY {
        flag: "property",
        short: Some('X'),
        shared_variable: Some("DURATON_KAFKA_X_"),
        kind: Kind::Properties,
        value_name: "KEY=VALUE",
        subject: Subject::Kafka,
        secrecy: Secrecy::Hidden,
        common: true,
        summary: "Set a librdkafka property",
        details: "Repeat the flag for more. A key that starts with consumer. or producer. goes \
            to that client alone; the producer writes only to the poison topic. Properties \
            that would break a delivery promise are refused. Give passwords in a variable, \
            such as DURATON_KAFKA_X_SASL_PASSWORD, to keep them out of ps.",
    }
    URL {
        flag: "url",
        key: Some("url"),
        shared_variable: Some("DURATON_URL"),
        value_name: "URL",
        default: Some("http://localhost:6770"),
        subject: Subject::Duraton,
        secrecy: Secrecy::Address,
        common: true,
        summary: "Duraton's URL",
        details: "An http or https base URL, to which /events is appended unless it already ends \
            that way. A login in it is sent as Basic authentication when there is no API \
            key. The login and the query are never logged.",
    }
    API_KEY {
        flag: "api-key",
        key: Some("apiKey"),
        shared_variable: Some("DURATON_API_KEY"),
        value_name: "KEY",
        subject: Subject::Duraton,
        secrecy: Secrecy::NoFlag,
        summary: "The API key, sent as a bearer token",
        details: "It has no flag, because other users can read a command line.",
    }
    API_KEY_FILE {
        flag: "api-key-file",
        key: Some("apiKeyFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        common: true,
        summary: "Read the API key here, not in DURATON_API_KEY",
        details: "White space around the key is dropped. The file is read again when it changes, \
            so a new key needs no restart.",
    }
    REQUEST_TIMEOUT {
        flag: "request-timeout",
        key: Some("requestTimeout"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("30s"),
        subject: Subject::Duraton,
        summary: "How long one request may take",
        details: "A request that runs out of time is retried.",
    }
    APP {
        flag: "app",
        key: Some("app"),
        shared_variable: Some("DURATON_APP"),
        value_name: "NAME",
        subject: Subject::Events,
        summary: "The app that events come from",
        details: "Left out of the request when unset.",
    }
    EVENT_NAME {
        flag: "event-name",
        key: Some("eventName"),
        value_name: "NAME",
        subject: Subject::Events,
        summary: "The name of every event",
        details: "When unset, an event is named after its record's topic.",
    }
    DEDUPE_PREFIX {
        flag: "dedupe-prefix",
        key: Some("dedupePrefix"),
        value_name: "TEXT",
        subject: Subject::Events,
        summary: "Text to put directly before every dedupe id",
        details: "An id is TOPIC:PARTITION:OFFSET, so a second cluster or a re-created topic \
            repeats ids, and Duraton would drop its records as duplicates. Give each a \
            prefix of its own.",
    }
    VALUE_FORMAT {
        flag: "value-format",
        key: Some("valueFormat"),
        value_name: "FORMAT",
        choices: &["json", "text", "base64"],
        default: Some("json"),
        subject: Subject::Events,
        summary: "How a record's value becomes the event's data",
        details: "With json the value goes in unchanged, with text as a string, and with base64 \
            as a string that encodes its bytes. A value that is not JSON, or for text not \
            UTF-8, is poison.",
    }
    TOMBSTONES {
        flag: "tombstones",
        key: Some("tombstones"),
        value_name: "ACTION",
        choices: &["deliver", "skip"],
        default: Some("deliver"),
        subject: Subject::Events,
        summary: "What to do with a record that has no value",
        details: "With deliver it becomes an event with no data; with skip it is committed and \
            not sent. Under --value-format json an empty value counts too.",
    }
    MAX_RECORD_BYTES {
        flag: "max-record-bytes",
        key: Some("maxRecordBytes"),
        kind: Kind::Number,
        value_name: "SIZE",
        default: Some("16MiB"),
        subject: Subject::Events,
        summary: "The largest value to send",
        details: "A larger one is poison. Give bytes, or a whole number of KiB, MiB, GiB, kB, MB \
            or GB, up to 1GiB.",
    }
    ON_POISON {
        flag: "on-poison",
        key: Some("onPoison"),
        value_name: "POLICY",
        choices: &["commit-and-log", "commit-and-produce", "halt"],
        default: Some("commit-and-log"),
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
        summary: "Where commit-and-produce copies poison records",
        details: "It must not be a topic that this connector reads. While it cannot be written \
            to, the partition stalls.",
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
        details: "These are added to 401 to 405, 407, 408, 417, 421, 425, 426, 429 and 431. \
            Every 3xx and 5xx is always retried.",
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
