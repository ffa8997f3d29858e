//! The settings for which cluster and which partitions are read.

use crate::config::{Kind, Secrecy, Setting, Subject};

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
        joiner: Some(":"),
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
            such as 2026-01-31T09:00:00Z. With --assign it may also be an offset. With committed, \
            a group that has no commit on a listed topic, or under --topic-pattern none at all, \
            ends the start with status 1.",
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
    PROPERTIES_FILE {
        flag: "properties-file",
        short: Some('F'),
        key: Some("propertiesFiles"),
        kind: Kind::Repeated,
        value_name: "FILE",
        subject: Subject::Kafka,
        summary: "Read Kafka properties from a kcat or Java client file",
        details: "Java's names are translated, sasl.jaas.config and PEM or PKCS12 keystores among \
            them. The file's bootstrap.servers and group.id stand in for --brokers and --group. \
            Every other source of settings beats it, and a later file beats an earlier one. \
            Its passwords are read again when it changes.",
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
}
